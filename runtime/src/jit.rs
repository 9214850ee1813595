//! `jit` for Rust functions.

use std::sync::{Arc, Mutex, PoisonError};

use ferrax_ir::backend::Input;
use ferrax_ir::{Array, Cx, KeyBytes, Label, Lru, Result, Value, trace};

use crate::state;
use crate::{Compiled, Counter, EAGER, Mirrors, Phase};

/// How many signatures one function remembers.
pub const SIGNATURES: usize = 2048;

struct RustTrace {
    compiled: Arc<Compiled>,
    captured: Vec<Value>,
    mirrors: Mirrors,
}

pub struct Jitted<F> {
    function: F,
    cache: Mutex<Lru<KeyBytes, Arc<RustTrace>>>,
}

/// Wraps `function` so that it is traced and compiled once for each signature of its arguments.
pub fn jit<F: Fn(&Cx, Vec<Array>) -> Result<Vec<Array>>>(function: F) -> Jitted<F> {
    Jitted { function, cache: Mutex::new(Lru::new(SIGNATURES)) }
}

fn values(arrays: Vec<Array>) -> Result<Vec<Value>> {
    arrays.into_iter().map(Array::into_value).collect()
}

impl<F: Fn(&Cx, Vec<Array>) -> Result<Vec<Array>>> Jitted<F> {
    pub fn call(&self, arguments: &[Value]) -> Result<Vec<Value>> {
        let state = state::resolved()?;
        if state.options.disable_jit {
            return values((self.function)(
                &EAGER,
                arguments.iter().cloned().map(Array::Value).collect(),
            )?);
        }
        let mut key = KeyBytes::of((state.options, state.default_device));
        arguments.iter().for_each(|argument| key.push((argument.ty(), argument.device())));
        let entry = self.entry(key, arguments)?;
        let mut inputs: Vec<_> =
            entry.captured.iter().chain(arguments).map(Input::Borrowed).collect();
        entry.mirrors.substitute(&mut inputs, entry.captured.len())?;
        entry.compiled.run(&mut inputs)
    }

    fn entry(&self, key: KeyBytes, arguments: &[Value]) -> Result<Arc<RustTrace>> {
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = cache().get(&key) {
            Counter::CacheHit.increment();
            return Ok(entry.clone());
        }
        Counter::Trace.increment();
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty().clone()).collect();
        let label = Label { transformation: "jit".into(), subject: None };
        let closed = Phase::Trace.time(|| trace(&EAGER, label, &types, &self.function))?;
        let entry = Arc::new(RustTrace {
            compiled: Compiled::of(&closed.program)?,
            captured: values(closed.captured)?,
            mirrors: Mirrors::default(),
        });
        let displaced = cache().insert(key, entry.clone());
        drop(displaced);
        Ok(entry)
    }
}
