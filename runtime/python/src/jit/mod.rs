//! The call path of a jitted function. A hit runs no Python; a miss asks the subclass to trace.

mod donation;
mod elements;
mod guards;
mod record;
mod signature;
mod sparing;
mod statics;

pub use elements::{LARGE_BYTES, end_epoch};
pub use guards::Guards;
pub use statics::same;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use ferrax_runtime::ir::backend::Input;
use ferrax_runtime::ir::placement::uses_placements;
use ferrax_runtime::ir::primitives::Call;
use ferrax_runtime::ir::{self, Closed, Cx, KeyBytes, Lru, Value, refs};
use ferrax_runtime::state::{self, Resolved};
use ferrax_runtime::{Compiled, Counter, Destinations, Mirrors, Phase, SIGNATURES};
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use self::donation::Donated;
use self::record::Record;
use self::signature::{Signature, Statics};
use crate::array::{Wrapped, argument, wrap_all};
use crate::context::{anonymously, current, nested};
use crate::error::Outcome;
use crate::program::Program;
use crate::refs::RefBase;
use crate::state::python_object;
use crate::tree::{Objects, Structure, TreeDef};
use crate::types::wrap_types;

/// Signatures that share a key differ only in auxiliary data, such as the keys of a dict.
const SIGNATURES_PER_KEY: usize = 256;

type Arrays = SmallVec<[ir::Array; 4]>;
/// Shows a call's result to the user's `post_hook`.
type Hook<'a, 'py> = &'a dyn Fn(&Bound<'py, PyAny>) -> PyResult<()>;

struct CachedTrace {
    signature: Signature,
    closed: Closed,
    /// It captured no symbol and has no named size, so values for its arguments are all it needs.
    is_complete: bool,
    compiled: OnceLock<Arc<Compiled>>,
    mirrors: Mirrors,
    results: Structure,
    donated: Option<Donated>,
    uses_refs: bool,
    /// The library's own functions keep none.
    record: Option<Record>,
}

/// Its subclass provides `__wrapped__`, `_trace`, `_call_unusual`, `_call_unhashable` and, if it
/// is the user's, `_call_aliased` and `_refuse_incomparable`.
#[pyclass(frozen, subclass, module = "ferrax._core")]
pub struct Dispatcher {
    statics: Statics,
    /// Part of the library: not counted, hooked or blamed.
    internal: bool,
    cache: Mutex<Lru<KeyBytes, Arc<[Arc<CachedTrace>]>>>,
}

impl Dispatcher {
    /// No Python code runs under this lock.
    fn cache(&self) -> MutexGuard<'_, Lru<KeyBytes, Arc<[Arc<CachedTrace>]>>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `stale` is the entry for this signature, if something that its trace read has changed.
    #[cold]
    fn trace(
        this: &Bound<'_, Self>,
        key: KeyBytes,
        signature: Signature,
        arrays: &[ir::Array],
        stale: Option<&Arc<CachedTrace>>,
    ) -> Outcome<Arc<CachedTrace>> {
        let (py, dispatcher) = (this.py(), this.get());
        let arguments = (
            describe(py, &signature)?,
            wrap_types(arrays.iter().map(|array| array.ty().as_traced())),
            stale.and_then(|entry| entry.record.as_ref()).map(|record| &record.trace),
        );
        let start = Instant::now();
        let traced = Phase::Trace.time(|| {
            anonymously(dispatcher.internal, || this.call_method1(intern!(py, "_trace"), arguments))
        })?;
        let (program, results, donated, trace): (
            Bound<'_, Program>,
            Bound<'_, TreeDef>,
            _,
            Option<_>,
        ) = traced.extract()?;
        let (closed, results) = (program.get().0.clone(), results.get().0.clone_ref(py));
        let entry = Arc::new(CachedTrace {
            signature,
            is_complete: closed.is_concrete() && !closed.program.has_named_size(),
            record: trace.map(|trace| Record::new(trace, start.elapsed())).transpose()?,
            uses_refs: closed.captured.iter().chain(arrays).any(|array| array.is_ref()),
            closed,
            compiled: OnceLock::new(),
            mirrors: Mirrors::default(),
            results,
            donated: Donated::new(donated),
        });
        // A trace that captured a symbol is good only while that symbol's transformation runs.
        if entry.closed.is_concrete() {
            let others = dispatcher.cache().get(&key).cloned().unwrap_or_default();
            let bucket = [&entry]
                .into_iter()
                .chain(others.iter().filter(|x| stale.is_none_or(|stale| !Arc::ptr_eq(x, stale))))
                .take(SIGNATURES_PER_KEY)
                .cloned()
                .collect();
            let displaced = dispatcher.cache().insert(key, bucket);
            drop(displaced);
        }
        Ok(entry)
    }
}

#[cold]
fn push_if_ref(leaf: &Bound<'_, PyAny>, arrays: &mut Arrays) -> bool {
    leaf.cast::<RefBase>().map(|ref_| arrays.push(ref_.get().0.clone())).is_ok()
}

/// What to raise for an `error` from comparing static values.
#[cold]
fn incomparable(this: &Bound<'_, Dispatcher>, error: PyErr) -> PyErr {
    let cause = error.value(this.py());
    if this.get().internal || !cause.is_instance_of::<PyException>() {
        return error;
    }
    this.call_method1("_refuse_incomparable", (cause,)).err().unwrap_or(error)
}

/// The parts of a signature, for the subclass.
fn describe<'py>(py: Python<'py>, signature: &Signature) -> PyResult<Bound<'py, PyTuple>> {
    let tuple = |objects: &[Py<PyAny>]| PyTuple::new(py, objects);
    let (values, names) = (tuple(&signature.static_values)?, tuple(&signature.static_names)?);
    let tree = TreeDef(signature.tree.clone_ref(py));
    (
        PyTuple::new(py, &signature.static_positions)?,
        values,
        names,
        tuple(&signature.dynamic_names)?,
        tree,
    )
        .into_pyobject(py)
}

#[inline]
fn push_key(
    key: &mut KeyBytes,
    py: Python<'_>,
    signature: &Signature,
    arrays: &[ir::Array],
    cx: &Cx,
    state: &Resolved,
) -> PyResult<()> {
    key.push((state.options, state.default_device));
    signature.tree.0.iter().for_each(|node| key.push(node.arity << 3 | node.kind as usize));
    // A trace serves every device: the code for one is chosen when it runs.
    arrays.iter().for_each(|array| key.push(array.ty()));
    key.push((
        signature.static_names.len(),
        signature.dynamic_names.len(),
        signature.static_positions.len(),
    ));
    signature.static_positions.iter().for_each(|position| key.push(position));
    key.push(
        state
            .extra_jit_contexts
            .iter()
            .fold(0usize, |bits, context| 2 * bits + usize::from(context.is_some())),
    );
    cx.named_axes().for_each(|axis| key.push(axis));
    if uses_placements() {
        push_placements(key, arrays, state);
    }
    signature.objects().try_for_each(|object| statics::push(key, object.bind(py), 0))
}

/// Adds nothing for a call that uses no mesh, which so finds its traces from before the first.
#[inline(never)]
fn push_placements(key: &mut KeyBytes, arrays: &[ir::Array], state: &Resolved) {
    let typed = || arrays.iter().map(|array| array.ty().placement().typed());
    if state.mesh_context != 0 || typed().any(|placement| !placement.is_none()) {
        key.push(state.mesh_context);
        typed().for_each(|placement| key.push(placement));
    }
}

impl CachedTrace {
    /// Whether all that its trace read is unchanged, which then counts as a hit.
    #[inline]
    fn serves(&self, py: Python<'_>, call: &Signature) -> PyResult<bool> {
        self.record.as_ref().map_or(Ok(true), |record| record.hit(py, &call.static_values))
    }

    /// Whether a ref among the arguments is another, or a captured one. The trace took them to be apart.
    #[cold]
    fn meets_alias(&self, arrays: &[ir::Array]) -> bool {
        let address = |array: &ir::Array| refs::address(array).filter(|_| array.is_ref());
        arrays.iter().any(ir::Array::is_ref) && {
            let mut seen: FxHashSet<_> = self.closed.captured.iter().filter_map(address).collect();
            arrays.iter().filter_map(address).any(|address| !seen.insert(address))
        }
    }

    /// `arrays` is emptied, which is cheaper than moving it.
    #[inline]
    fn run<'py>(
        &self,
        py: Python<'py>,
        cx: &Cx,
        arrays: &mut Arrays,
        leaves: &Objects<'py>,
        hook: Option<Hook<'_, 'py>>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let finish = |result| {
            hook.map_or(Ok(()), |hook| hook(&result))?;
            Ok(result)
        };
        let runs_now = cx.is_eager()
            && self.is_complete
            && !arrays.iter().any(|array| matches!(array, ir::Array::Symbol(_)));
        let can_donate = || {
            runs_now
                && (!self.uses_refs || refs::can_run(self.closed.captured.iter().chain(&*arrays)))
        };
        let results = if let Some(donated) = self.donated.as_ref().filter(|_| can_donate()) {
            return self.run_donating(py, donated, arrays, leaves, hook);
        } else if runs_now && !self.uses_refs {
            // Each is a second handle on its buffer, and so is left alone.
            let inputs = arrays.drain(..).map(|array| array.into_value().map(Input::Donated));
            let values = self.run_compiled(inputs)?;
            return finish(self.results.build(
                py,
                values.into_iter().map(|value| Wrapped(value.into()).into_pyobject(py)),
            )?);
        } else {
            cx.bind_all(
                Call::new(self.closed.program.clone()),
                &self.closed.operands(arrays.drain(..)),
            )?
        };
        finish(
            self.results
                .build(py, results.into_iter().map(|array| Wrapped(array).into_pyobject(py)))?,
        )
    }

    #[inline]
    fn run_compiled<'a>(
        &'a self,
        arguments: impl ExactSizeIterator<Item = ir::Result<Input<'a>>>,
    ) -> ir::Result<Vec<Value>> {
        let compiled = match self.compiled.get() {
            Some(compiled) => compiled,
            None => {
                let compiled = Compiled::of(&self.closed.program)?;
                self.compiled.get_or_init(|| compiled)
            }
        };
        let count = self.closed.captured.len() + arguments.len();
        let mut inputs = SmallVec::<[Input<'_>; 8]>::with_capacity(count);
        for array in &self.closed.captured {
            inputs.push(match array {
                ir::Array::Value(value) => Input::Borrowed(value),
                other => Input::Donated(other.clone().into_value()?),
            });
        }
        for argument in arguments {
            inputs.push(argument?);
        }
        self.mirrors.substitute(&mut inputs, self.closed.captured.len())?;
        let destinations = match uses_placements() {
            true => Some(Destinations::of_run(&self.closed.program, &inputs)?),
            false => None,
        };
        // SAFETY: the captured arrays are the trace's own, and the key holds the arguments' types.
        let mut results = unsafe { compiled.run_unchecked(&mut inputs) }?;
        if let Some(destinations) = destinations {
            destinations.apply(&mut results);
        }
        Ok(results)
    }
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(static_positions: Vec<isize>, static_names: Vec<Py<PyString>>, internal: bool) -> Self {
        Self {
            statics: Statics { positions: static_positions, names: static_names },
            internal,
            cache: Mutex::new(Lru::new(SIGNATURES)),
        }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let (py, dispatcher, state) = (this.py(), this.get(), state::resolved()?);
        if state.options.disable_jit && !dispatcher.internal {
            return nested(|| Ok(this.getattr(intern!(py, "__wrapped__"))?.call(args, kwargs)?));
        }
        let (mut signature, mut leaves) = (Signature::default(), Objects::new());
        signature.parse(&dispatcher.statics, args, kwargs, &mut leaves)?;
        signature.contexts.extend(
            state.extra_jit_contexts.iter().flatten().map(|context| python_object(py, context)),
        );
        let cx = current(py);
        let mut arrays = Arrays::with_capacity(leaves.len());
        for leaf in &leaves {
            let found = match argument(leaf, state.x64()).map_err(PyErr::from) {
                // The library's function may take what refuses to be an array, as `diff` takes times.
                Err(error) if dispatcher.internal && error.is_instance_of::<PyTypeError>(py) => {
                    None
                }
                other => other?,
            };
            match found {
                Some(argument) => arrays.push(argument.into_array(&cx, state.x64())?),
                None if !dispatcher.internal && push_if_ref(leaf, &mut arrays) => {}
                None => return Ok(this.call_method("_call_unusual", args, kwargs)?),
            }
        }
        arrays.iter().try_for_each(|array| ferrax_runtime::check_narrowing(array, state.x64()))?;
        let mut key = KeyBytes::default();
        match push_key(&mut key, py, &signature, &arrays, &cx, &state) {
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                return Ok(this.call_method("_call_unhashable", args, kwargs)?);
            }
            other => other?,
        }

        let bucket = dispatcher.cache().get(&key).cloned();
        let mut known = None;
        for entry in bucket.iter().flat_map(|bucket| bucket.iter()) {
            if entry.signature.matches(&signature, py).map_err(|error| incomparable(this, error))? {
                known = Some(entry);
                break;
            }
        }
        let hook = state.post_hook.as_ref().filter(|_| cx.is_eager() && !dispatcher.internal);
        let hook = hook.map(|hook| {
            move |result: &Bound<'py, PyAny>| {
                let kwargs = kwargs.cloned().unwrap_or_else(|| PyDict::new(py));
                nested(|| python_object(py, hook).call1(py, (this, args, kwargs, result))).map(drop)
            }
        });
        let hook = hook.as_ref().map(|hook| hook as Hook<'_, 'py>);
        match known {
            Some(entry) if entry.serves(py, &signature)? => {
                if entry.uses_refs && entry.meets_alias(&arrays) {
                    return Ok(this.call_method("_call_aliased", args, kwargs)?);
                }
                entry.run(py, &cx, &mut arrays, &leaves, hook)
            }
            stale => {
                let entry = Self::trace(this, key, signature, &arrays, stale)?;
                if entry.uses_refs && entry.meets_alias(&arrays) {
                    return Ok(this.call_method("_call_aliased", args, kwargs)?);
                }
                let before = Phase::Compile.total();
                let result = entry.run(py, &cx, &mut arrays, &leaves, hook);
                if let Some(record) = &entry.record {
                    record.compile_time.get_or_init(|| Phase::Compile.total() - before);
                }
                result
            }
        }
    }

    /// The parts of a call's signature, and its leaves.
    #[pyo3(signature = (*args, **kwargs))]
    fn _parse<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<(Bound<'py, PyTuple>, Vec<Bound<'py, PyAny>>)> {
        let (mut signature, mut leaves) = (Signature::default(), Objects::new());
        signature.parse(&self.statics, args, kwargs, &mut leaves)?;
        Ok((describe(args.py(), &signature)?, leaves.into_vec()))
    }

    /// The subclass calls this when it runs the function, which not every miss needs.
    #[staticmethod]
    fn _count_trace() {
        Counter::Trace.increment();
    }

    /// What its traces captured, which the garbage collector cannot see.
    fn _held_arrays(&self) -> Vec<Wrapped> {
        let cache = self.cache();
        let entries = cache.values().flat_map(|bucket| bucket.iter());
        wrap_all(entries.flat_map(|entry| entry.closed.captured.iter().cloned()))
    }

    fn _cache_size(&self) -> usize {
        self.cache().values().map(|bucket| bucket.len()).sum()
    }

    /// For each signature: its trace, its hits, and the milliseconds spent tracing and compiling.
    fn _entries(&self, py: Python<'_>) -> Vec<(Py<PyAny>, u64, f64, f64)> {
        let buckets: Vec<_> = self.cache().values().cloned().collect();
        let records = buckets.iter().flat_map(|bucket| bucket.iter()).flat_map(|x| &x.record);
        records.map(|record| record.read(py)).collect()
    }

    fn _clear_cache(&self) {
        let entries = self.cache().take();
        drop(entries);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(cache) = self.cache.try_lock() else { return Ok(()) };
        for entry in cache.values().flat_map(|bucket| bucket.iter()) {
            entry.signature.traverse(&visit)?;
            entry.results.traverse(&visit)?;
            entry.record.iter().try_for_each(|record| record.traverse(&visit))?;
        }
        Ok(())
    }

    fn __clear__(&self) {
        self._clear_cache();
    }
}
