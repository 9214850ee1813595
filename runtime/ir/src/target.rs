//! What lowering knows of the device that a Program is compiled for.

use crate::{Op, Type};

pub struct Target {
    /// How large a temporary a decomposition should work through at a time. On a CPU it stays in
    /// the last cache; on a GPU it is enough to keep every core busy.
    pub working_bytes: usize,
    /// Whether the backend has its own code for a named operation, on operands of these types.
    pub claims: fn(&Op, &[&Type]) -> bool,
}

impl Target {
    pub const CPU: Self = Self { working_bytes: 4 << 20, claims: |_, _| false };
    pub const GPU: Self = Self { working_bytes: 256 << 20, claims: |_, _| false };
}
