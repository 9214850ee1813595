//! Where each element that is not finite came from, carried from operands to results.

use std::rc::Rc;

use ferrax_ir::{Form, Number, Op, Result, Site, Type, Value};
use smallvec::SmallVec;

use super::elements::{Elements, Fault, Faults};
use super::suspects::{moved, suspects};

/// The elements of one result beyond this many share the birth of an earlier one.
const MOST_BIRTHS: usize = 1 << 14;

#[derive(Clone)]
pub struct Iteration {
    pub primitive: &'static str,
    pub site: Site,
    /// For a scan, the position along its inputs, whichever way it runs.
    pub number: usize,
}

/// One run of one equation.
pub struct Occasion {
    pub primitive: &'static str,
    pub site: Site,
    /// The loops around it, from the outermost.
    pub loops: Vec<Iteration>,
    pub operands: Vec<Type>,
    pub result: Type,
    pub is_elementwise: bool,
    /// How many elements of the result are NaN, and how many infinite.
    pub counts: [usize; 2],
}

/// The making of one bad element, or its entry into a backward pass.
pub struct Birth {
    pub occasion: Rc<Occasion>,
    pub position: usize,
    pub fault: Fault,
    pub value: Number,
    /// Each with its operand and position. Unless the operation is elementwise, only the bad ones.
    pub operands: SmallVec<[(usize, usize, Number); 3]>,
    /// That of the bad operand, if there is one and its making was seen.
    pub cause: Option<Rc<Birth>>,
}

impl Birth {
    pub fn is_backward(&self) -> bool {
        self.occasion.site.1.backward
    }
}

/// For each element of an array.
pub type Births = Rc<[Option<Rc<Birth>>]>;

#[derive(Clone)]
pub struct Tracked {
    pub value: Value,
    pub births: Option<Births>,
}

impl Tracked {
    pub fn plain(value: Value) -> Self {
        Self { value, births: None }
    }

    pub fn birth(&self, position: usize) -> Option<&Rc<Birth>> {
        self.births.as_ref()?[position].as_ref()
    }

    /// `value`, whose bad elements are taken to have the origins of those of `self`.
    pub fn succeeded_by(&self, value: Value) -> Result<Self> {
        let Some(earlier) = &self.births else { return Ok(Self::plain(value)) };
        let any =
            Fault::ALL.map(|fault| earlier.iter().flatten().find(|birth| birth.fault == fault));
        let mut births = vec![None; earlier.len()];
        for (position, fault) in Elements::of(&value)?.faults() {
            let same = self.birth(position).filter(|birth| birth.fault == fault);
            births[position] = same.or(any[fault as usize]).cloned();
        }
        Ok(Self { value, births: Some(births.into()) })
    }
}

/// Gives the bad elements of an operation's `results` their births.
pub fn propagate(
    op: &Op,
    operands: &[Tracked],
    results: Vec<Value>,
    site: &Site,
    loops: &[Iteration],
) -> Result<Vec<Tracked>> {
    let track = |value: Value| {
        if Faults::of(&value)?.is_empty() {
            return Ok(Tracked::plain(value));
        }
        let births = births_of(op, operands, &value, site, loops)?;
        Ok(Tracked { value, births: Some(births) })
    };
    results.into_iter().map(track).collect()
}

fn births_of(
    op: &Op,
    operands: &[Tracked],
    result: &Value,
    site: &Site,
    loops: &[Iteration],
) -> Result<Births> {
    let values: Vec<_> = operands.iter().map(|operand| &operand.value).collect();
    let elements = values.iter().map(|value| Elements::of(value)).collect::<Result<Vec<_>>>()?;
    let (suspects, own) = (suspects(op, &values, &elements, result.ty())?, Elements::of(result)?);
    let mut counts = [0; 2];
    own.faults().for_each(|(_, fault)| counts[fault as usize] += 1);
    let occasion = Rc::new(Occasion {
        primitive: op.name(),
        site: site.clone(),
        loops: loops.to_vec(),
        operands: values.iter().map(|value| value.ty().clone()).collect(),
        result: result.ty().clone(),
        is_elementwise: matches!(op.form(), Form::Elementwise(_)),
        counts,
    });
    let only_moves = moved(op, operands.len()).is_some() || op.name() == "convert";
    let mut births = vec![None; own.count()];
    let (mut made, mut last) = (0, None::<Rc<Birth>>);
    for (position, fault) in own.faults() {
        let seen: SmallVec<[_; 3]> =
            suspects(position).into_iter().map(|(k, at)| (k, at, elements[k].get(at))).collect();
        let ignored = (op.name() == "select").then(|| if seen[0].2.is_nonzero() { 2 } else { 1 });
        let holding = |fault| {
            let bad = seen.iter().filter(|x| Some(x.0) != ignored && Fault::of(x.2) == Some(fault));
            // An operand whose past is known is the better witness.
            bad.map(|&(k, at, _)| operands[k].birth(at)).min_by_key(Option::is_none)
        };
        let cause = match holding(fault) {
            Some(birth) if only_moves => {
                births[position] = birth.cloned();
                continue;
            }
            Some(Some(birth)) if birth.is_backward() || !site.1.backward => {
                births[position] = Some(birth.clone());
                continue;
            }
            Some(birth) => birth,
            None => holding(Fault::Infinity).flatten(),
        };
        let source = |birth: Option<&Rc<Birth>>| birth.map(|birth| Rc::as_ptr(&birth.occasion));
        let is_alike =
            |last: &Rc<Birth>| last.fault == fault && source(last.cause.as_ref()) == source(cause);
        if made < MOST_BIRTHS || !last.as_ref().is_some_and(is_alike) {
            let (occasion, value, cause) = (occasion.clone(), own.get(position), cause.cloned());
            last = Some(Rc::new(Birth { occasion, position, fault, value, operands: seen, cause }));
            made += 1;
        }
        births[position].clone_from(&last);
    }
    Ok(births.into())
}
