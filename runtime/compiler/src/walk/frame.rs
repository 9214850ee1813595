//! The memory of one running block.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ferrax_ir::backend::Input;
use ferrax_ir::{Buffer, Result, UninitBuffer, Value};
use smallvec::SmallVec;

use super::Runner;
use crate::commit::Holding;
use crate::plan::{Home, PlacedArray, PlanBlock, SlotId, Storage};

/// An array's address, and what keeps it valid unless something further out does.
#[derive(Clone)]
pub struct ArrayHandle {
    pub address: *mut u8,
    owner: Option<Arc<Buffer>>,
    /// The caller of the run has one more reference to the buffer, but has given it up.
    donated: bool,
    /// The same, once the run commits.
    entrusted: bool,
}

impl ArrayHandle {
    const NOTHING: Self =
        Self { address: std::ptr::null_mut(), owner: None, donated: false, entrusted: false };

    #[inline]
    pub(super) fn whole(buffer: Buffer) -> Self {
        Self { address: buffer.address(), owner: Some(Arc::new(buffer)), ..Self::NOTHING }
    }

    #[inline]
    pub(super) fn of(value: &Value) -> Self {
        Self {
            address: value.address(),
            owner: Some(value.buffer().clone()),
            donated: false,
            entrusted: false,
        }
    }

    /// The address stays, for a launch that still reads what another slot has taken over.
    #[inline]
    pub(super) fn release(&mut self) {
        self.owner = None;
    }

    #[inline]
    pub(super) fn take(&mut self) -> Self {
        Self { owner: self.owner.take(), ..*self }
    }

    /// Whether a commit is all that stands in the way of overwriting it.
    pub(super) fn awaits_commit(&self) -> bool {
        self.entrusted && self.has_references(2)
    }

    #[inline]
    fn is_exclusive(&self) -> bool {
        self.has_references(1 + usize::from(self.donated))
    }

    #[inline]
    fn has_references(&self, references: usize) -> bool {
        let is_alone = self
            .owner
            .as_ref()
            .is_some_and(|owner| Arc::strong_count(owner) == references && !owner.is_foreign());
        // Orders our writes after the reads of a thread that has just dropped its reference.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        is_alone
    }

    #[inline(always)]
    pub(super) fn into_value(self, place: &PlacedArray) -> Result<Value> {
        let owner =
            self.owner.expect("the plan keeps a reference to every buffer that it hands on");
        match self.address.addr().wrapping_sub(owner.address().addr()) {
            0 if place.dense => Ok(Value::dense(place.ty.clone(), owner)),
            offset => Value::strided(place.ty.clone(), owner, offset, &place.strides),
        }
    }
}

/// What each slot of a block holds. A loop uses one for all its iterations.
pub struct BlockFrame<'a> {
    block: &'a PlanBlock,
    slots: SmallVec<[ArrayHandle; 8]>,
    arena: Option<UninitBuffer>,
}

impl Index<SlotId> for BlockFrame<'_> {
    type Output = ArrayHandle;

    #[inline]
    fn index(&self, slot: SlotId) -> &ArrayHandle {
        &self.slots[slot]
    }
}

impl IndexMut<SlotId> for BlockFrame<'_> {
    #[inline]
    fn index_mut(&mut self, slot: SlotId) -> &mut ArrayHandle {
        &mut self.slots[slot]
    }
}

impl<'a> BlockFrame<'a> {
    /// Apart from [`prepare`](Self::prepare), so that a frame is never moved.
    #[inline]
    pub(super) fn new(block: &'a PlanBlock) -> Self {
        Self { block, slots: SmallVec::new(), arena: None }
    }

    #[inline]
    pub(super) fn prepare<R: Runner>(&mut self, runner: &R) -> Result<()> {
        let mut base = std::ptr::null_mut::<u8>();
        if self.block.arena > 0 {
            let arena = runner.allocate(self.block.arena + R::ARENA_ALIGNMENT - 1)?;
            base = arena.address().map_addr(|address| address.next_multiple_of(R::ARENA_ALIGNMENT));
            self.arena = Some(arena);
        }
        self.slots.extend(self.block.slots.iter().map(|storage| match storage.home {
            Home::Arena(offset) => {
                ArrayHandle { address: base.wrapping_add(offset), ..ArrayHandle::NOTHING }
            }
            _ => ArrayHandle::NOTHING,
        }));
        Ok(())
    }

    #[inline]
    fn is_shared(&self, slot: SlotId) -> bool {
        self.storage(slot).home == Home::Given { shared: true }
    }

    #[inline]
    pub(super) fn receive(&mut self, slot: SlotId, input: &Input<'_>) {
        match input {
            Input::Donated(value) => {
                self[slot] = ArrayHandle { donated: true, ..ArrayHandle::of(value) }
            }
            Input::Entrusted(_) => {
                self[slot] = ArrayHandle { entrusted: true, ..ArrayHandle::of(input.value()) }
            }
            Input::Borrowed(value) if self.is_shared(slot) => self[slot] = ArrayHandle::of(value),
            Input::Borrowed(value) => self[slot].address = value.address(),
        }
    }

    /// Lets the steps that follow overwrite entrusted inputs.
    pub(super) fn commit(&mut self) {
        self.slots.iter_mut().for_each(|held| held.donated |= held.entrusted);
    }

    /// What each slot would have after a commit.
    pub(super) fn holdings(&self) -> Vec<Holding> {
        let holding = |(slot, held): (SlotId, &ArrayHandle)| Holding {
            is_exclusive: held.is_exclusive() || held.awaits_commit(),
            frees: if held.has_references(1) { self.bytes(slot) } else { 0 },
        };
        self.slots.iter().enumerate().map(holding).collect()
    }

    /// Fills a slot that the block only borrows. `held` must outlive the block's run.
    #[inline]
    pub(super) fn lend(&mut self, slot: SlotId, held: &ArrayHandle) {
        self[slot] = if self.is_shared(slot) {
            held.clone()
        } else {
            ArrayHandle { address: held.address, ..ArrayHandle::NOTHING }
        };
    }

    /// Moves the buffer of `from` to `slot`, if nothing else can see it being overwritten.
    #[inline]
    pub(super) fn take_over(&mut self, slot: SlotId, from: SlotId) -> bool {
        let is_exclusive = self[from].is_exclusive();
        if is_exclusive {
            self[slot] = self[from].take();
        }
        is_exclusive
    }

    #[inline]
    pub(super) fn storage(&self, slot: SlotId) -> &Storage {
        &self.block.slots[slot]
    }

    #[inline]
    pub fn address(&self, slot: SlotId) -> *mut u8 {
        self[slot].address
    }

    /// The address of the element whose indices are all zero.
    #[inline]
    pub fn start_of(&self, place: &PlacedArray) -> *mut u8 {
        self[place.slot].address.wrapping_offset(place.offset)
    }

    /// The array at `place`, with a reference to its buffer.
    #[inline]
    pub(super) fn hand_over(&mut self, place: &PlacedArray) -> ArrayHandle {
        let address = self.start_of(place);
        ArrayHandle {
            address,
            ..if place.last { self[place.slot].take() } else { self[place.slot].clone() }
        }
    }

    #[inline]
    pub(super) fn bytes(&self, slot: SlotId) -> usize {
        self.storage(slot).bytes()
    }
}
