//! Exact cache keys, and the SHA-256 of a Program.

use std::hash::{Hash, Hasher};

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::{Param, Program};

/// Everything that a `Hash` impl writes, kept whole. Unlike a hash, it cannot collide.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct KeyBytes(SmallVec<[u8; 256]>);

impl KeyBytes {
    pub fn of(value: impl Hash) -> Self {
        let mut key = Self::default();
        key.push(value);
        key
    }

    #[inline]
    pub fn push(&mut self, value: impl Hash) {
        value.hash(self);
    }

    /// Seven bits a byte: keys are mostly small numbers, and short keys compare quickly.
    #[inline]
    fn write_number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }
}

impl Hasher for KeyBytes {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    fn write_u8(&mut self, byte: u8) {
        self.0.push(byte);
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.write_number(number);
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.write_number(number as u64);
    }

    fn finish(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, &self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Program {
    /// Equal for normalized Programs that compute the same thing in the same way. Source sites
    /// play no part.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut key = KeyBytes::default();
        push_program(&mut key, self);
        Fingerprint(Sha256::digest(&key.0).into())
    }
}

fn push_program(key: &mut KeyBytes, program: &Program) {
    key.push((&program.types, &program.inputs, &program.outputs, program.equations.len()));
    for equation in &program.equations {
        key.push((equation.op.name(), &equation.inputs, &equation.outputs));
        equation.op.params().iter().for_each(|(_, param)| push_param(key, param));
    }
}

fn push_param(key: &mut KeyBytes, param: &Param) {
    key.push(std::mem::discriminant(param));
    match param {
        Param::Program(program) => program.0.with_room(|| push_program(key, &program.0)),
        Param::List(items) => {
            key.push(items.len());
            items.iter().for_each(|item| push_param(key, item));
        }
        other => key.push(other),
    }
}
