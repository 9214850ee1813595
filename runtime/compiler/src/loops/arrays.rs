//! The memory of an inlined loop. It counts references as the walker does at run time, and so reuses
//! and updates in place what the walker would.

use ferrax_ir::DType;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::plan::{SlotId, Storage};

/// Only arrays up to this length are kept in registers, of which a processor has about so many.
pub const MOST_REGISTERS: usize = 16;

/// An index into [`NestArrays::all`].
pub type ArrayId = usize;

pub struct NestArray {
    pub dtype: DType,
    pub length: usize,
    /// The argument that holds it. If there is none, it is scratch memory.
    pub slot: Option<SlotId>,
    /// Nothing writes it while the kernel runs.
    pub is_constant: bool,
    holders: u32,
    /// It is the carry of an open loop, and is kept for that loop's next value.
    pub is_reserved: bool,
}

/// A place in an array, counted in scalars.
#[derive(Clone, PartialEq, Eq)]
pub struct View {
    pub array: ArrayId,
    pub offset: i64,
    /// How far it moves in an iteration of the open scan at each depth.
    pub slides: SmallVec<[(usize, i64); 1]>,
}

impl View {
    pub fn whole(array: ArrayId) -> Self {
        Self { array, offset: 0, slides: SmallVec::new() }
    }
}

#[derive(Default)]
pub struct NestArrays {
    pub all: Vec<NestArray>,
    /// The scratch arrays of each type and length that may be used again.
    reusable: FxHashMap<(DType, usize), Vec<ArrayId>>,
    pub scratch_bytes: usize,
}

impl std::ops::Index<ArrayId> for NestArrays {
    type Output = NestArray;

    fn index(&self, array: ArrayId) -> &NestArray {
        &self.all[array]
    }
}

impl NestArrays {
    fn add(&mut self, storage: &Storage, slot: Option<SlotId>, is_constant: bool) -> ArrayId {
        let Storage { dtype, length, .. } = *storage;
        self.all.push(NestArray {
            dtype,
            length,
            slot,
            is_constant,
            holders: 1,
            is_reserved: false,
        });
        self.all.len() - 1
    }

    /// Like each array that is handed out, it starts with one holder.
    pub fn argument(&mut self, storage: &Storage, slot: SlotId, is_constant: bool) -> ArrayId {
        self.add(storage, Some(slot), is_constant)
    }

    /// Short arrays are always new, so that one use by a computed index does not keep others in memory.
    pub fn allocate(&mut self, storage: &Storage) -> ArrayId {
        let key = (storage.dtype, storage.length);
        let is_idle = |&&array: &&ArrayId| self.is_free(array) && !self[array].is_reserved;
        if let Some(&array) = self.reusable.get(&key).and_then(|all| all.iter().find(is_idle)) {
            self.hold(array);
            return array;
        }
        let array = self.add(storage, None, false);
        if storage.length > MOST_REGISTERS {
            self.scratch_bytes = self.scratch_bytes.saturating_add(storage.bytes());
            self.reusable.entry(key).or_default().push(array);
        }
        array
    }

    pub fn hold(&mut self, array: ArrayId) {
        self.all[array].holders += 1;
    }

    pub fn release(&mut self, array: ArrayId) {
        self.all[array].holders -= 1;
    }

    pub fn is_free(&self, array: ArrayId) -> bool {
        self[array].holders == 0
    }

    /// Whether `view` is all of an array that could be a slot's `storage`.
    pub fn fits(&self, view: &View, storage: &Storage) -> bool {
        let array = &self[view.array];
        *view == View::whole(view.array)
            && (array.dtype, array.length) == (storage.dtype, storage.length)
    }

    /// Whether the holder of `view` is the only one, and may overwrite it with a slot's `storage`.
    pub fn is_exclusive(&self, view: &View, storage: &Storage) -> bool {
        self[view.array].holders == 1 && self.fits(view, storage)
    }

    pub fn storage(&self, array: ArrayId) -> Storage {
        let NestArray { dtype, length, .. } = self[array];
        Storage { dtype, length, home: crate::plan::Home::Heap }
    }
}
