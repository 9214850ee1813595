//! Runs a routine over the leading axes of its operands, a run of examples at a time.

use std::ops::Range;

use bytemuck::Pod;
use ferrax_ir::host::Host;
use ferrax_ir::{Device, Result, Type, Value};
use ndarray::ShapeBuilder;
use smallvec::SmallVec;

use crate::dense::View;
use crate::scalar::Scalar;
use crate::watch::{PIECE, WORK_PER_TASK, Watch, cuts};

/// An operand, read where it lies. Its examples are matrices: a line counts as a single row.
struct Stack {
    value: Value,
    /// The size and the stride of each axis.
    batch: SmallVec<[(usize, usize); 4]>,
    example: [(usize, usize); 2],
}

impl Stack {
    fn new(host: &dyn Host, mut value: Value, batch_rank: usize) -> Result<Self> {
        let runs_backwards = value.layout().is_some() && value.strides().iter().any(|&s| s < 0);
        if runs_backwards || value.device() != Device::Cpu {
            value = host.dense(value)?;
        }
        let (sizes, strides) = (value.ty().shape.sizes(), value.strides());
        let axis = |at: usize| (sizes[at], strides[at] as usize);
        let last = sizes.len() - 1;
        let example = [if last > batch_rank { axis(batch_rank) } else { (1, 0) }, axis(last)];
        let batch = (0..batch_rank).map(axis).filter(|axis| axis.0 != 1).collect();
        Ok(Self { value, batch, example })
    }

    /// From the start of an example, and inside the operand.
    #[inline]
    fn view<T: Pod>(&self, mut example: usize, [down, across]: [(usize, usize); 2]) -> View<'_, T> {
        let shape = (down.0, across.0);
        if down.0 == 0 || across.0 == 0 {
            return View::from_shape(shape, &[]).expect("an empty matrix");
        }
        let mut offset = 0;
        for &(size, stride) in self.batch.iter().skip(1).rev() {
            (offset, example) = (offset + example % size * stride, example / size);
        }
        offset += example * self.batch.first().map_or(0, |axis| axis.1);
        let start = self.value.address().cast::<T>().wrapping_add(offset);
        assert!(start.is_aligned() && size_of::<T>() == self.value.ty().dtype.bytes());
        // SAFETY: these are elements of the value, which is not written while it is shared.
        unsafe { View::from_shape_ptr(shape.strides((down.1, across.1)), start) }
    }
}

pub type Outputs<'a> = SmallVec<[&'a mut [u8]; 3]>;

/// The operands of consecutive examples.
pub struct Run<'a> {
    operands: &'a [Stack],
    examples: Range<usize>,
}

impl<'a> Run<'a> {
    pub fn count(&self) -> usize {
        self.examples.len()
    }

    #[inline]
    pub fn input<T: Pod>(&self, operand: usize, example: usize) -> View<'a, T> {
        assert!(example < self.count());
        let stack = &self.operands[operand];
        stack.view(self.examples.start + example, stack.example)
    }

    /// From one to `most` lines of the first operand, as rows, starting with `example`.
    pub fn lines<T: Scalar>(&self, example: usize, most: usize) -> View<'a, T> {
        assert!(example < self.count());
        let (stack, first) = (&self.operands[0], self.examples.start + example);
        let (size, stride) = stack.batch.last().copied().unwrap_or((1, 0));
        let rows = most.min(self.count() - example).min(size - first % size);
        stack.view(first, [(rows, stride), stack.example[1]])
    }

    /// One example's part of each result.
    pub fn outputs<'b>(&self, all: &'b mut [&mut [u8]], example: usize) -> Outputs<'b> {
        let part = |bytes: &'b mut &mut [u8]| {
            let size = bytes.len() / self.count();
            &mut bytes[example * size..][..size]
        };
        all.iter_mut().map(part).collect()
    }
}

/// Fills new memory with zeros, which takes long if there is much, and lends it.
///
/// # Safety
/// `start` must be aligned and valid for `count` elements, which nothing else sees during `'a`.
#[inline]
pub unsafe fn zeroed<'a, T: Pod>(
    start: *mut T,
    count: usize,
    watch: &Watch<'_>,
) -> Result<&'a mut [T]> {
    for first in (0..count).step_by(PIECE) {
        let length = PIECE.min(count - first);
        // SAFETY: the piece is part of what the caller vouches for.
        unsafe { start.add(first).write_bytes(0, length) };
        watch.spend(length * size_of::<T>())?;
    }
    // SAFETY: all zeros are a valid `T`.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, count) })
}

pub type Routine<'a> = dyn Fn(&Run<'_>, &mut [&mut [u8]], &Watch<'_>) -> Result<()> + Sync + 'a;

/// Calls `routine` for runs of positions along the first `batch_rank` axes, with zeroed bytes for
/// their results. An example costs about as much as `work` multiplications in a matrix product.
pub fn for_each_run(
    host: &dyn Host,
    operands: Vec<Value>,
    results: &[Type],
    batch_rank: usize,
    work: usize,
    routine: &Routine<'_>,
) -> Result<Vec<Value>> {
    /// Small examples are handled this many at a time.
    const GROUP: usize = 16;

    let allocate = |ty: &Type| {
        // SAFETY: the values are returned only after every example's piece has been zeroed.
        Ok(Value::dense(ty.clone(), unsafe { host.allocate(ty.bytes())?.assume_init() }))
    };
    let values = results.iter().map(allocate).collect::<Result<Vec<_>>>()?;
    if results.iter().all(|ty| ty.bytes() == 0) {
        return Ok(values);
    }
    let batch = &results[0].shape[..batch_rank];
    // Examples are found by position, with no further check.
    assert!(operands.iter().all(|operand| operand.ty().shape[..batch_rank] == *batch));
    let count: usize = results[0].shape.sizes()[..batch_rank].iter().product();
    let mut stacks = SmallVec::<[Stack; 2]>::new();
    for operand in operands {
        stacks.push(Stack::new(host, operand, batch_rank)?);
    }
    let task = |examples: Range<usize>, watch: &Watch<'_>| {
        let lend = |value: &Value| {
            let size = value.ty().bytes() / count;
            // SAFETY: the buffer is new and holds `count` pieces of this size. Each is lent once,
            // after it is initialised.
            unsafe {
                zeroed(value.address().add(examples.start * size), examples.len() * size, watch)
            }
        };
        let mut outputs = Outputs::new();
        for value in &values {
            outputs.push(lend(value)?);
        }
        let spent = work.saturating_mul(examples.len());
        routine(&Run { operands: &stacks, examples }, &mut outputs, watch)?;
        watch.spend(spent)
    };
    let watch = Watch::new(host);
    // A few large examples share out their own work.
    if count == 1 || count < 8 && work > 1024 * WORK_PER_TASK {
        (0..count).try_for_each(|example| task(example..example + 1, &watch))?;
    } else {
        let unit = if work < 2 * WORK_PER_TASK { GROUP } else { 1 };
        let most = (4 * WORK_PER_TASK / unit / work.max(1)).max(1);
        watch.share(cuts(count, unit, most), work.saturating_mul(count), task)?;
    }
    Ok(values)
}
