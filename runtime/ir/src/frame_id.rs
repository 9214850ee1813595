//! Telling one transformation at work from another, without keeping either alive.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use crate::context::{Role, Trace};
use crate::{Cx, Symbol};

/// The default stands for no transformation. A weak handle keeps its address from being used again.
#[derive(Clone, Default)]
pub struct FrameId(Weak<Trace>);

impl Cx {
    /// The innermost transformation. Frames that only fold or swap operands are none.
    pub fn frame_id(&self) -> FrameId {
        let top = self.traces().find(|trace| !matches!(trace.role, Role::Fold | Role::StandIn(_)));
        FrameId(top.map(Arc::downgrade).unwrap_or_default())
    }
}

impl Symbol {
    pub fn frame_id(&self) -> FrameId {
        FrameId(Arc::downgrade(self.trace()))
    }
}

impl PartialEq for FrameId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for FrameId {}

impl Hash for FrameId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

impl fmt::Display for FrameId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.upgrade().map(|trace| trace.label.clone()) {
            Some(label) => write!(f, "{} of `{}`", label.transformation, label.function()),
            None if *self == Self::default() => f.write_str("eager"),
            None => f.write_str("finished"),
        }
    }
}
