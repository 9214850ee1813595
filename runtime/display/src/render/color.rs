//! Colours that suit light and dark pages alike: magnitude is opacity, and sign is hue.

use super::canvas::Rgba;

pub const POSITIVE: Rgba = [240, 88, 24, 255];
pub const NEGATIVE: Rgba = [24, 120, 240, 255];
pub const NAN: Rgba = [232, 24, 232, 255];
pub const INFINITY: Rgba = [0, 184, 96, 255];
pub const NEUTRAL: Rgba = [128, 128, 128, 26];
pub const RULE: Rgba = [128, 128, 128, 110];

/// The colour that marks a value that is not finite.
pub fn mark(value: f64) -> Option<Rgba> {
    (!value.is_finite()).then_some(if value.is_nan() { NAN } else { INFINITY })
}

/// The colour at `strength`, from -1 through neutral to 1.
pub fn diverging(strength: f64) -> Rgba {
    let hue = if strength < 0.0 { NEGATIVE } else { POSITIVE };
    // The hue is laid over the neutral grey.
    let (over, under) = (strength.abs(), (1.0 - strength.abs()) * f64::from(NEUTRAL[3]) / 255.0);
    let mix =
        |at: usize| (over * f64::from(hue[at]) + under * f64::from(NEUTRAL[at])) / (over + under);
    [mix(0), mix(1), mix(2), (over + under) * 255.0].map(|channel| channel.round() as u8)
}

/// Where `value` lies from `low` (0) to `high` (1); the middle if they are equal.
pub fn fraction(value: f64, [low, high]: [f64; 2]) -> f64 {
    if low == high {
        return 0.5;
    }
    let shrink = if (high - low).is_finite() { 1.0 } else { 0.5 };
    ((value * shrink - low * shrink) / (high * shrink - low * shrink)).clamp(0.0, 1.0)
}

/// A map from values to strengths of `diverging`.
pub struct Scale {
    pub range: [f64; 2],
    /// The strengths at the ends of `range`.
    pub strengths: [f64; 2],
    /// Whether some values lie beyond each end.
    pub clipped: [bool; 2],
}

impl Scale {
    /// Symmetric about zero if both signs occur; otherwise one hue, stretched over the values.
    /// They are measured from `origin`. `None` if none is finite.
    pub fn fit(values: impl Iterator<Item = f64>, origin: i128) -> Option<Self> {
        let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        let last = values.len().checked_sub(1)?;
        let mut ranked = |rank: usize| *values.select_nth_unstable_by(rank, f64::total_cmp).1;
        let (min, max) = (ranked(0), ranked(last));
        // A few outliers would otherwise leave the rest blank.
        let (low, high) = (ranked(last / 200), ranked(last - last / 200));
        let has_outliers = low < high && high / 2.0 - low / 2.0 < (max / 2.0 - min / 2.0) / 8.0;
        let (low, high) = if has_outliers { (low, high) } else { (min, max) };

        let (negative, positive) = (min + (origin as f64) < 0.0, max + origin as f64 > 0.0);
        let (range, strengths) = match (negative, positive) {
            (true, true) => {
                let reach = low.abs().max(high.abs());
                ([-reach, reach], [-1.0, 1.0])
            }
            (true, false) => ([low, high], [-1.0, 0.0]),
            (false, true) => ([low, high], [0.0, 1.0]),
            (false, false) => ([low, high], [0.0, 0.0]),
        };
        Some(Self { range, strengths, clipped: [min < range[0], max > range[1]] })
    }

    /// The colour of a finite value, with `steps` shades of each hue.
    pub fn color(&self, value: f64, steps: f64) -> Rgba {
        self.color_at(fraction(value, self.range), steps)
    }

    pub fn color_at(&self, fraction: f64, steps: f64) -> Rgba {
        let [from, to] = self.strengths;
        diverging(((from + (to - from) * fraction) * steps).round() / steps)
    }
}
