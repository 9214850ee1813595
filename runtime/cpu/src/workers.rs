//! Threads that share a job's tasks with its caller.
//!
//! Each thread starts on its own range of tasks, so that repeated jobs find their data in the same
//! core's cache, and then helps with the others. One job has the team at a time; any other runs on
//! its caller alone, which is also what makes nested jobs safe.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{env, hint, ptr};

use ferrax_ir::backend::Session;
use ferrax_ir::{Error, Result, Value, bail, ensure};

use crate::affinity::{ThreadHandle, current_core};
use crate::fork::{self, PerProcess};
use crate::watch::RunWatch;

/// Longer than the Python between two calls in a loop; waking costs tens of microseconds.
const SPIN: Duration = Duration::from_micros(200);
const MOST_THREADS: usize = 1024;

/// Is given its number and its thread's watch, on which it spends its work.
pub type WorkerTask<'a> = dyn Fn(usize, &RunWatch<'_>) -> Result<()> + Sync + 'a;

/// How many threads a job can have, with its caller.
pub fn count() -> usize {
    TEAM.get().as_ref().map_or(1, |team| team.members.len())
}

/// Runs tasks `0..tasks` in any order. An error or a panic in one ends the job and reaches the caller.
#[inline]
pub fn run(tasks: usize, watch: &RunWatch<'_>, task: &WorkerTask<'_>) -> Result<()> {
    if tasks == 1 {
        return task(0, watch);
    }
    team()?.run(tasks, watch, task)
}

pub fn check_setting() -> Result<()> {
    team().map(drop)
}

fn team() -> Result<&'static Team> {
    TEAM.get().as_ref().map_err(|message| Error::Value(message.clone()))
}

static TEAM: PerProcess<Result<Team, String>> = PerProcess::new(|_| {
    let setting = env::var_os("FERRAX_NUM_THREADS").unwrap_or_default();
    thread_count(&setting.to_string_lossy()).map(Team::new)
});

fn thread_count(setting: &str) -> Result<usize, String> {
    match setting.parse() {
        Ok(count @ 1..=MOST_THREADS) => Ok(count),
        // This honours the affinity mask and the cgroup's quota.
        _ if setting.is_empty() => {
            Ok(thread::available_parallelism().map_or(1, |n| n.get().min(MOST_THREADS)))
        }
        _ => Err(format!(
            "FERRAX_NUM_THREADS is {setting:?}.\n\
             Fix: set it to a number from 1 to {MOST_THREADS}, or unset it, and restart."
        )),
    }
}

/// Two cache lines, which processors fetch together.
#[derive(Default)]
#[repr(align(128))]
struct Member {
    /// The next task of this member's range.
    next: AtomicUsize,
    parked: AtomicBool,
    /// `None` if the system refused the thread; others then take its tasks.
    thread: OnceLock<Option<(Thread, ThreadHandle)>>,
    /// The [`Door::core`] that the thread was last moved away from.
    avoided: AtomicUsize,
}

/// What idle workers watch.
#[derive(Default)]
#[repr(align(128))]
struct Door {
    /// A serial number times `SERIAL`, plus how many members the job wants.
    notice: AtomicU64,
    /// `OPEN` while `job` may be entered, plus the number of workers inside.
    inside: AtomicUsize,
    job: AtomicPtr<SharedJob<'static>>,
    /// One more than the caller's core, or zero if that is unknown.
    core: AtomicUsize,
}

const SERIAL: u64 = 1 << 16;
const OPEN: usize = 1 << 20;

struct Team {
    door: Door,
    taken: AtomicBool,
    /// The first is the caller.
    members: Box<[Member]>,
}

enum JobFailure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

struct SharedJob<'a> {
    task: &'a WorkerTask<'a>,
    tasks: usize,
    members: &'a [Member],
    failed: AtomicBool,
    failure: Mutex<Option<JobFailure>>,
}

impl SharedJob<'_> {
    fn start_of(&self, member: usize) -> usize {
        member * self.tasks / self.members.len()
    }

    fn work(&self, me: usize, watch: &RunWatch<'_>) {
        self.attempt(|| {
            for owner in (me..self.members.len()).chain(0..me) {
                let (next, end) = (&self.members[owner].next, self.start_of(owner + 1));
                while next.load(Relaxed) < end && !self.failed.load(Relaxed) {
                    let index = next.fetch_add(1, Relaxed);
                    if index < end {
                        (self.task)(index, watch)?;
                    }
                }
            }
            Ok(())
        });
    }

    /// Keeps the job's first failure.
    fn attempt(&self, step: impl FnOnce() -> Result<()>) {
        let failure = match panic::catch_unwind(AssertUnwindSafe(step)) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => JobFailure::Error(error),
            Err(payload) => JobFailure::Panic(payload),
        };
        if !self.failed.swap(true, Relaxed) {
            *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(failure);
        }
    }
}

/// A worker polls only to learn that the job has failed elsewhere.
impl Session for SharedJob<'_> {
    fn poll(&self) -> Result<()> {
        ensure!(!self.failed.load(Relaxed), Runtime, "the job has been cancelled.");
        Ok(())
    }

    fn call(&self, _: usize, _: Vec<Value>) -> Result<Vec<Value>> {
        bail!(Runtime, "a callback can only run on the calling thread.")
    }
}

impl Team {
    fn new(threads: usize) -> Self {
        let members = (0..threads).map(|_| Member::default()).collect();
        Self { door: Door::default(), taken: AtomicBool::new(false), members }
    }

    fn run(&'static self, tasks: usize, watch: &RunWatch<'_>, task: &WorkerTask<'_>) -> Result<()> {
        let members = &self.members[..tasks.min(self.members.len())];
        if members.len() < 2 || self.taken.swap(true, Acquire) {
            return (0..tasks).try_for_each(|index| task(index, watch));
        }
        let job = SharedJob {
            task,
            tasks,
            members,
            failed: AtomicBool::new(false),
            failure: Mutex::new(None),
        };
        for (index, member) in members.iter().enumerate() {
            member.next.store(job.start_of(index), Relaxed);
        }
        let (door, generation) = (&self.door, fork::generation());
        door.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        door.core.store(current_core().map_or(0, |core| core + 1), Relaxed);
        door.inside.fetch_add(OPEN, Release);
        door.notice.store(
            (door.notice.load(Relaxed) / SERIAL + 1) * SERIAL + members.len() as u64,
            SeqCst,
        );
        self.wake_after(0, members.len());
        job.work(0, watch);

        // Nothing may unwind or return from here until the last worker has let go of `job`.
        door.inside.fetch_sub(OPEN, Relaxed);
        let is_empty = || door.inside.load(Acquire) == 0;
        if !spin_until(is_empty) {
            while !is_empty() {
                ensure!(
                    generation == fork::generation(),
                    Runtime,
                    "the process forked during a computation."
                );
                thread::sleep(Duration::from_micros(20));
                if !job.failed.load(Relaxed) {
                    job.attempt(|| watch.read_clock());
                }
            }
        }
        self.taken.store(false, Release);
        match job.failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
            None => Ok(()),
            Some(JobFailure::Error(error)) => Err(error),
            Some(JobFailure::Panic(payload)) => panic::resume_unwind(payload),
        }
    }

    /// Members wake each other in a tree, so that the caller pays for two at most.
    fn wake_after(&'static self, me: usize, wanted: usize) {
        for child in 2 * me + 1..wanted.min(2 * me + 3) {
            let member = &self.members[child];
            let thread = member.thread.get_or_init(|| {
                let builder = thread::Builder::new().name(format!("ferrax-{child}"));
                let spawned = builder.spawn(move || self.serve(child)).ok()?;
                // SAFETY: `serve` never returns, and catches the panics of tasks.
                Some((spawned.thread().clone(), unsafe { ThreadHandle::of(&spawned) }))
            });
            let Some((thread, handle)) = thread else { continue };
            let core = self.door.core.load(Relaxed);
            if core != 0 && member.avoided.load(Relaxed) != core {
                member.avoided.store(core, Relaxed);
                handle.avoid(core - 1);
            }
            if member.parked.load(SeqCst) && member.parked.swap(false, SeqCst) {
                thread.unpark();
            }
        }
    }

    fn serve(&'static self, me: usize) {
        let (door, parked) = (&self.door, &self.members[me].parked);
        let mut served = 0;
        loop {
            let is_wanted = || {
                let notice = door.notice.load(SeqCst);
                notice != served && me < (notice % SERIAL) as usize
            };
            while !spin_until(is_wanted) {
                parked.store(true, SeqCst);
                if !is_wanted() {
                    thread::park();
                }
                parked.store(false, SeqCst);
            }
            served = door.notice.load(SeqCst);
            self.wake_after(me, (served % SERIAL) as usize);
            if door.inside.fetch_update(Acquire, Relaxed, |n| (n >= OPEN).then_some(n + 1)).is_ok()
            {
                // SAFETY: the door was open, so the caller keeps the job alive until we leave.
                let job = unsafe { &*door.job.load(Relaxed) };
                if me < job.members.len() {
                    job.work(me, &RunWatch::new(job));
                }
                door.inside.fetch_sub(1, Release);
            }
        }
    }
}

/// Gives up after [`SPIN`].
fn spin_until(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..256 {
            if ready() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        // The thread that we wait for may be queued behind us on this core.
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::testing::{Polls, watch};

    fn team(threads: usize) -> &'static Team {
        Box::leak(Box::new(Team::new(threads)))
    }

    fn runs_each_task_once(team: &'static Team, tasks: usize) -> bool {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        let task = |index: usize, watch: &RunWatch<'_>| {
            team.run(2, watch, &|_, _| {
                runs[index].fetch_add(1, Relaxed);
                Ok(())
            })
        };
        team.run(tasks, &watch(), &task).is_ok() && runs.iter().all(|runs| runs.load(Relaxed) == 2)
    }

    #[test]
    fn concurrent_and_nested_jobs_run_every_task_once() {
        let team = team(5);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    (0..300).for_each(|tasks| assert!(runs_each_task_once(team, tasks % 40)))
                });
            }
        });
    }

    #[test]
    fn a_workers_panic_reaches_the_caller() {
        let (team, all) = (team(4), Barrier::new(4));
        let task = |index: usize, _: &RunWatch<'_>| {
            all.wait();
            assert!(index != 3, "the last task");
            Ok(())
        };
        let payload =
            panic::catch_unwind(AssertUnwindSafe(|| team.run(4, &watch(), &task))).unwrap_err();
        assert_eq!(payload.downcast_ref::<&str>(), Some(&"the last task"));
        assert!(runs_each_task_once(team, 9));
    }

    #[test]
    fn a_failed_poll_stops_endless_tasks() {
        let session = Polls(|| bail!(Value, "stop"));
        for endless in [0, 1] {
            let both = Barrier::new(2);
            let task = |index: usize, watch: &RunWatch<'_>| {
                both.wait();
                if index < endless {
                    return Ok(());
                }
                loop {
                    watch.spend(1000)?;
                }
            };
            assert_eq!(
                team(2).run(2, &RunWatch::new(&session), &task).unwrap_err().to_string(),
                "stop"
            );
        }
    }

    #[test]
    fn idle_workers_park() {
        let team = team(2);
        assert!(runs_each_task_once(team, 2));
        while !team.members[1].parked.load(SeqCst) {
            thread::sleep(SPIN);
        }
        let both = Barrier::new(2);
        let meet = |_: usize, _: &RunWatch<'_>| {
            both.wait();
            Ok(())
        };
        team.run(2, &watch(), &meet).unwrap();
    }

    #[test]
    fn a_forked_child_gets_workers_of_its_own() {
        let parents = TEAM.get().as_ref().unwrap();
        assert!(runs_each_task_once(parents, 8));
        // SAFETY: the child runs a job and exits, without returning to the test harness.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let team = TEAM.get().as_ref().unwrap();
                let works = runs_each_task_once(team, 8) && crate::pool::allocate(1 << 20).is_ok();
                libc::_exit(i32::from(!works || ptr::eq(team, parents)));
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    }

    #[test]
    fn a_bad_thread_count_is_named() {
        assert_eq!(thread_count("3"), Ok(3));
        for bad in ["0", "many", "100000"] {
            assert!(thread_count(bad).unwrap_err().contains(bad));
        }
    }
}
