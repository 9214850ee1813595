//! The memory of one running block.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ferrax_compiler::commit::Holding;
use ferrax_compiler::plan::{Block, Home, Place, Slot};
use ferrax_ir::backend::Input;
use ferrax_ir::{Buffer, Result, Value};
use smallvec::SmallVec;

use crate::pool;

const CACHE_LINE: usize = 64;

/// An array's address, and what keeps it valid unless something further out does.
#[derive(Clone)]
pub struct Held {
    pub address: *mut u8,
    owner: Option<Arc<Buffer>>,
    /// The caller of the run has one more reference to the buffer, but has given it up.
    donated: bool,
    /// The same, once the run commits.
    entrusted: bool,
}

impl Held {
    const NOTHING: Self =
        Self { address: std::ptr::null_mut(), owner: None, donated: false, entrusted: false };

    #[inline]
    pub fn allocate(bytes: usize) -> Result<Self> {
        let buffer = pool::allocate(bytes)?;
        Ok(Self {
            address: buffer.address(),
            owner: Some(Arc::new(buffer)),
            donated: false,
            entrusted: false,
        })
    }

    pub fn of(value: &Value) -> Self {
        Self {
            address: value.address(),
            owner: Some(value.buffer().clone()),
            donated: false,
            entrusted: false,
        }
    }

    /// The address stays, for a launch that still reads what another slot has taken over.
    pub fn release(&mut self) {
        self.owner = None;
    }

    pub fn take(&mut self) -> Self {
        Self { owner: self.owner.take(), ..*self }
    }

    /// Whether a commit is all that stands in the way of overwriting it.
    pub fn awaits_commit(&self) -> bool {
        self.entrusted && self.has_references(2)
    }

    fn is_exclusive(&self) -> bool {
        self.has_references(1 + usize::from(self.donated))
    }

    fn has_references(&self, references: usize) -> bool {
        let is_alone = self
            .owner
            .as_ref()
            .is_some_and(|owner| Arc::strong_count(owner) == references && !owner.is_foreign());
        // Orders our writes after the reads of a thread that has just dropped its reference.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        is_alone
    }

    #[inline]
    pub fn into_value(self, place: &Place) -> Result<Value> {
        let owner =
            self.owner.expect("the plan keeps a reference to every buffer that it hands on");
        match self.address.addr().wrapping_sub(owner.address().addr()) {
            0 if place.dense => Ok(Value::dense(place.ty.clone(), owner)),
            offset => Value::strided(place.ty.clone(), owner, offset, &place.strides),
        }
    }
}

pub struct Frame<'a> {
    block: &'a Block,
    slots: SmallVec<[Held; 8]>,
    arena: Option<Buffer>,
}

impl Index<Slot> for Frame<'_> {
    type Output = Held;

    fn index(&self, slot: Slot) -> &Held {
        &self.slots[slot]
    }
}

impl IndexMut<Slot> for Frame<'_> {
    fn index_mut(&mut self, slot: Slot) -> &mut Held {
        &mut self.slots[slot]
    }
}

impl<'a> Frame<'a> {
    /// Apart from [`prepare`](Self::prepare), so that a frame is never moved.
    #[inline]
    pub fn new(block: &'a Block) -> Self {
        Self { block, slots: SmallVec::new(), arena: None }
    }

    #[inline]
    pub fn prepare(&mut self) -> Result<()> {
        let mut base = std::ptr::null_mut::<u8>();
        if self.block.arena > 0 {
            let arena = self.arena.insert(pool::allocate(self.block.arena + CACHE_LINE)?);
            base = arena.address().map_addr(|address| address.next_multiple_of(CACHE_LINE));
        }
        self.slots.extend(self.block.slots.iter().map(|storage| match storage.home {
            Home::Arena(offset) => Held { address: base.wrapping_add(offset), ..Held::NOTHING },
            _ => Held::NOTHING,
        }));
        Ok(())
    }

    fn is_shared(&self, slot: Slot) -> bool {
        self.block.slots[slot].home == Home::Given { shared: true }
    }

    #[inline]
    pub fn receive(&mut self, slot: Slot, input: &Input<'_>) {
        match input {
            Input::Donated(value) => self[slot] = Held { donated: true, ..Held::of(value) },
            Input::Entrusted(value, _) => self[slot] = Held { entrusted: true, ..Held::of(value) },
            Input::Borrowed(value) if self.is_shared(slot) => self[slot] = Held::of(value),
            Input::Borrowed(value) => self[slot].address = value.address(),
        }
    }

    /// Lets the steps that follow overwrite entrusted inputs.
    pub fn commit(&mut self) {
        self.slots.iter_mut().for_each(|held| held.donated |= held.entrusted);
    }

    /// What each slot would have after a commit.
    pub fn holdings(&self) -> Vec<Holding> {
        let holding = |(slot, held): (Slot, &Held)| Holding {
            is_exclusive: held.is_exclusive() || held.awaits_commit(),
            frees: if held.has_references(1) { self.bytes(slot) } else { 0 },
        };
        self.slots.iter().enumerate().map(holding).collect()
    }

    /// Fills a slot that the block only borrows. `held` must outlive the block's run.
    pub fn lend(&mut self, slot: Slot, held: &Held) {
        self[slot] = if self.is_shared(slot) {
            held.clone()
        } else {
            Held { address: held.address, ..Held::NOTHING }
        };
    }

    /// Moves the buffer of `from` to `slot`, if nothing else can see it being overwritten.
    pub fn take_over(&mut self, slot: Slot, from: Slot) -> bool {
        let is_exclusive = self[from].is_exclusive();
        if is_exclusive {
            self[slot] = self[from].take();
        }
        is_exclusive
    }

    pub fn allocate_unless_in_arena(&mut self, slot: Slot) -> Result<()> {
        if self.block.slots[slot].home == Home::Heap {
            self[slot] = Held::allocate(self.block.slots[slot].bytes())?;
        }
        Ok(())
    }

    pub fn address(&self, place: &Place) -> *mut u8 {
        self[place.slot].address.wrapping_offset(place.offset)
    }

    /// The array at `place`, with a reference to its buffer.
    #[inline]
    pub fn hand_over(&mut self, place: &Place) -> Held {
        let address = self.address(place);
        Held {
            address,
            ..if place.last { self[place.slot].take() } else { self[place.slot].clone() }
        }
    }

    pub fn bytes(&self, slot: Slot) -> usize {
        self.block.slots[slot].bytes()
    }
}
