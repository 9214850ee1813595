//! What the unit tests share.

use ferrax_ir::backend::Session;
use ferrax_ir::{Result, Value};

use crate::watch::Watch;

/// A session whose poll is a closure.
pub struct Polls<F>(pub F);

impl<F: Fn() -> Result<()>> Session for Polls<F> {
    fn poll(&self) -> Result<()> {
        self.0()
    }

    fn call(&self, _: usize, _: Vec<Value>) -> Result<Vec<Value>> {
        unreachable!("these tests have no opaque operations")
    }
}

pub fn watch() -> Watch<'static> {
    Watch::new(&Polls(|| Ok(())))
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
