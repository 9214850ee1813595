//! This thread's place in the stack of transformations, and the user's line that it is at.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use ferrax_runtime::ir::{self, Cx, FrameId, Lru, Site, Source, stack};
use ferrax_runtime::{EAGER, Embedder, Finally};
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{ffi, intern};

use crate::array::AnyOperand;
use crate::error::{Failure, Outcome};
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
    /// By address, with whether each is the user's.
    static CODES: RefCell<Lru<usize, (Arc<CodeObject>, bool)>> =
        const { RefCell::new(Lru::new(CODE_OBJECTS)) };
}

#[inline]
pub fn current(py: Python<'_>) -> Cx {
    let cx = CURRENT.with_borrow(Cx::clone);
    // An eager context has a site while it runs a derivative rule.
    if cx.is_eager() && cx.site().0.is_none() {
        cx
    } else {
        cx.at(Site(if ANONYMOUS.get() { None } else { user_site(py).0 }, cx.site().1))
    }
}

/// Runs Python code for the runtime, with its operations going to `cx`.
pub fn within<T>(cx: &Cx, work: impl FnOnce(Python<'_>) -> Outcome<T>) -> ir::Result<T> {
    let previous = CURRENT.replace(cx.clone());
    let _restore = Finally(|| drop(CURRENT.replace(previous.clone())));
    Ok(nested(|| Python::attach(work))?)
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

/// The innermost frame outside this package.
pub fn user_site(py: Python<'_>) -> Site {
    find_site(py).unwrap_or_else(|error| stop::ignore(py, error))
}

/// Whether the Python code that is running belongs to this package.
pub fn is_caller_ours(py: Python<'_>) -> PyResult<bool> {
    let Some(frame) = running_frame(py) else { return Ok(false) };
    is_ours(&frame.getattr(intern!(py, "f_code"))?)
}

pub fn running_frame(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    // SAFETY: the thread is attached, and the result is a borrowed frame or null.
    unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }
}

fn is_ours(code: &Bound<'_, PyAny>) -> PyResult<bool> {
    hook!(code.py(), "is_ours")?.call1((code,))?.is_truthy()
}

fn find_site(py: Python<'_>) -> PyResult<Site> {
    let mut frame = running_frame(py);
    while let Some(here) = frame {
        // SAFETY: `here` is a frame, whose code is returned as a new reference.
        let code =
            unsafe { Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(here.as_ptr().cast()).cast()) };
        let address = code.as_ptr() as usize;
        let (source, is_users) = match CODES.with_borrow_mut(|codes| codes.get(&address).cloned()) {
            Some(known) => known,
            None => {
                let is_users = !is_ours(&code)?;
                let entry = (Arc::new(CodeObject(code.unbind())), is_users);
                drop(CODES.with_borrow_mut(|codes| codes.insert(address, entry.clone())));
                entry
            }
        };
        if is_users {
            return Ok(Site(
                Some((source, here.getattr(intern!(py, "f_lasti"))?.extract()?)),
                Default::default(),
            ));
        }
        frame = Some(here.getattr(intern!(py, "f_back"))?).filter(|caller| !caller.is_none());
    }
    Ok(Site::default())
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

    /// The name and size of each `vmap` axis that has a name.
    fn named_axes(&self) -> Vec<(String, Size)> {
        self.0.named_axes().map(|(name, size)| (name.to_string(), Size(size.clone()))).collect()
    }

    fn axis_size(&self, name: &Bound<'_, PyString>) -> Outcome<Size> {
        Ok(Size(self.0.axis_size(&name.to_string_lossy())?))
    }
}

pub struct Interpreter;

impl Embedder for Interpreter {
    fn poll(&self) -> ir::Result<()> {
        within(&EAGER, |py| py.check_signals().map_err(Failure::from))
    }

    fn site(&self) -> Site {
        Python::attach(|py| Site(user_site(py).0, CURRENT.with_borrow(|cx| cx.site().1)))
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
