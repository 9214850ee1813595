//! Discharge: turns refs into plain values. Contents become inputs, and those that are written
//! become results. In a loop they are carried.
//!
//! ```text
//! program(a: Ref{f32[3]}, i):         program(i, a: f32[3]):
//!   swap(a, 0.0, i)                     b = scatter(a, 0.0, i)
//!   b = get(a)                  =>      c = sum(b)
//!   c = sum(b)                          return c, b
//!   return c
//! ```
//!
//! A body is replayed on new cells, which discharges its own operations in turn. Where derivatives
//! may follow, it also keeps each ref itself as a *handle*, for backward rules to read and write.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::access::inverse;
use super::{Ref, RefOptions, address, confine, is_written, loops, own, ref_flags, rules};
use crate::context::Trace;
use crate::primitives::{Call, Checkpoint, Cond, CustomCall, Scan, ShardMap, While};
use crate::transform::{count, inverted, merged, owned, picked, placed, present, widen};
use crate::{
    Array, Closed, Cx, Dim, Label, Op, Program, Result, Type, bail, ensure, replay, trace,
};

/// Where an operand finds its contents: which of the distinct refs, and the order of its axes.
#[derive(Clone, Hash)]
pub(super) struct RefPosition {
    pub number: usize,
    pub permutation: Option<Vec<usize>>,
}

impl RefPosition {
    pub fn view(&self, cx: &Cx, refs: &[Array]) -> Result<Array> {
        let ref_ = &refs[self.number];
        self.permutation.clone().map_or(Ok(ref_.clone()), |order| cx.permute(ref_, order))
    }
}

/// The distinct refs among the chosen operands, and each operand's place. From `sliced` on, a scan
/// takes rows, so each operand is a ref of its own.
pub(super) fn distinct(
    operands: &[&Array],
    chosen: &[bool],
    sliced: usize,
) -> (Vec<Array>, Vec<Option<RefPosition>>) {
    let (mut refs, mut numbers) = (Vec::new(), FxHashMap::default());
    let mut place = |at: usize| {
        let (ref_, permutation) = match operands[at] {
            Array::Ref(cell) if at < sliced => {
                (Array::Ref(cell.base()), cell.permutation().map(<[_]>::to_vec))
            }
            other => (other.clone(), None),
        };
        let number = *numbers.entry((ref_.identity(), at.max(sliced - 1))).or_insert_with(|| {
            refs.push(ref_);
            refs.len() - 1
        });
        RefPosition { number, permutation }
    };
    let places = (0..operands.len()).map(|at| chosen[at].then(|| place(at))).collect();
    (refs, places)
}

/// How a body's refs are to be discharged.
#[derive(Clone, Hash)]
pub(super) struct Threading {
    /// For each input. `None` leaves it as it is.
    pub places: Vec<Option<RefPosition>>,
    /// For each distinct ref, whether there is a handle on it.
    pub handles: Vec<bool>,
    /// The Program is about to be compiled.
    pub is_final: bool,
}

impl Threading {
    /// The first input that is each distinct ref.
    pub fn sources(&self) -> Vec<usize> {
        let mut sources = Vec::new();
        for (at, place) in self.places.iter().enumerate() {
            if place.as_ref().is_some_and(|place| place.number == sources.len()) {
                sources.push(at);
            }
        }
        sources
    }

    /// The inputs of the original, from those that were left alone and the distinct `refs`.
    pub fn arguments(&self, cx: &Cx, others: Vec<Array>, refs: &[Array]) -> Result<Vec<Array>> {
        let views = self.places.iter().flatten().map(|place| place.view(cx, refs));
        Ok(merged(&present(&self.places), views.collect::<Result<Vec<_>>>()?, others))
    }

    /// `body` taking its other inputs, the handles and the contents, and returning its own results
    /// and all the contents.
    pub fn thread(&self, body: &Program) -> Result<Arc<ThreadedBody>> {
        let derive = || {
            let inputs = body.input_types();
            let base_type = |at: usize| {
                let (ty, place) = (&inputs[at], self.places[at].as_ref());
                let Some(order) = place.and_then(|x| x.permutation.as_ref()) else {
                    return ty.clone();
                };
                ty.with_shape(
                    inverse(order).iter().map(|&x| ty.shape[x].clone()).collect::<Vec<_>>(),
                )
            };
            let refs: Vec<_> = self.sources().into_iter().map(base_type).collect();
            let mut types = picked(&inputs, &inverted(&present(&self.places)));
            let others = types.len();
            types.extend(picked(&refs, &self.handles));
            types.extend(refs.iter().map(Type::contents));
            let mut written = Vec::new();
            let closed = trace(&Cx::detached(), Label::internal(), &types, |cx, mut x| {
                let contents = x.split_off(x.len() - refs.len());
                let handles = placed(&self.handles, x.split_off(others));
                let cells = (contents.iter().zip(&handles))
                    .map(|(contents, handle)| {
                        let (origin, is_final) = (handle.as_ref(), self.is_final);
                        cx.new_ref(contents, RefOptions { origin, is_final, no_grad: false })
                    })
                    .collect::<Result<Vec<_>>>()?;
                let results = replay(cx, body, self.arguments(cx, x, &cells)?)?;
                written = cells.iter().map(is_written).collect();
                results.into_iter().map(Ok).chain(cells.iter().map(|cell| cx.read(cell))).collect()
            })?;
            Ok(ThreadedBody { program: closed.program, written })
        };
        body.derived(("threaded", self), || body.with_room(derive), |_| true)
    }
}

/// A Program without refs.
pub struct Discharged {
    /// Takes the contents of the distinct refs that are `written`, the original's other inputs, and
    /// the other contents. Returns the original's results, then the new contents. What is written
    /// comes first because a kernel prefers to overwrite its first input.
    pub program: Arc<Program>,
    pub written: Vec<bool>,
}

/// What [`Threading::thread`] makes, and which refs it writes.
pub(super) struct ThreadedBody {
    program: Arc<Program>,
    written: Vec<bool>,
}

impl ThreadedBody {
    /// The threaded Program with only these inputs, and only these contents among its results.
    fn select(&self, inputs: &[bool], contents: &[bool]) -> Result<Arc<Program>> {
        let derive = || {
            let own = self.program.outputs.len() - contents.len();
            Ok(self.program.pruned(&[&vec![true; own], contents].concat()).with_inputs(inputs))
        };
        self.program.derived(("selected", inputs, contents), derive, |_| true)
    }
}

/// `program` as it is compiled when its inputs that are refs are these, and the distinct ones among
/// them. One ref may be several inputs, as when a backward rule closes over an argument.
pub fn discharge(program: &Program, refs: &[&Array]) -> Result<(Arc<Discharged>, Vec<Array>)> {
    let (distinct, places) = distinct(refs, &vec![true; refs.len()], refs.len());
    Ok((finally(program, places.into_iter().flatten().collect())?, distinct))
}

/// `places` are those of the inputs that are refs.
fn finally(program: &Program, places: Vec<RefPosition>) -> Result<Arc<Discharged>> {
    let derive = || {
        let is_ref: Vec<_> = program.input_types().iter().map(|ty| ty.is_ref).collect();
        let distinct = places.iter().map(|place| place.number + 1).max().unwrap_or(0);
        let threading = Threading {
            places: placed(&is_ref, places.clone()),
            handles: vec![false; distinct],
            is_final: true,
        };
        let all = threading.thread(program)?;
        let inputs = &all.program.inputs;
        let mut program = Program::clone(&*all.select(&vec![true; inputs.len()], &all.written)?);
        let is_first = [vec![false; inputs.len() - distinct], all.written.clone()].concat();
        program.inputs =
            [&is_first, &inverted(&is_first)].map(|x| picked(&program.inputs, x)).concat();
        Ok(Discharged { program: Arc::new(program), written: all.written.clone() })
    };
    program.derived(("discharged", &places), derive, |_| true)
}

impl Program {
    /// What is compiled when no two inputs are the same ref.
    pub fn without_refs(self: &Arc<Self>) -> Result<Arc<Self>> {
        let refs = self.input_types().iter().filter(|ty| ty.is_ref).count();
        let places = (0..refs).map(|number| RefPosition { number, permutation: None }).collect();
        Ok(if refs == 0 { self.clone() } else { finally(self, places)?.program.clone() })
    }
}

impl Closed {
    /// The same function with the refs that it captured fixed at what they hold now, in `cx`. It
    /// keeps its custom rules. Use it on whatever is to be saved: a saved model can hold no ref.
    ///
    /// Fails if the function writes one of them.
    pub fn with_refs_read(&self, cx: &Cx) -> Result<Self> {
        let captured: Vec<_> = self.captured.iter().collect();
        let is_ref = ref_flags(&captured);
        if !is_ref.contains(&true) {
            return Ok(self.clone());
        }
        let contents = picked(&self.captured, &is_ref);
        let contents = contents.iter().map(|ref_| cx.read(ref_)).collect::<Result<Vec<_>>>()?;
        let types = self.program.input_types().split_off(captured.len());
        trace(cx, Label::internal(), &types, |cx, arguments| {
            let cells = contents
                .iter()
                .map(|x| cx.new_ref(x, RefOptions::default()))
                .collect::<Result<Vec<_>>>()?;
            let captured =
                merged(&is_ref, cells.clone(), picked(&self.captured, &inverted(&is_ref)));
            let results = replay(cx, &self.program, [captured, arguments].concat())?;
            ensure!(
                !cells.iter().any(is_written),
                Value,
                "{}this function may read refs, but not write them.\n\
                 Fix: return the value, and write it outside.",
                cx.site()
            );
            Ok(results)
        })
    }
}

/// An operation's bodies with their refs threaded through.
pub(super) struct Threaded {
    pub threading: Threading,
    bodies: Vec<Arc<ThreadedBody>>,
    /// Of the threaded inputs, all but the handles that no body needs.
    kept: Vec<bool>,
    /// The operands for those, each with the position of the input that it comes from.
    pub operands: Vec<Array>,
    pub sources: Vec<usize>,
    pub written: Vec<bool>,
    /// Whether a rule could still reach one of the refs itself, and find other contents there.
    is_sealed: bool,
}

impl Threaded {
    pub fn body(&self, number: usize) -> Result<Arc<Program>> {
        let body = self.bodies[number].select(&self.kept, &self.written)?;
        if self.is_sealed && confine::has_rules(&body) { confine::sealed(&body) } else { Ok(body) }
    }
}

/// The same kind of call, of another body.
pub(crate) fn with_body(op: &Op, body: &Arc<Program>) -> Result<Op> {
    match (op.downcast::<Call>(), op.downcast::<Checkpoint>()) {
        (Some(_), _) => Ok(Call::new(body.clone()).into()),
        (_, Some(checkpoint)) => Ok(checkpoint.with_body(body).into()),
        _ => bail!(Type, "`{}` cannot be given a ref.\nFix: read it with r[...].", op.name()),
    }
}

/// Binds `op`, which has bodies, on the contents of the chosen refs, and writes those back.
pub(super) fn bind(
    cx: &Cx,
    top: Option<&Arc<Trace>>,
    op: &Op,
    operands: &[&Array],
    chosen: &[bool],
) -> Result<Vec<Array>> {
    let (scan, while_loop) = (op.downcast::<Scan>(), op.downcast::<While>());
    // A cond's index is no input of its branches.
    let skipped = usize::from(op.downcast::<Cond>().is_some());
    let inputs = &operands[skipped..];
    let sliced = scan.map_or(inputs.len(), |scan| scan.constants + scan.carries);
    let (refs, places) = distinct(inputs, &chosen[skipped..], sliced);
    let cells: Vec<_> = refs.iter().map(|ref_| own(top, ref_)).collect();
    let handle = |(ref_, cell): (&Array, &Option<&Ref>)| {
        cell.map_or(Ok(Some(ref_.clone())), |cell| cell.origin(cx))
    };
    let handles = refs.iter().zip(&cells).map(handle).collect::<Result<Vec<_>>>()?;
    let is_final = cells.iter().flatten().any(|cell| cell.is_final());
    let threading = Threading { places, handles: present(&handles), is_final };
    let bodies = op.programs().into_iter().map(|body| threading.thread(body));
    let bodies = bodies.collect::<Result<Vec<_>>>()?;

    let (firsts, is_other) = (threading.sources(), inverted(&chosen[skipped..]));
    let mut written = vec![false; refs.len()];
    let mut kept = vec![true; bodies[0].program.inputs.len()];
    let held = count(&is_other)..kept.len() - refs.len();
    kept[held.clone()].fill(op.downcast::<CustomCall>().is_some());
    for body in &bodies {
        widen(&mut written, &body.written);
        widen(&mut kept[held.clone()], &body.program.used_inputs()[held.clone()]);
    }
    check_apart(cx, &refs, &written)?;
    let writes_rows = picked(&firsts, &written).iter().any(|&at| at >= sliced);
    match (scan, while_loop) {
        (Some(scan), _) if is_final && writes_rows && scan.length != Dim::ZERO => {
            return loops::by_rows(cx, scan, operands);
        }
        (_, Some(loop_)) if bodies[0].written.contains(&true) => {
            return loops::test_last(cx, loop_, operands);
        }
        _ => {}
    }

    let contents = refs.iter().map(|ref_| cx.read(ref_)).collect::<Result<Vec<_>>>()?;
    let all =
        [picked(&owned(inputs), &is_other), handles.into_iter().flatten().collect(), contents];
    let others = picked(&(0..inputs.len()).collect::<Vec<_>>(), &is_other);
    let sources = picked(&[others, picked(&firsts, &threading.handles), firsts].concat(), &kept);
    let operands_kept = picked(&all.concat(), &kept);
    // A checkpoint's body runs again in the backward pass, by when any ref may have changed.
    let is_sealed = cells.iter().any(Option::is_none)
        && (written.contains(&true) || op.contains(|op| op.downcast::<Checkpoint>().is_some()));
    let threaded =
        Threaded { threading, bodies, kept, operands: operands_kept, sources, written, is_sealed };

    let lent: Vec<_> = picked(&cells, &threaded.written).into_iter().flatten().collect();
    let lend = |is_lent| lent.iter().filter(|x| !x.is_lasting()).for_each(|x| x.set_lent(is_lent));
    lend(true);
    let results = bind_threaded(cx, op, &operands[..skipped], &threaded);
    lend(false);
    let mut results = results?;
    let contents = results.split_off(results.len() - count(&threaded.written));
    for (ref_, contents) in picked(&refs, &threaded.written).iter().zip(&contents) {
        cx.write(ref_, contents)?;
    }
    Ok(results)
}

/// Returns the results of `op`, then the contents that it wrote.
fn bind_threaded(cx: &Cx, op: &Op, index: &[&Array], threaded: &Threaded) -> Result<Vec<Array>> {
    if let Some(scan) = op.downcast::<Scan>() {
        return loops::scan(cx, scan, threaded);
    }
    if let Some(loop_) = op.downcast::<While>() {
        return loops::while_loop(cx, loop_, threaded);
    }
    if let Some(map) = op.downcast::<ShardMap>() {
        let mapped = |sources: &[usize]| sources.iter().map(|at| map.mapped_in[*at]).collect();
        let written: Vec<_> = mapped(&picked(&threaded.threading.sources(), &threaded.written));
        let mapped_out = [&map.mapped_out[..], &written].concat();
        let pure = map.with_body(&threaded.body(0)?, mapped(&threaded.sources), mapped_out);
        return cx.bind_all(pure, &threaded.operands);
    }
    let pure = match op.downcast::<CustomCall>() {
        Some(_) if threaded.threading.is_final => Call::new(threaded.body(0)?).into(),
        Some(call) => rules::threaded_call(call, threaded)?,
        None if index.is_empty() => with_body(op, &threaded.body(0)?)?,
        None => {
            let branches = (0..threaded.bodies.len()).map(|number| threaded.body(number));
            Cond { branches: branches.collect::<Result<_>>()? }.into()
        }
    };
    cx.bind_all(pure, &[&owned(index)[..], &threaded.operands].concat())
}

/// Refs that are threaded apart must not share what either writes.
fn check_apart(cx: &Cx, refs: &[Array], written: &[bool]) -> Result<()> {
    let mut seen = FxHashMap::default();
    for (ref_, &is_written) in refs.iter().zip(written) {
        ensure!(
            seen.insert(address(ref_), is_written).is_none_or(|other| !(other || is_written)),
            Value,
            "{}a ref that is scanned or mapped over is written, and is also reached in another way: \
             it is closed over, or passed twice.\nFix: close over it, and index it in the body.",
            cx.site()
        );
    }
    Ok(())
}
