//! Refs under a static Program's guard, which reads and writes them at each of its runs, not now.

use std::cell::RefCell;
use std::rc::Rc;

use super::Ref;
use crate::{Array, Result};

/// Keeps contents of its own for the refs that were made outside every transformation.
pub trait Shadow {
    fn read(&self, ref_: &Ref) -> Result<Array>;

    /// Returns whether it took the write. If not, the ref itself does.
    fn write(&self, ref_: &Ref, contents: &Array) -> Result<bool>;
}

thread_local! {
    static SHADOW: RefCell<Option<Rc<dyn Shadow>>> = const { RefCell::new(None) };
}

/// For this thread.
pub fn set_shadow(shadow: Option<Rc<dyn Shadow>>) {
    drop(SHADOW.replace(shadow));
}

/// A ref that was made from a static Program's symbols is already part of that Program.
pub(super) fn over(ref_: &Ref) -> Option<Rc<dyn Shadow>> {
    SHADOW.with_borrow(Clone::clone).filter(|_| ref_.is_lasting() && ref_.holds_value())
}
