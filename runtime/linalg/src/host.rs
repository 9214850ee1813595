//! What these routines need from the runtime that calls them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferrax_ir::{Buffer, Result, Type, Value};

pub trait Host: Sync {
    /// The same elements in row-major order, in the host's memory.
    fn dense(&self, value: Value) -> Result<Value>;

    /// Uninitialised host memory.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// Called about every 20 ms of long work. An error stops the work.
    fn poll(&self) -> Result<()>;
}

/// Polls the host while work goes on.
pub struct Watch {
    host: &'static dyn Host,
    work: Cell<usize>,
    polled: Cell<Option<Instant>>,
}

impl Watch {
    const WORK_BETWEEN_LOOKS: usize = 1 << 20;
    const PERIOD: Duration = Duration::from_millis(20);

    /// Notes about this many scalar operations.
    #[inline]
    pub fn spend(&self, work: usize) -> Result<()> {
        self.work.set(self.work.get().saturating_add(work));
        if self.work.get() < Self::WORK_BETWEEN_LOOKS { Ok(()) } else { self.look() }
    }

    #[cold]
    fn look(&self) -> Result<()> {
        self.work.set(0);
        let now = Instant::now();
        match self.polled.get() {
            Some(then) if now - then < Self::PERIOD => Ok(()),
            then => {
                self.polled.set(Some(now));
                then.map_or(Ok(()), |_| self.host.poll())
            }
        }
    }
}

pub type Routine<'a> = dyn FnMut(&[&[u8]], &mut [&mut [u8]], &Watch) -> Result<()> + 'a;

/// Calls `routine` for each position along the first `batch_rank` axes, with the bytes of the
/// operands there and zeroed bytes for the results.
pub fn for_each_example(
    host: &'static dyn Host,
    operands: Vec<Value>,
    results: &[Type],
    batch_rank: usize,
    routine: &mut Routine<'_>,
) -> Result<Vec<Value>> {
    let allocate = |ty: &Type| Ok(Value::dense(ty.clone(), host.allocate(ty.bytes())?));
    let values = results.iter().map(allocate).collect::<Result<Vec<_>>>()?;
    if results.iter().all(|ty| ty.bytes() == 0) {
        return Ok(values);
    }
    let count: usize = results[0].shape.sizes()[..batch_rank].iter().product();
    let operands = operands.into_iter().map(|x| host.dense(x)).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = operands.iter().map(|x| x.as_bytes().expect("a dense array")).collect();
    let sizes: Vec<_> = results.iter().map(|ty| ty.bytes() / count).collect();
    let watch = Watch { host, work: Cell::new(0), polled: Cell::new(None) };
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for example in 0..count {
        inputs.clear();
        inputs.extend(sources.iter().map(|all| {
            let size = all.len() / count;
            &all[example * size..][..size]
        }));
        outputs.clear();
        outputs.extend(values.iter().zip(&sizes).map(|(value, &size)| {
            // SAFETY: the buffer is new and holds `count` pieces of this size. Each is lent once,
            // after it is initialised.
            unsafe {
                let start = value.address().add(example * size);
                start.write_bytes(0, size);
                std::slice::from_raw_parts_mut(start, size)
            }
        }));
        routine(&inputs, &mut outputs, &watch)?;
        watch.spend(256 + sizes[0])?;
    }
    Ok(values)
}
