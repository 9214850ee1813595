//! The placements of the results of a run. A process that has made none never comes here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrax_ir::backend::Input;
use ferrax_ir::placement::{
    Constrain, InspectPlacement, Placement, Sharding, place_results, propagate,
};
use ferrax_ir::primitives::Call;
use ferrax_ir::{Array, Device, Op, Program, Result, Type, Value, bail};
use smallvec::SmallVec;

use crate::state::{self, Surroundings};
use crate::uses_gpus;

const FIRST_CPU: i64 = -1;

/// Where a value is, as far as results must follow it. One that is not committed goes anywhere.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Whereabouts {
    Anywhere,
    /// It needs no placement, so that a program for one device makes none.
    FirstCpu,
    At(Placement),
}

impl Whereabouts {
    fn of(value: &Value) -> Self {
        match value.ty().placement() {
            _ if !value.committed => Self::Anywhere,
            Placement::NONE if value.device() == Device::Cpu => Self::FirstCpu,
            Placement::NONE => Self::Anywhere,
            placement => Self::At(placement),
        }
    }

    fn placement(self) -> Placement {
        if let Self::At(placement) = self { placement } else { Placement::NONE }
    }

    fn devices(self) -> &'static [i64] {
        match self {
            Self::FirstCpu => &[FIRST_CPU],
            _ => self.placement().sharding().map_or(&[], |sharding| &sharding.devices),
        }
    }
}

/// Only arrays that have nothing to do with each other's devices are refused. JAX refuses more.
fn check_together(inputs: &[Whereabouts]) -> Result<()> {
    let is_divided = |x: &Whereabouts| x.placement().sharding().is_some_and(Sharding::is_divided);
    let is_firm =
        |x: &&Whereabouts| x.devices().len() == 1 || (x.devices().len() > 1 && is_divided(x));
    let mut firm = inputs.iter().filter(is_firm);
    let Some(first) = firm.next().map(|x| x.devices()) else { return Ok(()) };
    let is_apart = |other: &&[i64]| !other.iter().any(|device| first.contains(device));
    if let Some(other) = firm.map(|x| x.devices()).find(is_apart) {
        let name = |&n: &i64| if n < 0 { format!("cpu:{}", -1 - n) } else { format!("cuda:{n}") };
        let [first, other] = [first, other].map(|x| ferrax_ir::joined(x.iter().map(name), ", "));
        bail!(
            Value,
            "cannot compute with arrays that are committed to incompatible devices: one is on \
             {first}, and another on {other}.\nFix: move one with device_put."
        );
    }
    Ok(())
}

/// What to give the results of a run.
pub struct Destinations {
    results: Vec<Placement>,
    /// The results are on the default device only for want of any other.
    is_loose: bool,
    inspected: Vec<(Op, Placement)>,
    is_new: AtomicBool,
}

impl Destinations {
    fn new(
        inputs: &[Whereabouts],
        results: &[Type],
        inspected: &[(Op, Type)],
        around: Surroundings,
    ) -> Result<Self> {
        let given = inputs.iter().map(|x| x.placement()).chain(results.iter().map(Type::placement));
        let count = |x: &Placement| x.sharding().map_or(0, |sharding| sharding.devices.len());
        let found = given.chain([around.mesh]).filter(|x| count(x) > 0);
        let found = found.min_by_key(|x| std::cmp::Reverse(count(x)));
        let is_loose = found.is_none() && !inputs.contains(&Whereabouts::FirstCpu);
        let home = found.unwrap_or(if is_loose { around.device } else { Placement::NONE });
        let seen = |(op, ty): &(Op, Type)| Ok((op.clone(), ty.placement_beside(home)?));
        Ok(Self {
            results: results.iter().map(|ty| ty.placement_beside(home)).collect::<Result<_>>()?,
            is_loose,
            inspected: inspected.iter().map(seen).collect::<Result<_>>()?,
            is_new: AtomicBool::new(true),
        })
    }

    /// For a run of `program`. Ask before it, since the inputs may not belong together.
    #[inline(never)]
    pub fn of_run(program: &Program, inputs: &[Input<'_>]) -> Result<Arc<Self>> {
        let inputs = inputs.iter().map(|input| Whereabouts::of(input.value()));
        Self::of(program, &inputs.collect::<SmallVec<[_; 16]>>())
    }

    fn of(program: &Program, inputs: &[Whereabouts]) -> Result<Arc<Self>> {
        let destinations = Self::for_inputs(program, inputs)?;
        if !destinations.inspected.is_empty() && destinations.is_new.swap(false, Relaxed) {
            destinations.inspect()?;
        }
        Ok(destinations)
    }

    /// Those that a run would have with inputs that are placed so.
    pub fn foreseen(program: &Program, inputs: &[Placement]) -> Result<Vec<Placement>> {
        let at =
            |&x: &Placement| if x.is_none() { Whereabouts::Anywhere } else { Whereabouts::At(x) };
        Ok(Self::for_inputs(program, &Vec::from_iter(inputs.iter().map(at)))?.results.clone())
    }

    fn for_inputs(program: &Program, inputs: &[Whereabouts]) -> Result<Arc<Self>> {
        let around = state::resolved()?.surroundings;
        let derive = || {
            check_together(&ferrax_ir::transform::picked(inputs, &program.used_inputs()))?;
            let placed = propagate(program, &Vec::from_iter(inputs.iter().map(|x| x.placement())))?;
            Self::new(inputs, &placed.outputs, &placed.inspected, around)
        };
        program.derived(("destinations", inputs, around), derive, |_| true)
    }

    fn inspect(&self) -> Result<()> {
        self.inspected.iter().try_for_each(|(op, placement)| {
            let op = op.downcast::<InspectPlacement>().expect("only these are noted");
            op.inspector.get().inspect(*placement)
        })
    }

    pub fn apply<'a>(&self, results: impl IntoIterator<Item = &'a mut Value>) {
        for (result, placement) in results.into_iter().zip(&self.results) {
            // A mesh of CPU devices does not draw work away from a GPU, nor the other way round.
            let first =
                uses_gpus().then(|| Whereabouts::At(*placement).devices().first()).flatten();
            let fits = first.is_none_or(|first| (*first < 0) == (result.device() == Device::Cpu));
            result.place(if fits { *placement } else { Placement::NONE });
            result.committed |= fits && !self.is_loose && !placement.is_none();
        }
    }
}

/// Runs one operation by `compute`, and places its results.
#[inline(never)]
pub(crate) fn evaluate(
    op: &Op,
    operands: &[&Array],
    compute: impl FnOnce() -> Result<Vec<Array>>,
) -> Result<Vec<Array>> {
    fn value(array: &mut Array) -> Option<&mut Value> {
        if let Array::Value(value) = array { Some(value) } else { None }
    }
    let whereabouts = |array: &&Array| match array {
        Array::Value(value) => Whereabouts::of(value),
        _ => Whereabouts::Anywhere,
    };
    let inputs: SmallVec<[_; 4]> = operands.iter().map(whereabouts).collect();
    if let Some(call) = op.downcast::<Call>().filter(|x| x.body.inputs.len() == inputs.len()) {
        let destinations = Destinations::of(&call.body, &inputs)?;
        let mut results = compute()?;
        destinations.apply(results.iter_mut().filter_map(value));
        return Ok(results);
    }
    let (around, constraint) = (state::resolved()?.surroundings, op.downcast::<Constrain>());
    let is_plain = operands.iter().all(|x| x.ty().placement().is_none())
        && around == Surroundings::default()
        && constraint.is_none()
        && op.programs().is_empty();
    if is_plain {
        return compute();
    }
    check_together(&inputs)?;
    let mut results = compute()?;
    let typed = |(x, at): (&&Array, &Whereabouts)| x.ty().clone().with_placement(at.placement());
    let operands: SmallVec<[_; 4]> = operands.iter().zip(&inputs).map(typed).collect();
    let mut types: Vec<_> = results.iter().map(|result| result.ty().clone()).collect();
    let mut inspected = Vec::new();
    place_results(op, &SmallVec::<[_; 4]>::from_iter(&operands), &mut types, &mut inspected)?;
    // This one frees its operand from its devices.
    let is_freed = constraint.is_some_and(|constraint| constraint.to.is_none());
    let destinations =
        Destinations::new(if is_freed { &[] } else { &inputs }, &types, &inspected, around)?;
    results.iter_mut().filter_map(value).for_each(|result| result.committed &= !is_freed);
    destinations.apply(results.iter_mut().filter_map(value));
    destinations.inspect()?;
    Ok(results)
}

/// A new array from the host, where the current mesh or the default device puts it.
pub fn place_new(value: &mut Value) -> Result<()> {
    let around = state::resolved()?.surroundings;
    let ty = value.ty().clone().with_placement(Placement::NONE);
    Destinations::new(&[], &[ty], &[], around)?.apply([value]);
    Ok(())
}
