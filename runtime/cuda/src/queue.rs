//! Work on its way to a GPU. Commands gather until they are flushed, so that a run of them can be
//! replayed as a graph, and each flush lies between two events that time it.
//!
//! Whatever else is put on the stream flushes first, so the GPU sees everything in the order in
//! which it was asked for. That is what lets memory be reused as soon as it is dropped.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};
use ferrax_ir::{Error, Result};

use crate::Gpu;
use crate::blas::{Blas, Gemm};
use crate::driver::{DriverHandle, check, driver, written};
use crate::graphs::Graphs;
use crate::memory::Spare;
use crate::modules::LoadedKernel;

/// Commands are flushed once there are so many, or once they hold so much work.
const MOST_PENDING: usize = 256;
const MOST_PENDING_WORK: u64 = 1 << 33;
/// The host gets no further ahead than this, since what is queued cannot be stopped.
const MOST_FLIGHTS: usize = 32;
const MOST_FLYING_WORK: u64 = 1 << 36;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A wait spins for this long before it sleeps.
const SPIN: Duration = Duration::from_micros(500);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Command {
    /// Every parameter of a kernel is one 64-bit word.
    Launch {
        function: Arc<LoadedKernel>,
        blocks: u32,
        threads: u32,
        words: Vec<u64>,
    },
    Multiply(Gemm, [u64; 3]),
}

impl Command {
    /// # Safety
    /// Its addresses must be valid when the stream gets there.
    pub unsafe fn issue(&self, blas: &mut Option<Blas>, stream: CUstream) -> Result<()> {
        match self {
            &Self::Launch { ref function, blocks, threads, ref words } => {
                let mut parameters: Vec<*mut c_void> =
                    words.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect();
                let (entry, parameters) = (function.entry.0, parameters.as_mut_ptr());
                // SAFETY: the driver copies the parameters, of which there is one for each word.
                unsafe {
                    driver!(cuLaunchKernel(
                        entry,
                        blocks,
                        1,
                        1,
                        threads,
                        1,
                        1,
                        0,
                        stream,
                        parameters,
                        null_mut()
                    ))
                }
            }
            Self::Multiply(gemm, addresses) => {
                let blas = blas.as_mut().expect("cuBLAS is started when a product is compiled");
                // SAFETY: the caller vouches for the addresses.
                unsafe { blas.multiply(gemm, *addresses, stream) }
            }
        }
    }
}

/// Commands that the driver has been given, and that are not known to have finished.
struct Flight {
    events: [DriverHandle<CUevent>; 2],
    work: u64,
    /// Keeps their modules loaded.
    _commands: Arc<[Command]>,
}

/// Its GPU's context must be current in every call.
pub struct Queue {
    stream: DriverHandle<CUstream>,
    pending: Vec<Command>,
    pending_work: u64,
    flights: VecDeque<Flight>,
    landed: u64,
    busy: Duration,
    idle_events: Vec<[DriverHandle<CUevent>; 2]>,
    pub graphs: Graphs,
    pub spare: Spare,
    pub blas: Option<Blas>,
    /// A failure while something was being dropped, which the next flush returns.
    pub fault: Option<Error>,
    /// How many flushes have failed. Each may have lost the commands of several threads.
    pub failures: u64,
}

impl Queue {
    pub fn new(stream: DriverHandle<CUstream>, capturing: DriverHandle<CUstream>) -> Self {
        Self {
            stream,
            pending: Vec::new(),
            pending_work: 0,
            flights: VecDeque::new(),
            landed: 0,
            busy: Duration::ZERO,
            idle_events: Vec::new(),
            graphs: Graphs::new(capturing),
            spare: Spare::default(),
            blas: None,
            fault: None,
            failures: 0,
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            let (commands, work) =
                (self.pending.drain(..).collect(), std::mem::take(&mut self.pending_work));
            self.take_off(commands, work).inspect_err(|_| self.failures += 1)?;
        }
        self.fault.take().map_or(Ok(()), Err)
    }

    fn take_off(&mut self, commands: Arc<[Command]>, work: u64) -> Result<()> {
        // SAFETY: the call writes the event.
        let new_event =
            || unsafe { written(|event| driver!(cuEventCreate(event, 0))) }.map(DriverHandle);
        let events = match self.idle_events.pop() {
            Some(events) => events,
            None => [new_event()?, new_event()?],
        };
        let stream = self.stream.0;
        // SAFETY: whoever submitted each command vouched for its addresses, in this order.
        let outcome = unsafe {
            let graph = self.graphs.find(&commands, &mut self.blas);
            driver!(cuEventRecord(events[0].0, stream))?;
            let outcome = match graph {
                Some(graph) => driver!(cuGraphLaunch(graph, stream)),
                None => {
                    commands.iter().try_for_each(|command| command.issue(&mut self.blas, stream))
                }
            };
            driver!(cuEventRecord(events[1].0, stream))?;
            outcome
        };
        self.flights.push_back(Flight { events, work, _commands: commands });
        outcome
    }

    /// Accounts for finished flights, as far as number `wanted`. Returns whether it got there.
    fn land(&mut self, wanted: u64) -> Result<bool> {
        while self.landed < wanted {
            let [start, end] = self.flights[0].events;
            // SAFETY: both events have been recorded.
            let milliseconds = unsafe {
                match sys::cuEventQuery(end.0) {
                    CUresult::CUDA_ERROR_NOT_READY => return Ok(false),
                    status => check("a kernel", status)?,
                }
                written(|time| driver!(cuEventElapsedTime(time, start.0, end.0)))?
            };
            self.busy += Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default();
            self.idle_events.push([start, end]);
            self.flights.pop_front();
            self.landed += 1;
        }
        Ok(true)
    }

    /// How many flights must have landed for the host not to be too far ahead. Two may always be
    /// left, so that the GPU never waits.
    fn overdue(&self) -> u64 {
        let mut work = 0u64;
        let allowed = self.flights.iter().rev().take(MOST_FLIGHTS).take_while(|flight| {
            work = work.saturating_add(flight.work);
            work <= MOST_FLYING_WORK
        });
        self.landed + self.flights.len().saturating_sub(allowed.count().max(2)) as u64
    }
}

/// Calls a poll function when it is due.
pub struct GpuWatch<'a> {
    poll: &'a dyn Fn() -> Result<()>,
    polled: Cell<Instant>,
}

impl<'a> GpuWatch<'a> {
    pub fn new(poll: &'a dyn Fn() -> Result<()>) -> Self {
        Self { poll, polled: Cell::new(Instant::now()) }
    }

    pub fn tick(&self) -> Result<()> {
        if self.polled.get().elapsed() < POLL_INTERVAL {
            return Ok(());
        }
        self.polled.set(Instant::now());
        (self.poll)()
    }
}

impl Gpu {
    /// # Safety
    /// The command's addresses must be those of live buffers, which it stays inside.
    pub(crate) unsafe fn submit(
        &self,
        command: Command,
        work: u64,
        watch: &GpuWatch<'_>,
    ) -> Result<()> {
        let mut queue = self.queue();
        queue.pending.push(command);
        queue.pending_work = queue.pending_work.saturating_add(work);
        let is_full =
            queue.pending.len() >= MOST_PENDING || queue.pending_work >= MOST_PENDING_WORK;
        drop(queue);
        if is_full { self.dispatch(watch) } else { Ok(()) }
    }

    /// Starts what has been submitted, and waits only if the GPU is far behind.
    pub(crate) fn dispatch(&self, watch: &GpuWatch<'_>) -> Result<()> {
        self.wait(Queue::overdue, watch)
    }

    pub(crate) fn finish(&self, watch: &GpuWatch<'_>) -> Result<()> {
        self.wait(|queue| queue.landed + queue.flights.len() as u64, watch)
    }

    /// Waits for every kernel that has been queued.
    pub fn synchronize(&self) -> Result<()> {
        self.finish(&GpuWatch::new(&self.poll))
    }

    /// Whether every kernel that has been queued has finished.
    pub fn is_idle(&self) -> Result<bool> {
        self.in_order(|_| {
            let mut queue = self.queue();
            let all = queue.landed + queue.flights.len() as u64;
            queue.land(all)
        })
    }

    /// How long the kernels that are known to have finished took on the GPU.
    pub fn busy_time(&self) -> Duration {
        self.queue().busy
    }

    fn wait(&self, until: impl Fn(&Queue) -> u64, watch: &GpuWatch<'_>) -> Result<()> {
        let (start, mut wanted) = (Instant::now(), None);
        loop {
            let has_landed = self.context.enter(|| {
                let mut queue = self.queue();
                queue.flush()?;
                let wanted = *wanted.get_or_insert_with(|| until(&queue));
                queue.land(wanted)
            })?;
            watch.tick()?;
            match start.elapsed() {
                _ if has_landed => return Ok(()),
                waited if waited < SPIN => std::thread::yield_now(),
                waited => std::thread::sleep((waited / 32).min(2 * SPIN)),
            }
        }
    }
}
