//! From margins to predictions.

use ferrax_ir::{Field, Param};

/// XGBoost keeps probabilities this far from 0 and 1, and expectiles this far apart.
const EPSILON: f32 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Identity,
    Sigmoid,
    Exp,
    Softmax,
    /// The position of the first largest margin.
    Argmax,
    /// 1 for a positive margin, else 0.
    Step,
    /// Quantiles, put in order so that they cannot cross.
    Sorted,
    /// Expectiles: each margin after the first is a gap, through softplus.
    Gaps,
}

impl Link {
    const NAMES: [(Self, &str); 8] = [
        (Self::Identity, "identity"),
        (Self::Sigmoid, "sigmoid"),
        (Self::Exp, "exp"),
        (Self::Softmax, "softmax"),
        (Self::Argmax, "argmax"),
        (Self::Step, "step"),
        (Self::Sorted, "sorted"),
        (Self::Gaps, "gaps"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    /// Objectives are listed one by one: a new `reg:` objective may come with a new link.
    pub(crate) fn of_objective(name: &str, version: [i64; 3]) -> Option<Self> {
        Some(match name {
            "binary:logistic" | "reg:logistic" => Self::Sigmoid,
            "count:poisson" | "reg:gamma" | "reg:tweedie" | "survival:cox" | "survival:aft" => {
                Self::Exp
            }
            "multi:softprob" => Self::Softmax,
            "multi:softmax" => Self::Argmax,
            "binary:hinge" => Self::Step,
            "reg:quantileerror" if version >= [3, 4, 0] => Self::Sorted,
            "reg:expectileerror" => Self::Gaps,
            "reg:squarederror"
            | "reg:linear"
            | "reg:squaredlogerror"
            | "reg:pseudohubererror"
            | "reg:absoluteerror"
            | "reg:quantileerror"
            | "rank:pairwise"
            | "rank:ndcg"
            | "rank:map"
            | "binary:logitraw" => Self::Identity,
            _ => return None,
        })
    }

    /// Turns XGBoost's base scores into starting margins. One that the link cannot give becomes NaN.
    pub(crate) fn invert(self, scores: &mut [f32]) {
        for at in (0..scores.len()).rev() {
            let score = scores[at];
            scores[at] = match self {
                Self::Sigmoid if !(0.0..=1.0).contains(&score) => f32::NAN,
                Self::Sigmoid => -(1.0 / score.clamp(EPSILON, 1.0 - EPSILON) - 1.0).ln(),
                Self::Exp => score.ln(),
                Self::Gaps if at > 0 && !score.is_nan() => {
                    let gap = (score - scores[at - 1] - EPSILON).max(EPSILON);
                    gap + (-(-gap).exp_m1()).ln()
                }
                _ => score,
            };
        }
    }

    /// Turns starting margins into the nearest base scores that XGBoost takes.
    pub fn to_scores(self, margins: &mut [f32]) {
        let (least, most) = match self {
            Self::Sigmoid => (EPSILON, 1.0 - EPSILON),
            Self::Exp => (f32::MIN_POSITIVE, f32::MAX),
            Self::Gaps => (f32::MIN, f32::MAX),
            _ => return,
        };
        self.apply(margins, margins.len().max(1));
        each(margins, |score| score.clamp(least, most));
    }

    /// How many numbers a prediction has.
    pub fn width(self, outputs: usize) -> usize {
        if self == Self::Argmax { 1 } else { outputs }
    }

    /// Overwrites rows of `outputs` margins. Each prediction is the start of its row.
    pub(crate) fn apply(self, margins: &mut [f32], outputs: usize) {
        let each_row: fn(&mut [f32]) = match self {
            Self::Identity => return,
            Self::Sigmoid => return each(margins, |x| 1.0 / ((-x).exp() + 1.0)),
            Self::Exp => return each(margins, f32::exp),
            Self::Step => return each(margins, |x| f32::from(x > 0.0)),
            Self::Softmax => |row| {
                let largest = row[argmax(row)];
                each(row, |x| (x - largest).exp());
                let total = row.iter().copied().map(f64::from).sum::<f64>() as f32;
                each(row, |x| x / total);
            },
            Self::Argmax => |row| row[0] = argmax(row) as f32,
            Self::Sorted => |row| row.sort_unstable_by(f32::total_cmp),
            Self::Gaps => |row| {
                for at in 1..row.len() {
                    let softplus = row[at].max(0.0) + (-row[at].abs()).exp().ln_1p();
                    row[at] = row[at - 1] + (EPSILON + softplus);
                }
            },
        };
        margins.chunks_exact_mut(outputs).for_each(each_row);
    }
}

impl Field for Link {
    fn to_param(&self) -> Param {
        Param::Text(self.name().into())
    }

    fn from_param(param: &Param) -> Option<Self> {
        if let Param::Text(name) = param { Self::from_name(name) } else { None }
    }
}

fn each(numbers: &mut [f32], change: impl Fn(f32) -> f32) {
    numbers.iter_mut().for_each(|x| *x = change(*x));
}

fn argmax(row: &[f32]) -> usize {
    (1..row.len()).fold(0, |best, at| if row[at] > row[best] { at } else { best })
}
