//! Checking, on every cache hit and without running Python, that what a trace read is unchanged.
//!
//! A guard takes one step from the object that an earlier guard found, and checks what is there.
//! `ferrax._src.transforms.guards` writes them. For `config["rate"]` in a function `f`:
//!
//! ```text
//! 0: start at f
//! 1: attribute "__globals__" of 0
//! 2: item "config" of 1            has the type dict
//! 3: item "rate" of 2              equals 0.1
//! ```

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple, PyWeakrefMethods, PyWeakrefReference};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use super::elements::ArrayDigest;
use super::statics::same;

/// Held weakly where Python allows it, so that a guard keeps no array or function alive.
enum Held {
    Strong(Py<PyAny>),
    Weak(Py<PyWeakrefReference>),
}

impl Held {
    fn new(object: Bound<'_, PyAny>) -> Self {
        PyWeakrefReference::new(&object)
            .map_or_else(|_| Self::Strong(object.unbind()), |weak| Self::Weak(weak.unbind()))
    }

    #[inline]
    fn get<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        match self {
            Self::Strong(object) => Some(object.bind(py).clone()),
            Self::Weak(weak) => weak.bind(py).upgrade(),
        }
    }

    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        match self {
            Self::Strong(object) => visit.call(object),
            Self::Weak(weak) => visit.call(weak),
        }
    }
}

enum GuardStep {
    /// An object, or else the static argument at this position, which need only equal it.
    Start(Held, Option<usize>),
    Itself,
    Attribute(Py<PyString>),
    Item(Py<PyAny>),
    /// A built-in function such as `len`.
    Apply(Py<PyAny>),
}

enum Check {
    Present,
    Absent,
    Is(Held),
    Type(Held),
    Equals(Py<PyAny>),
    /// It is the object that this earlier guard found.
    Alias(usize),
    /// A list's or a tuple's items, or a dict's keys and values in turn. `None` stands for an
    /// item that has guards of its own.
    Items(Box<[Option<Py<PyAny>>]>),
    ArrayDigest(Box<ArrayDigest>),
}

struct Guard {
    source: usize,
    step: GuardStep,
    check: Check,
}

/// A `ferrax._src.transforms.guards.places.Guard`.
#[derive(FromPyObject)]
struct GuardFields<'py> {
    source: usize,
    step: String,
    key: Bound<'py, PyAny>,
    check: String,
    expected: Bound<'py, PyAny>,
}

type Found<'py> = Option<Bound<'py, PyAny>>;

impl Guard {
    /// `position` is the guard's own, and `skipped` marks the items that are not compared.
    fn new(given: GuardFields<'_>, position: usize, skipped: &Bound<'_, PyAny>) -> PyResult<Self> {
        let GuardFields { source, step, key, check, expected } = given;
        let invalid = || PyValueError::new_err(format!("guard {position} is not valid"));
        let step = match step.as_str() {
            "start" => GuardStep::Start(Held::new(key), None),
            "argument" => GuardStep::Start(Held::new(key), Some(source)),
            _ if source >= position => return Err(invalid()),
            "itself" => GuardStep::Itself,
            "attribute" => {
                GuardStep::Attribute(PyString::intern(key.py(), key.extract()?).unbind())
            }
            "item" => GuardStep::Item(key.unbind()),
            "apply" => GuardStep::Apply(key.unbind()),
            _ => return Err(invalid()),
        };
        let check = match check.as_str() {
            "present" => Check::Present,
            "absent" => Check::Absent,
            "is" => Check::Is(Held::new(expected)),
            "type" => Check::Type(Held::new(expected)),
            "equals" => Check::Equals(expected.unbind()),
            "alias" => Check::Alias(
                Some(expected.extract()?).filter(|other| *other < position).ok_or_else(invalid)?,
            ),
            "items" => Check::Items(
                (expected.cast::<PyTuple>()?.iter())
                    .map(|item| (!item.is(skipped)).then(|| item.unbind()))
                    .collect(),
            ),
            "elements" => Check::ArrayDigest(Box::new(ArrayDigest::of(&expected)?)),
            _ => return Err(invalid()),
        };
        Ok(Self { source, step, check })
    }

    #[inline]
    fn fetch<'py>(
        &self,
        py: Python<'py>,
        statics: &[Py<PyAny>],
        earlier: &[Found<'py>],
    ) -> PyResult<Found<'py>> {
        if let GuardStep::Start(root, position) = &self.step {
            let passed = position.and_then(|position| statics.get(position));
            return Ok(passed.map_or_else(|| root.get(py), |passed| Some(passed.bind(py).clone())));
        }
        let Some(holder) = &earlier[self.source] else { return Ok(None) };
        let found = match &self.step {
            GuardStep::Start(..) | GuardStep::Itself => Ok(Some(holder.clone())),
            GuardStep::Attribute(name) => holder.getattr(name).map(Some),
            // Unlike a subscript, this leaves a defaultdict as it is.
            GuardStep::Item(key) => match holder.cast::<PyDict>() {
                Ok(dict) => dict.get_item(key),
                Err(_) => holder.get_item(key).map(Some),
            },
            GuardStep::Apply(function) => function.bind(py).call1((holder,)).map(Some),
        };
        or_on_failure(py, found, None)
    }

    #[inline]
    fn accepts(&self, found: &Found<'_>, earlier: &[Found<'_>]) -> PyResult<bool> {
        let Some(found) = found else { return Ok(matches!(self.check, Check::Absent)) };
        let py = found.py();
        let verdict = match &self.check {
            Check::Present => return Ok(true),
            Check::Absent => return Ok(false),
            Check::Is(held) => return Ok(held.get(py).is_some_and(|held| held.is(found))),
            Check::Type(held) => {
                return Ok(held.get(py).is_some_and(|held| held.is(found.get_type())));
            }
            Check::Alias(other) => {
                return Ok(earlier[*other].as_ref().is_some_and(|x| x.is(found)));
            }
            Check::Equals(expected) => equal(expected, found),
            Check::Items(expected) => has_items(found, expected),
            Check::ArrayDigest(elements) => elements.are_in(found),
        };
        or_on_failure(py, verdict, false)
    }

    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.step {
            GuardStep::Start(held, _) => held.traverse(visit)?,
            GuardStep::Item(object) | GuardStep::Apply(object) => visit.call(object)?,
            GuardStep::Itself | GuardStep::Attribute(_) => {}
        }
        match &self.check {
            Check::Is(held) | Check::Type(held) => held.traverse(visit),
            Check::Equals(object) => visit.call(object),
            Check::Items(items) => items.iter().try_for_each(|item| visit.call(item)),
            _ => Ok(()),
        }
    }
}

/// An ordinary exception means that the place has changed. Stop passes through.
#[inline]
fn or_on_failure<T>(py: Python<'_>, result: PyResult<T>, fallback: T) -> PyResult<T> {
    match result {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(fallback),
        other => other,
    }
}

#[inline]
fn equal(expected: &Py<PyAny>, found: &Bound<'_, PyAny>) -> PyResult<bool> {
    if found.is(expected) { Ok(true) } else { same(expected.bind(found.py()), found) }
}

fn has_items(container: &Bound<'_, PyAny>, expected: &[Option<Py<PyAny>>]) -> PyResult<bool> {
    fn all_equal<'py>(
        found: impl Iterator<Item = Bound<'py, PyAny>>,
        expected: &[Option<Py<PyAny>>],
    ) -> PyResult<bool> {
        for (found, expected) in found.zip(expected) {
            if let Some(expected) = expected
                && !equal(expected, &found)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
    Ok(if let Ok(dict) = container.cast::<PyDict>() {
        // A comparison can run Python, which must not happen while a dict is being walked.
        let flat = || dict.iter().flat_map(|(key, value)| [key, value]);
        let is_kept = |(found, expected): (Bound<'_, PyAny>, &Option<Py<PyAny>>)| {
            expected.as_ref().is_none_or(|expected| found.is(expected))
        };
        2 * dict.len() == expected.len()
            && (flat().zip(expected).all(is_kept)
                || all_equal(flat().collect::<Vec<_>>().into_iter(), expected)?)
    } else if let Ok(list) = container.cast::<PyList>() {
        list.len() == expected.len() && all_equal(list.iter(), expected)?
    } else {
        let tuple = container.cast::<PyTuple>()?;
        tuple.len() == expected.len() && all_equal(tuple.iter(), expected)?
    })
}

#[pyclass(frozen, subclass, module = "ferrax._core")]
#[derive(Default)]
pub struct Guards(Mutex<Arc<[Guard]>>);

impl Guards {
    /// A check can run Python, and so must not hold the lock.
    #[inline]
    fn current(&self) -> Arc<[Guard]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    #[inline]
    pub fn hold_for(&self, py: Python<'_>, statics: &[Py<PyAny>]) -> PyResult<bool> {
        let guards = self.current();
        let mut earlier = SmallVec::<[Found<'_>; 32]>::with_capacity(guards.len());
        for guard in guards.iter() {
            let found = guard.fetch(py, statics, &earlier)?;
            if !guard.accepts(&found, &earlier)? {
                return Ok(false);
            }
            earlier.push(found);
        }
        Ok(true)
    }

    fn replace(&self, guards: Arc<[Guard]>) {
        let previous =
            std::mem::replace(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), guards);
        drop(previous);
    }
}

#[pymethods]
impl Guards {
    #[new]
    #[pyo3(signature = (*_args))]
    fn new(_args: &Bound<'_, PyAny>) -> Self {
        Self::default()
    }

    fn _arm(&self, guards: Vec<GuardFields<'_>>, skipped: &Bound<'_, PyAny>) -> PyResult<()> {
        let guards = guards.into_iter().enumerate();
        self.replace(guards.map(|(at, x)| Guard::new(x, at, skipped)).collect::<PyResult<_>>()?);
        Ok(())
    }

    /// Whether every guard holds, for the static arguments of the trace.
    fn holds(&self, py: Python<'_>) -> PyResult<bool> {
        self.hold_for(py, &[])
    }

    /// The position of each guard that fails, with what it found in a list of one or none. What
    /// lies behind such a guard is left out.
    fn _failures<'py>(
        &self,
        py: Python<'py>,
        statics: Vec<Py<PyAny>>,
    ) -> PyResult<Vec<(usize, Vec<Bound<'py, PyAny>>)>> {
        let (mut earlier, mut failures) = (Vec::<Found<'_>>::new(), Vec::new());
        for (position, guard) in self.current().iter().enumerate() {
            let is_reached =
                matches!(guard.step, GuardStep::Start(..)) || earlier[guard.source].is_some();
            let mut found = guard.fetch(py, &statics, &earlier)?;
            if is_reached && !guard.accepts(&found, &earlier)? {
                failures.push((position, found.take().into_iter().collect()));
            }
            earlier.push(found);
        }
        Ok(failures)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(guards) = self.0.try_lock() else { return Ok(()) };
        guards.iter().try_for_each(|guard| guard.traverse(&visit))
    }

    fn __clear__(&self) {
        self.replace(Arc::default());
    }
}
