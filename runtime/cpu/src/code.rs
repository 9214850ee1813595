//! Compiles kernels, remembers them, and launches them on the workers.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ferrax_compiler::kernel::{BufferId, Grid, Inst, Kernel};
use ferrax_ir::{Lru, Result, bail};

use crate::addresses::SharedAddresses;
use crate::callout::{Answer, answering};
use crate::emit::Emitted;
use crate::expand::{HalfSupport, expand};
use crate::fork::PerProcess;
use crate::interpret::TileInterpreter;
use crate::pool;
use crate::streaming::Streams;
use crate::watch::RunWatch;
use crate::workers;

/// What runs kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KernelEngine {
    /// Emitted machine code where this processor has an emitter, and otherwise the interpreter.
    Best,
    Interpreter,
}

impl KernelEngine {
    /// Follows `FERRAX_CPU_CODE`.
    ///
    /// # Errors
    /// If that or `FERRAX_NUM_THREADS` has a value that means nothing.
    pub fn from_environment() -> Result<Self> {
        workers::check_setting()?;
        match &*std::env::var_os("FERRAX_CPU_CODE").unwrap_or_default().to_string_lossy() {
            "" | "native" => Ok(Self::Best),
            "portable" => Ok(Self::Interpreter),
            other => bail!(
                Value,
                "FERRAX_CPU_CODE is {other:?}.\nFix: set it to \"native\" or \"portable\", or unset it."
            ),
        }
    }

    /// What plans for this engine are made for. Interpreted kernels are no quicker than scalar code.
    pub(crate) fn target(self) -> ferrax_ir::Target {
        match self == Self::Best && crate::emit::has_emitter() {
            true => crate::TARGET,
            false => ferrax_ir::Target { kernel_speed: 1, ..crate::TARGET },
        }
    }
}

/// Times are rough, and in processor cycles. Below this, a second thread costs more than it saves.
const LEAST_SHARED: u64 = 16_000;
const LEAST_TASK: u64 = 8_000;
/// Tasks end this soon, so that a run can be stopped and no thread is left with a long tail.
const MOST_TASK: u64 = 1 << 20;
/// Spare tasks let quick threads make up for slow ones.
const TASKS_PER_THREAD: usize = 8;
const WATCHED_TASKS: u64 = 256;
/// Ranges start on multiples of this where they can: whole vectors, and whole cache lines.
const RANGE_ALIGNMENT: usize = 64;
/// Results of this size would not stay in the caches.
const LEAST_STREAMED_BYTES: usize = 32 << 20;
const MOST_ON_STACK: usize = 16 << 10;

enum CodeBody {
    Emitted(Emitted),
    Interpreted(TileInterpreter),
}

pub struct KernelCode {
    body: CodeBody,
    arguments: usize,
    /// The private memory that one call needs.
    frame_bytes: usize,
    /// The time of sixteen of a grid's operations.
    cycles_per_16: u64,
    /// Whether the range is run by a vector loop.
    is_range_in_lanes: bool,
    streaming: Option<Box<Streaming>>,
}

/// A variant for huge results, made when one first comes.
struct Streaming {
    streams: Streams,
    kernel: Kernel,
    code: OnceLock<KernelCode>,
}

impl KernelCode {
    pub fn new(kernel: &Kernel, engine: KernelEngine) -> Self {
        let mut code = Self::with_streams(kernel, engine, &[]);
        let streams = Streams::of(kernel);
        if code.is_emitted() && !streams.arguments.is_empty() {
            code.streaming = Some(Box::new(Streaming {
                streams,
                kernel: kernel.clone(),
                code: OnceLock::new(),
            }));
        }
        code
    }

    fn with_streams(kernel: &Kernel, engine: KernelEngine, streamed: &[BufferId]) -> Self {
        let has_lanes =
            kernel.code.iter().any(|inst| matches!(inst, Inst::Loop { vector: true, .. }));
        let is_range_in_lanes = kernel.code.iter().any(|inst| match *inst {
            Inst::Loop { end, vector, .. } => {
                vector && kernel.code[end.0 as usize] == Inst::RangeEnd
            }
            _ => false,
        });
        let emitted =
            if engine == KernelEngine::Best { Emitted::new(kernel, streamed) } else { None };
        let (frame_bytes, cycles_per_16, body) = match emitted {
            Some(emitted) => {
                let cycles = if has_lanes { 1 } else { 8 };
                (
                    emitted.scratch_bytes,
                    cycles * if emitted.calls_library { 16 } else { 1 },
                    CodeBody::Emitted(emitted),
                )
            }
            None => {
                let interpreter = TileInterpreter::new(&expand(kernel, HalfSupport::Emulated));
                (
                    interpreter.frame_bytes,
                    if has_lanes { 8 } else { 160 },
                    CodeBody::Interpreted(interpreter),
                )
            }
        };
        Self {
            body,
            arguments: kernel.arguments.len(),
            frame_bytes,
            cycles_per_16,
            is_range_in_lanes,
            streaming: None,
        }
    }

    pub fn is_emitted(&self) -> bool {
        matches!(self.body, CodeBody::Emitted(_))
    }

    /// Runs one range on this thread, which must have a [`RunWatch`].
    ///
    /// # Safety
    /// `pointers` must be valid for all that the kernel reads and writes in this range.
    #[inline]
    pub unsafe fn call(&self, pointers: &[*mut u8], start: usize, end: usize) -> Result<()> {
        assert!(pointers.len() >= self.arguments, "a kernel was given too few pointers");
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match &self.body {
                CodeBody::Emitted(emitted) if self.frame_bytes == 0 => {
                    emitted.run(pointers, start, end, std::ptr::null_mut())
                }
                _ => return self.call_with_frame(pointers, start, end),
            }
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn call_with_frame(&self, pointers: &[*mut u8], start: usize, end: usize) -> Result<()> {
        #[repr(align(64))]
        struct OnStack {
            _bytes: [u8; MOST_ON_STACK],
        }
        let mut small = MaybeUninit::<OnStack>::uninit();
        let large = if self.frame_bytes > MOST_ON_STACK {
            Some(pool::allocate(self.frame_bytes)?)
        } else {
            None
        };
        let frame = large.as_ref().map_or(small.as_mut_ptr().cast(), |buffer| buffer.address());
        // SAFETY: the frame is aligned and large enough, and the caller vouches for the rest.
        unsafe {
            match &self.body {
                CodeBody::Emitted(emitted) => emitted.run(pointers, start, end, frame),
                CodeBody::Interpreted(interpreter) => interpreter.run(pointers, start, end, frame),
            }
        }
        Ok(())
    }

    /// Runs the whole grid, on as many threads as pay, polling as it goes.
    ///
    /// # Safety
    /// `pointers` must be valid for all that the kernel reads and writes, and `grid` must be its own.
    #[inline]
    pub unsafe fn launch(
        &self,
        pointers: &[*mut u8],
        grid: Grid,
        watch: &RunWatch<'_>,
    ) -> Result<()> {
        let cycles = self.cycles(grid);
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if cycles >= LEAST_SHARED {
                return self.variant(pointers, grid).launch_in_ranges(pointers, grid, None, watch);
            }
            if grid.extent > 0 {
                self.call(pointers, 0, grid.extent)?;
            }
        }
        watch.spend(cycles + 64)
    }

    fn cycles(&self, grid: Grid) -> u64 {
        grid.work.max(1).saturating_mul(grid.extent as u64).saturating_mul(self.cycles_per_16) / 16
    }

    fn variant(&self, pointers: &[*mut u8], grid: Grid) -> &Self {
        match self.streaming.as_deref() {
            Some(Streaming { streams, kernel, code })
                if streams.bytes_per_unit * grid.extent >= LEAST_STREAMED_BYTES
                    && streams.suit(pointers) =>
            {
                code.get_or_init(|| {
                    Self::with_streams(kernel, KernelEngine::Best, &streams.arguments)
                })
            }
            _ => self,
        }
    }

    /// # Safety
    /// As for [`launch`](Self::launch). A kernel that makes calls needs their `answer`.
    pub(crate) unsafe fn launch_in_ranges(
        &self,
        pointers: &[*mut u8],
        grid: Grid,
        answer: Option<&Answer<'_>>,
        watch: &RunWatch<'_>,
    ) -> Result<()> {
        let cycles = self.cycles(grid);
        let threads = if grid.parallel { workers::count() } else { 1 };
        let shared = if threads > 1 {
            (cycles / LEAST_TASK).min((threads * TASKS_PER_THREAD) as u64)
        } else {
            1
        };
        // The time of a kernel that calls is only a guess, and a progress bar should move.
        let least = if answer.is_some() && watch.observer.is_some() { WATCHED_TASKS } else { 1 };
        let wanted = shared.max(cycles / MOST_TASK).max(least) as usize;
        // Every thread gets the same number of tasks.
        let mut length = grid.extent.div_ceil(if wanted > threads {
            wanted / threads * threads
        } else {
            wanted
        });
        if length >= 4 * RANGE_ALIGNMENT {
            length = length.next_multiple_of(RANGE_ALIGNMENT);
        } else if self.is_range_in_lanes {
            length =
                length.next_power_of_two().max(if grid.extent >= 32 * threads { 32 } else { 8 });
        }
        let (tasks, pointers) = (grid.extent.div_ceil(length), SharedAddresses(pointers));
        let cycles_each = cycles / tasks as u64;
        // Only the calling thread has the observer, and tells it of the others' ranges too.
        let (is_watched, untold) = (watch.observer.is_some(), AtomicUsize::new(0));
        let task = |index: usize, watch: &RunWatch<'_>| {
            // SAFETY: the ranges tile the grid, and run at once only if it allows that.
            let range = || unsafe {
                self.call(pointers.get(), index * length, grid.extent.min((index + 1) * length))
            };
            answer.map_or_else(range, |answer| answering(answer, watch, range))?;
            if is_watched {
                untold.fetch_add(length, Relaxed);
                watch.observer.inspect(|observer| observer.advance(untold.swap(0, Relaxed) as u64));
            }
            watch.spend(cycles_each)
        };
        if threads > 1 {
            workers::run(tasks, watch, &task)
        } else {
            (0..tasks).try_for_each(|index| task(index, watch))
        }
    }
}

/// An entry weighs its instructions and this much more, which stands for its page of code.
const ENTRY_WEIGHT: usize = 64;
/// With about 100 bytes to the unit, the cache holds about 26 MB.
const CACHE_WEIGHT: usize = 1 << 18;

/// One for each engine, of which a process uses one.
type Caches = [Lru<Kernel, Arc<KernelCode>>; 2];

static CACHES: PerProcess<Mutex<Caches>> = PerProcess::new(|parent| {
    Mutex::new(match parent.and_then(|parent| parent.try_lock().ok()) {
        Some(mut inherited) => inherited.each_mut().map(Lru::take),
        None => [const { Lru::weighted(usize::MAX, CACHE_WEIGHT) }; 2],
    })
});

pub fn compile(kernel: &Kernel, engine: KernelEngine) -> Arc<KernelCode> {
    let caches = || CACHES.get().lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(code) = caches()[engine as usize].get(kernel) {
        return code.clone();
    }
    let (code, weight) =
        (Arc::new(KernelCode::new(kernel, engine)), kernel.code.len() + ENTRY_WEIGHT);
    let displaced = caches()[engine as usize].insert_weighted(kernel.clone(), code.clone(), weight);
    drop(displaced);
    code
}

#[cfg(test)]
mod tests {
    use ferrax_ir::DType;

    use super::*;

    #[test]
    fn a_huge_result_is_streamed_only_when_aligned() {
        use ferrax_compiler::kernel::Address;
        let extent = LEAST_STREAMED_BYTES / 4 + 13;
        let mut kernel = Kernel { arguments: vec![DType::I32], ..Kernel::default() };
        let (start, end) =
            (kernel.push(Inst::RangeStart, DType::I32), kernel.push(Inst::RangeEnd, DType::I32));
        let index = kernel.push(Inst::Loop { start, end, vector: true }, DType::I32);
        kernel.push(
            Inst::Store(
                Address { buffer: BufferId(0), offset: 0, terms: vec![(index, 1)].into() },
                index,
            ),
            DType::Bool,
        );
        kernel.push(Inst::End, DType::Bool);
        let (code, grid) = (
            KernelCode::new(&kernel, KernelEngine::Best),
            Grid { extent, work: 1, parallel: true },
        );
        let buffer = pool::allocate(4 * extent + 4).unwrap();
        for shift in [0, 4] {
            let pointers = [buffer.address().wrapping_add(shift)];
            assert_eq!(
                !std::ptr::eq(code.variant(&pointers, grid), &code),
                shift == 0 && code.is_emitted()
            );
            // SAFETY: the buffer has room for the extent at either shift.
            let written = unsafe {
                code.launch(&pointers, grid, &crate::testing::watch()).unwrap();
                std::slice::from_raw_parts(pointers[0].cast::<i32>(), extent)
            };
            assert!(written.iter().copied().eq(0..extent as i32));
        }
    }

    #[test]
    fn the_cache_keeps_what_is_used_and_forgets_the_rest() {
        let numbered =
            |number: usize| Kernel { scratch: vec![(DType::U8, number)], ..Kernel::default() };
        let compiled = |number| compile(&numbered(number), KernelEngine::Interpreter);
        let (used, unused) = (compiled(0), compiled(1));
        for number in 2..2 + CACHE_WEIGHT / ENTRY_WEIGHT {
            compiled(number);
            assert!(Arc::ptr_eq(&compiled(0), &used));
        }
        assert_eq!(Arc::strong_count(&unused), 1);
        assert!(!Arc::ptr_eq(&compile(&numbered(0), KernelEngine::Best), &used));
    }
}
