//! This thread's place in the stack of transformations, and the user's line that it is at.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use ferrax_runtime::ir::{self, Cx, FrameId, Lru, Site, Source, stack};
use ferrax_runtime::{EAGER, Embedder, Finally};
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{ffi, intern};

use crate::array::AnyOperand;
use crate::error::{Failure, Outcome, is_stop};
use crate::hooks::hook;
use crate::sizes::Size;
use crate::stop;

const CODE_OBJECTS: usize = 4096;

thread_local! {
    static CURRENT: RefCell<Cx> = const { RefCell::new(EAGER) };
    /// Set while a library function is traced: its trace is shared by all callers.
    static ANONYMOUS: Cell<bool> = const { Cell::new(false) };
    /// How many calls from the runtime into Python have yet to return.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Set during work that Stop must wait for.
    static UNSTOPPABLE: Cell<bool> = const { Cell::new(false) };
    static ENTRY: Cell<Entry> = const { Cell::new(Entry { frame: 0, has_user: None }) };
    /// By address.
    static CODES: RefCell<Lru<usize, (Arc<CodeObject>, Owner)>> =
        const { RefCell::new(Lru::new(CODE_OBJECTS)) };
}

/// Where the runtime last called Python.
#[derive(Clone, Copy)]
struct Entry {
    /// The address of the frame that had called the runtime.
    frame: usize,
    /// Whether any frame from there outward is the user's, once that is known.
    has_user: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Ferrax,
    Library,
    User,
}

#[inline]
pub fn current(py: Python<'_>) -> Cx {
    let cx = CURRENT.with_borrow(Cx::clone);
    // An eager context has a site while it runs a derivative rule.
    if cx.is_eager() && cx.site().0.is_none() {
        cx
    } else {
        let find = || site_since_entry(py).unwrap_or_else(|error| stop::ignore(py, error));
        let place = if ANONYMOUS.get() { None } else { find().or(cx.site()).0 };
        cx.at(Site(place, cx.site().1))
    }
}

/// Runs Python code for the runtime, with its operations going to `cx`.
pub fn within<T>(cx: &Cx, work: impl FnOnce(Python<'_>) -> Outcome<T>) -> ir::Result<T> {
    let previous = CURRENT.replace(cx.clone());
    let _restore = Finally(|| drop(CURRENT.replace(previous.clone())));
    let enter = |py: Python<'_>| {
        let frame = running_frame(py).map_or(0, |frame| frame.as_ptr().addr());
        let outer = ENTRY.replace(Entry { frame, has_user: None });
        let _restore = Finally(|| ENTRY.set(outer));
        work(py)
    };
    Ok(nested(|| Python::attach(enter))?)
}

/// Runs Python code that may call the runtime again, and so on without end. Python's own limit
/// counts no frames of ours, and may have been raised.
pub fn nested<T, E: From<Failure>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let depth = DEPTH.get();
    stack::check_depth(depth + 1).map_err(Failure::from)?;
    DEPTH.set(depth + 1);
    let _restore = Finally(|| DEPTH.set(depth));
    stack::with_room(0, work)
}

/// For the package's functions that may recurse in Python alone, which also takes stack.
#[pyfunction]
pub fn check_stack() -> Outcome<()> {
    Ok(stack::check_remaining()?)
}

pub fn anonymously<T>(anonymous: bool, work: impl FnOnce() -> T) -> T {
    let previous = ANONYMOUS.replace(anonymous);
    let _restore = Finally(|| ANONYMOUS.set(previous));
    work()
}

struct CodeObject(Py<PyAny>);

impl Source for CodeObject {
    fn locate(&self, position: u32) -> String {
        stop::or_default(|py| hook!(py, "locate")?.call1((&self.0, position))?.extract())
    }

    fn quote(&self, position: u32) -> Option<String> {
        stop::or_default(|py| hook!(py, "quote")?.call1((&self.0, position))?.extract())
    }
}

/// The user's innermost frame. Failing that, the innermost outside this package.
pub fn user_site(py: Python<'_>) -> Site {
    find_site(py, 0).map_or_else(|error| stop::ignore(py, error), |(site, _)| site)
}

/// Likewise for an operation that is traced or is part of a rule. What is traced may be kept for
/// other callers, and a rule runs long after its operation, so the frames from before the runtime
/// called Python do not count. With no site, the operation takes that of what it is a part of.
fn site_since_entry(py: Python<'_>) -> PyResult<Site> {
    let entry = ENTRY.get();
    let (site, owner) = find_site(py, entry.frame)?;
    if owner != Owner::Library {
        return Ok(site);
    }
    let has_user = match entry.has_user {
        Some(known) => known,
        None => find_site(py, 0)?.1 == Owner::User,
    };
    // Outside every call from the runtime, the stack is another each time.
    ENTRY.set(Entry { has_user: (entry.frame != 0).then_some(has_user), ..entry });
    Ok(if has_user { Site::NONE } else { site })
}

/// Whether the Python code that is running belongs to this package.
pub fn is_caller_ours(py: Python<'_>) -> PyResult<bool> {
    let Some(frame) = running_frame(py) else { return Ok(false) };
    Ok(code_of(&frame)?.1 == Owner::Ferrax)
}

pub fn running_frame(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    // SAFETY: the thread is attached, and the result is a borrowed frame or null.
    unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }
}

fn code_of(frame: &Bound<'_, PyAny>) -> PyResult<(Arc<CodeObject>, Owner)> {
    let py = frame.py();
    // SAFETY: callers pass a frame, whose code is returned as a new reference.
    let code =
        unsafe { Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(frame.as_ptr().cast()).cast()) };
    let address = code.as_ptr().addr();
    if let Some(known) = CODES.with_borrow_mut(|codes| codes.get(&address).cloned()) {
        return Ok(known);
    }
    let owner = if hook!(py, "is_ours")?.call1((&code,))?.is_truthy()? {
        Owner::Ferrax
    } else if hook!(py, "is_users")?.call1((&code,))?.is_truthy()? {
        Owner::User
    } else {
        Owner::Library
    };
    let entry = (Arc::new(CodeObject(code.unbind())), owner);
    drop(CODES.with_borrow_mut(|codes| codes.insert(address, entry.clone())));
    Ok(entry)
}

/// The user's innermost frame, or else a library's, before the frame at the address `end`.
fn find_site(py: Python<'_>, end: usize) -> PyResult<(Site, Owner)> {
    let (mut frame, mut found) = (running_frame(py), None);
    while let Some(here) = frame.filter(|frame| !frame.is_none() && frame.as_ptr().addr() != end) {
        let (source, owner) = code_of(&here)?;
        if owner == Owner::User {
            found = Some((here, source, owner));
            break;
        }
        frame = Some(here.getattr(intern!(py, "f_back"))?);
        if owner == Owner::Library && found.is_none() {
            found = Some((here, source, owner));
        }
    }
    let Some((frame, source, owner)) = found else { return Ok((Site::NONE, Owner::Ferrax)) };
    let position = frame.getattr(intern!(py, "f_lasti"))?.extract()?;
    Ok((Site(Some((source, position)), Default::default()), owner))
}

/// Equal only within one transformation, or outside all of them. It keeps nothing alive.
#[pyclass(frozen, eq, hash, module = "ferrax._core")]
#[derive(PartialEq, Eq, Hash)]
pub struct Frame(pub FrameId);

#[pymethods]
impl Frame {
    /// The one that operations go to now.
    #[new]
    fn new() -> Self {
        Self(CURRENT.with_borrow(Cx::frame_id))
    }

    fn __deepcopy__(this: Py<Self>, _memo: &Bound<'_, PyAny>) -> Py<Self> {
        this
    }

    fn __repr__(&self) -> String {
        format!("Frame({})", self.0)
    }
}

/// A place in the stack of transformations.
#[pyclass(frozen, module = "ferrax._core")]
pub struct Context(Cx);

#[pymethods]
impl Context {
    /// The place where operations go now.
    #[new]
    fn new(py: Python<'_>) -> Self {
        Self(current(py))
    }

    /// The place beneath every transformation.
    #[staticmethod]
    fn eager() -> Self {
        Self(EAGER)
    }

    #[getter]
    fn is_eager(&self) -> bool {
        self.0.is_eager()
    }

    fn folding(&self) -> Self {
        Self(self.0.folding())
    }

    /// Sends this thread's operations here from now on.
    fn resume(&self) {
        drop(CURRENT.replace(self.0.clone()));
    }

    fn sees(&self, array: AnyOperand) -> bool {
        self.0.check_visible(&array.0).is_ok()
    }

    /// The same place, where the second ref of each pair stands for the first.
    fn replacing_refs(&self, pairs: Vec<(AnyOperand, AnyOperand)>) -> Self {
        Self(self.0.replacing_refs(pairs.into_iter().map(|(old, new)| (old.0, new.0)).collect()))
    }

    /// The name and size of each axis that has a name, and whether types say what varies along it.
    fn named_axes(&self) -> Vec<(Option<&str>, Size, bool)> {
        let axes = self.0.named_axes();
        axes.map(|axis| (axis.name.as_deref(), Size(axis.size.clone()), axis.is_checked()))
            .collect()
    }

    fn axis_size(&self, name: &Bound<'_, PyString>) -> Outcome<Size> {
        Ok(Size(self.0.named_axis(&name.to_string_lossy())?.size.clone()))
    }

    fn is_checked(&self, name: &Bound<'_, PyString>) -> Outcome<bool> {
        Ok(self.0.named_axis(&name.to_string_lossy())?.is_checked())
    }
}

/// Runs `work` without looking for signals. They stay pending, and Python handles them afterwards.
pub fn without_stop<T>(work: impl FnOnce() -> T) -> T {
    let outer = UNSTOPPABLE.replace(true);
    let _restore = Finally(|| UNSTOPPABLE.set(outer));
    work()
}

pub struct Interpreter;

impl Embedder for Interpreter {
    fn poll(&self) -> ir::Result<()> {
        if UNSTOPPABLE.get() {
            return Ok(());
        }
        within(&EAGER, |py| py.check_signals().map_err(Failure::from))
    }

    fn site(&self) -> Site {
        Python::attach(|py| Site(user_site(py).0, CURRENT.with_borrow(|cx| cx.site().1)))
    }

    fn is_stop(&self, error: &ir::Error) -> bool {
        is_stop(error)
    }

    fn unlocked(&self, work: &mut dyn FnMut()) {
        struct SameThread<'a>(&'a mut dyn FnMut());
        // SAFETY: `detach` runs its closure on this thread, and the runtime's work touches Python
        // only after attaching again.
        unsafe impl Send for SameThread<'_> {}
        let work = SameThread(work);
        Python::attach(|py| {
            py.detach(move || {
                let whole = work;
                whole.0();
            });
        });
    }
}
