//! Runs one Program on several sets of inputs at once, as the devices of a mesh would.
//!
//! These threads are not the CPU's workers, so a large kernel on one of them can still use those.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ferrax_ir::backend::Input;
use ferrax_ir::{Error, Program, Result, Value, bail};

use crate::state::{self, Scope};
use crate::{Compiled, embedder};

const POLL_PERIOD: Duration = Duration::from_millis(20);
/// Work that is shorter than this is done before threads would have started.
const BRIEF: Duration = Duration::from_micros(200);

thread_local! {
    /// On a thread of [`run_each`]: set once a run has failed, or the caller has been stopped.
    static CANCELLED: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// What such a thread polls in place of the embedder, whose signals go to the caller.
pub(crate) fn poll() -> Option<Result<()>> {
    CANCELLED.with_borrow(|flag| match flag.as_ref()?.load(Relaxed) {
        true => Some(Err(Error::Runtime("another device has failed.".into()))),
        false => Some(Ok(())),
    })
}

pub(crate) fn run_each(program: &Program, inputs: Vec<Vec<Value>>) -> Result<Vec<Vec<Value>>> {
    let compiled = Compiled::of(program)?;
    let was_brief = program.derived("was brief", || Ok(AtomicBool::new(false)), |_| true)?;
    let is_alone = ferrax_cpu::thread_count() < 2 || poll().is_some();
    let (start, mut outputs) = (Instant::now(), Vec::new());
    for values in &inputs {
        if !(is_alone || was_brief.load(Relaxed) && start.elapsed() < BRIEF) {
            let (rest, busy) = on_threads(&compiled, &inputs[outputs.len()..])?;
            was_brief.store(busy < BRIEF, Relaxed);
            outputs.extend(rest);
            break;
        }
        outputs.push(compiled.run(&mut borrowed(values))?);
    }
    Ok(outputs)
}

fn borrowed(values: &[Value]) -> Vec<Input<'_>> {
    values.iter().map(Input::Borrowed).collect()
}

/// Also gives the time that the runs took together.
fn on_threads(compiled: &Compiled, inputs: &[Vec<Value>]) -> Result<(Vec<Vec<Value>>, Duration)> {
    // Or each thread would compile it.
    compiled.code_for(&mut borrowed(&inputs[0]))?;
    let threads = ferrax_cpu::thread_count().min(inputs.len());
    let (options, next) = (state::get(Scope::Thread)?, AtomicUsize::new(0));
    let cancelled = Arc::new(AtomicBool::new(false));
    let work = |done: mpsc::Sender<(usize, Result<Vec<Value>>, Duration)>| {
        CANCELLED.set(Some(cancelled.clone()));
        let adopted = || state::update(Scope::Thread, |own| *own = options.clone());
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for at in positions.take_while(|at| *at < inputs.len() && !cancelled.load(Relaxed)) {
            let start = Instant::now();
            let results = adopted().and_then(|()| compiled.run(&mut borrowed(&inputs[at])));
            // The caller may have stopped listening.
            drop(done.send((at, results, start.elapsed())));
        }
    };
    embedder::unlocked(|| {
        thread::scope(|scope| {
            let _cancel = embedder::Finally(|| cancelled.store(true, Relaxed));
            let (done, finished) = mpsc::channel();
            for done in vec![done; threads] {
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, || work(done)) {
                    bail!(Runtime, "cannot start a thread for a device: {error}.");
                }
            }
            let (mut outputs, mut busy) = (vec![Vec::new(); inputs.len()], Duration::ZERO);
            loop {
                match finished.recv_timeout(POLL_PERIOD) {
                    Ok((at, results, time)) => (outputs[at], busy) = (results?, busy + time),
                    Err(mpsc::RecvTimeoutError::Timeout) => embedder::poll()?,
                    Err(mpsc::RecvTimeoutError::Disconnected) => return Ok((outputs, busy)),
                }
            }
        })
    })
}
