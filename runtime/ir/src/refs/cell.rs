//! Where a ref's contents are kept, and how threads take turns at them.
//!
//! Contents are an ordinary array, which shares its buffer with whoever has read it. A run
//! overwrites only a buffer that nothing else holds, so what was read never changes.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use super::shadow;
use crate::context::{Role, Trace};
use crate::{Array, Cx, Error, Result, Site, Type, Value, bail, ensure, stop};

const FROZEN: &str = "this ref was frozen or freed, and can no longer be used.\n\
    Fix: use the array that freeze returned.";
const LOST: &str =
    "this ref lost its contents to a call that failed while it was overwriting them.";

/// Set by a run before it overwrites an [entrusted](crate::backend::Input::Entrusted) input.
pub type CommitFlag = Arc<dyn AsRef<AtomicBool> + Send + Sync>;

/// A mutable array, or the same with its axes in another order.
#[derive(Clone)]
pub struct Ref {
    cell: Arc<Cell>,
    view: Option<Arc<RefView>>,
}

/// How a ref is made.
#[derive(Clone, Copy, Default)]
pub struct RefOptions<'a> {
    /// The ref that it stands for while its frame lasts. Backward rules get that one in its place.
    pub origin: Option<&'a Array>,
    /// See [`Type::no_grad`].
    pub no_grad: bool,
    /// It stands in a Program that is about to be compiled, which nothing will differentiate.
    pub is_final: bool,
}

struct RefView {
    ty: Type,
    permutation: Vec<usize>,
}

struct Cell {
    ty: Type,
    /// The frame that it belongs to: the innermost that stages or differentiates, if any.
    home: Option<Arc<Trace>>,
    /// The innermost Program that was being staged then, which it cannot outlive.
    stage: Option<Arc<Trace>>,
    origin: Option<Array>,
    is_lasting: bool,
    is_final: bool,
    site: Site,
    state: Mutex<CellState>,
}

struct CellState {
    /// Or why there are none. A writer's handle on them adds none to their buffer.
    contents: Result<Arc<Array>, &'static str>,
    writes: u64,
    /// Its contents are on their way through a loop or a call, so those here are out of date.
    is_lent: bool,
    writer: Option<(ThreadId, CommitFlag)>,
}

impl Ref {
    /// The top frame of `cx` is one that can own a ref.
    pub(super) fn make(
        cx: &Cx,
        contents: &Array,
        options: RefOptions<'_>,
        is_lasting: bool,
    ) -> Result<Array> {
        let RefOptions { origin, no_grad, is_final } = options;
        let contents = stored(cx, contents)?;
        let mut stages = cx.traces().filter(|trace| matches!(trace.role, Role::Stage(_)));
        let cell = Cell {
            ty: contents.ty().as_ref_type(no_grad),
            home: cx.traces().next().cloned(),
            stage: stages.next().cloned(),
            origin: origin.cloned(),
            is_lasting,
            is_final,
            site: cx.site().clone(),
            state: Mutex::new(CellState {
                contents: Ok(contents),
                writes: 0,
                is_lent: false,
                writer: None,
            }),
        };
        Ok(Array::Ref(Self { cell: Arc::new(cell), view: None }))
    }

    pub fn ty(&self) -> &Type {
        self.view.as_ref().map_or(&self.cell.ty, |view| &view.ty)
    }

    pub(crate) fn identity(&self) -> usize {
        self.view.as_ref().map_or(Arc::as_ptr(&self.cell).addr(), |view| Arc::as_ptr(view).addr())
    }

    /// Whether it was made outside every transformation, and so outlives them.
    pub fn is_lasting(&self) -> bool {
        self.cell.is_lasting
    }

    pub(crate) fn stage(&self) -> Option<&Arc<Trace>> {
        self.cell.stage.as_ref()
    }

    /// Custom rules run beneath the derivative that they belong to, and reach its refs at the stage.
    pub(super) fn belongs_to(&self, trace: &Arc<Trace>) -> bool {
        [&self.cell.home, &self.cell.stage].into_iter().flatten().any(|x| Arc::ptr_eq(x, trace))
    }

    pub(crate) fn escaped(&self, stage: &Trace) -> Error {
        Error::Escaped {
            site: self.cell.site.clone(),
            ty: self.ty().to_string(),
            transformation: stage.label.transformation.to_string(),
            function: stage.label.function(),
        }
    }

    #[cold]
    pub fn not_an_array(&self) -> Error {
        Error::Type(format!("{} is a ref, and not an array.\nFix: read it with r[...].", self.ty()))
    }

    pub(super) fn is_final(&self) -> bool {
        self.cell.is_final
    }

    /// The ref that this one stands for, with its axes in the same order.
    pub(super) fn origin(&self, cx: &Cx) -> Result<Option<Array>> {
        self.cell.origin.as_ref().map(|origin| self.seen(cx, origin)).transpose()
    }

    /// The same ref with its axes in their own order.
    pub(super) fn base(&self) -> Self {
        Self { cell: self.cell.clone(), view: None }
    }

    /// Axis `i` of this ref is axis `permutation[i]` of its base.
    pub(super) fn permutation(&self) -> Option<&[usize]> {
        self.view.as_ref().map(|view| &view.permutation[..])
    }

    pub(super) fn permuted(&self, order: &[usize]) -> Self {
        let permutation: Vec<_> =
            order.iter().map(|&axis| self.permutation().map_or(axis, |own| own[axis])).collect();
        let sizes = permutation.iter().map(|&axis| self.cell.ty.shape[axis].clone());
        let ty = self.cell.ty.with_shape(sizes.collect::<Vec<_>>());
        let view = (!permutation.is_sorted()).then(|| Arc::new(RefView { ty, permutation }));
        Self { cell: self.cell.clone(), view }
    }

    /// An array with the axes of the base, as this view shows it.
    fn seen(&self, cx: &Cx, array: &Array) -> Result<Array> {
        self.permutation().map_or(Ok(array.clone()), |order| cx.permute(array, order.to_vec()))
    }

    fn state(&self) -> MutexGuard<'_, CellState> {
        self.cell.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn writes(&self) -> u64 {
        self.state().writes
    }

    pub(super) fn set_lent(&self, is_lent: bool) {
        self.state().is_lent = is_lent;
    }

    pub(super) fn holds_value(&self) -> bool {
        let contents = self.state().contents.clone();
        self.stage().is_none() && contents.is_ok_and(|x| matches!(*x, Array::Value(_)))
    }

    /// The contents of the base, whatever is being traced. Waits while a run is overwriting them.
    pub fn contents(&self) -> Result<Array> {
        loop {
            let state = self.state();
            let contents = Array::clone(state.usable()?);
            // A run sets its flag and then counts the handles on a buffer. So either it sees this
            // handle and leaves the buffer alone, or its flag shows here.
            fence(SeqCst);
            if !state.writer.as_ref().is_some_and(|(_, flag)| is_set(flag)) {
                return Ok(contents);
            }
            state.check_turn()?;
            drop((state, contents));
            stop::pause()?;
        }
    }

    /// Calls `change` once no run is writing the ref.
    fn when_idle<T>(&self, change: impl FnOnce(&mut CellState) -> T) -> Result<T> {
        loop {
            let mut state = self.state();
            state.usable()?;
            if state.writer.is_none() {
                return Ok(change(&mut state));
            }
            state.check_turn()?;
            drop(state);
            stop::pause()?;
        }
    }

    /// The contents, for the frame that the ref belongs to.
    pub(super) fn get(&self, cx: &Cx) -> Result<Array> {
        let mut contents = self.contents()?;
        if let Some(shadow) = shadow::over(self) {
            contents = shadow.read(&self.base())?;
        }
        cx.check_visible(&contents)?;
        self.seen(cx, &contents)
    }

    /// Gives the base new contents.
    pub(super) fn set(&self, cx: &Cx, contents: &Array) -> Result<()> {
        let contents = stored(cx, contents)?;
        match shadow::over(self) {
            Some(shadow) if shadow.write(&self.base(), &contents)? => return Ok(()),
            _ => ensure!(
                !(self.is_lasting() && self.holds_value() && matches!(*contents, Array::Symbol(_))),
                Value,
                "{}a ref cannot hold a symbol of a static Program.\n\
                 Fix: assign it under program_guard, and fetch the ref.",
                cx.site()
            ),
        }
        // The old contents may hold a host's objects, which must not be dropped under a lock.
        self.when_idle(|state| state.replace(contents)).map(drop)
    }

    /// Swaps in other contents without counting that as a write.
    pub(super) fn restate(&self, contents: Array) -> Result<()> {
        self.when_idle(|state| std::mem::replace(&mut state.contents, Ok(Arc::new(contents))))
            .map(drop)
    }

    pub(super) fn freeze(&self, cx: &Cx) -> Result<Array> {
        let last = self.when_idle(|state| std::mem::replace(&mut state.contents, Err(FROZEN)))?;
        self.seen(cx, &last.expect("an idle ref is usable"))
    }
}

fn is_set(flag: &CommitFlag) -> bool {
    (**flag).as_ref().load(SeqCst)
}

/// A ref keeps its dtype, so its contents are never weak.
fn stored(cx: &Cx, contents: &Array) -> Result<Arc<Array>> {
    Ok(Arc::new(match contents {
        Array::Symbol(_) => cx.convert(contents, contents.dtype(), false)?,
        _ => contents.clone().into_value()?.with_weak(false).into(),
    }))
}

impl CellState {
    fn usable(&self) -> Result<&Arc<Array>> {
        ensure!(
            !self.is_lent,
            Value,
            "a derivative rule uses a ref that the loop or call around it writes, and that its own \
             function does not use.\nFix: pass the ref to that function as an argument."
        );
        self.contents.as_ref().map_err(|why| Error::Runtime((*why).into()))
    }

    /// Fails if the run to wait for is this thread's own.
    fn check_turn(&self) -> Result<()> {
        if self.writer.as_ref().is_some_and(|(writer, _)| *writer == thread::current().id()) {
            bail!(
                Runtime,
                "a ref cannot be changed from inside a call that writes it, as by a callback.\n\
                 Fix: return the value from the callback, and write it in the jitted function."
            );
        }
        Ok(())
    }

    fn replace(&mut self, contents: Arc<Array>) -> Result<Arc<Array>, &'static str> {
        self.writes += 1;
        std::mem::replace(&mut self.contents, Ok(contents))
    }
}

/// The refs that one run writes. Other writers wait until this is dropped, and readers do once the
/// run commits. Until then they get the old contents.
pub struct Claim {
    held: Vec<(Ref, Arc<Array>)>,
    flag: CommitFlag,
}

impl Claim {
    /// The refs [hold values](super::can_run).
    pub fn new(refs: &[Ref], flag: &CommitFlag) -> Result<Self> {
        // Two runs may want the same refs, so none waits while it holds any.
        'attempt: loop {
            let mut claim = Self { held: Vec::with_capacity(refs.len()), flag: flag.clone() };
            for cell in refs {
                let mut state = cell.state();
                let contents = state.usable()?.clone();
                if state.writer.is_some() {
                    state.check_turn()?;
                    drop((state, contents, claim));
                    stop::pause()?;
                    continue 'attempt;
                }
                state.writer = Some((thread::current().id(), flag.clone()));
                claim.held.push((cell.clone(), contents));
            }
            return Ok(claim);
        }
    }

    /// The contents of each ref. These are the refs' own handles on their buffers.
    pub fn contents(&self) -> impl Iterator<Item = &Value> {
        self.held.iter().filter_map(|(_, contents)| match &**contents {
            Array::Value(value) => Some(value),
            _ => None,
        })
    }

    pub fn is_committed(&self) -> bool {
        is_set(&self.flag)
    }

    /// Gives each ref its new contents.
    pub fn fulfil(mut self, contents: Vec<Value>) {
        for ((cell, _), value) in self.held.drain(..).zip(contents) {
            let mut state = cell.state();
            let displaced =
                (state.replace(Arc::new(value.with_weak(false).into())), state.writer.take());
            drop(state);
            drop(displaced);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let is_lost = self.is_committed();
        for (cell, _) in &self.held {
            let mut state = cell.state();
            state.writer = None;
            if is_lost {
                state.contents = Err(LOST);
            }
        }
    }
}
