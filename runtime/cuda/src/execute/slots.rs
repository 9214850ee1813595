//! Where the arrays of one running block are on the GPU.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use ferrax_compiler::commit::Holding;
use ferrax_compiler::plan::{Block, Home, Place};
use ferrax_ir::{Buffer, Result, Value};

use crate::Gpu;

/// An address, with the buffer that it lies in unless that is the block's arena.
#[derive(Clone, Default)]
pub struct Array {
    pub address: u64,
    buffer: Option<Arc<Buffer>>,
    /// The references that the caller of the run still has, but has given up.
    forsaken: usize,
    /// The caller gives its reference up once the run commits.
    entrusted: bool,
}

impl Array {
    pub fn whole(buffer: Arc<Buffer>) -> Self {
        Self { address: buffer.address() as u64, buffer: Some(buffer), ..Self::default() }
    }

    pub fn of(value: &Value, donated: bool) -> Self {
        Self {
            address: value.address() as u64,
            buffer: Some(value.buffer().clone()),
            forsaken: donated.into(),
            entrusted: false,
        }
    }

    pub fn entrusted(value: &Value) -> Self {
        Self { entrusted: true, ..Self::of(value, false) }
    }

    /// Whether a commit is all that stands in the way of overwriting it.
    pub fn awaits_commit(&self) -> bool {
        self.entrusted && self.has_references(2)
    }

    fn has_references(&self, references: usize) -> bool {
        (self.buffer.as_ref())
            .is_some_and(|buffer| Arc::strong_count(buffer) == references && !buffer.is_foreign())
    }

    pub fn shifted(self, bytes: isize) -> Self {
        Self { address: self.address.wrapping_add_signed(bytes as i64), ..self }
    }

    /// Moves the buffer out. The address stays, for a launch that still reads it.
    pub fn take(&mut self) -> Self {
        Self { buffer: self.buffer.take(), ..*self }
    }

    /// As [`take`](Self::take), if nothing else would see the array being overwritten.
    pub fn take_if_exclusive(&mut self) -> Option<Self> {
        self.has_references(1 + self.forsaken).then(|| self.take())
    }

    pub fn into_value(self, place: &Place) -> Result<Value> {
        let buffer = self.buffer.expect("nothing in an arena is handed on");
        let offset = self.address.wrapping_sub(buffer.address() as u64) as usize;
        Value::strided(place.ty.clone(), buffer, offset, &place.strides)
    }
}

pub struct Slots<'a> {
    pub block: &'a Block,
    arrays: Vec<Array>,
    _arena: Option<Buffer>,
}

impl<'a> Slots<'a> {
    pub fn new(gpu: &Gpu, block: &'a Block) -> Result<Self> {
        let arena = (block.arena > 0).then(|| gpu.buffer(block.arena)).transpose()?;
        let base = arena.as_ref().map_or(0, |arena| arena.address() as u64);
        let arrays = block.slots.iter().map(|storage| match storage.home {
            Home::Arena(offset) => Array { address: base + offset as u64, ..Array::default() },
            Home::Given { .. } | Home::Heap => Array::default(),
        });
        Ok(Self { block, arrays: arrays.collect(), _arena: arena })
    }

    /// Lets the steps that follow overwrite entrusted inputs.
    pub fn commit(&mut self) {
        self.arrays.iter_mut().for_each(|array| array.forsaken += usize::from(array.entrusted));
    }

    /// What each slot would have after a commit.
    pub fn holdings(&self) -> Vec<Holding> {
        let each = self.arrays.iter().zip(&self.block.slots).map(|(array, storage)| Holding {
            is_exclusive: array.has_references(1 + array.forsaken) || array.awaits_commit(),
            frees: if array.has_references(1) { storage.bytes() } else { 0 },
        });
        each.collect()
    }

    pub fn hand_over(&mut self, place: &Place) -> Array {
        let array = &mut self[place.slot];
        if place.last { array.take() } else { array.clone() }.shifted(place.offset)
    }

    pub fn hand_over_all(&mut self, places: &[Place]) -> Vec<Array> {
        places.iter().map(|place| self.hand_over(place)).collect()
    }
}

impl Deref for Slots<'_> {
    type Target = [Array];

    fn deref(&self) -> &[Array] {
        &self.arrays
    }
}

impl DerefMut for Slots<'_> {
    fn deref_mut(&mut self) -> &mut [Array] {
        &mut self.arrays
    }
}
