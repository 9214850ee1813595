//! What the unit tests share.

use ferrax_compiler::kernel::{Address, BufferId, Grid, Inst, Kernel};
use ferrax_ir::backend::Session;
use ferrax_ir::scalar::Reg;
use ferrax_ir::{DType, Result, Value};

use crate::code::{KernelCode, KernelEngine};
use crate::watch::RunWatch;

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

pub fn watch() -> RunWatch<'static> {
    RunWatch::new(&Polls(|| Ok(())))
}

/// SplitMix64.
pub struct KernelRandom(pub u64);

impl KernelRandom {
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

/// Scalars of one type, given and read as bits.
#[derive(Clone, PartialEq)]
pub struct TestScalars {
    pub dtype: DType,
    length: usize,
    pub words: Vec<u64>,
}

impl TestScalars {
    pub fn new(dtype: DType, values: &[u64]) -> Self {
        let (bits, mask) = (8 * dtype.bytes(), u64::MAX >> (64 - 8 * dtype.bytes()));
        let pack = |values: &[u64]| {
            values.iter().rfold(0u64, |word, value| word.unbounded_shl(bits as u32) | value & mask)
        };
        Self { dtype, length: values.len(), words: values.chunks(64 / bits).map(pack).collect() }
    }

    pub fn values(&self) -> Vec<u64> {
        let bits = 8 * self.dtype.bytes();
        (0..self.length)
            .map(|i| self.words[i * bits / 64] >> (i * bits % 64) & u64::MAX >> (64 - bits))
            .collect()
    }

    /// With one pattern for every NaN.
    pub fn canonical(&self) -> Vec<u64> {
        let is_nan = |bits: u64| match self.dtype {
            DType::F16 => half::f16::from_bits(bits as u16).is_nan(),
            DType::BF16 => half::bf16::from_bits(bits as u16).is_nan(),
            DType::F32 => f32::from_bits(bits as u32).is_nan(),
            DType::F64 => f64::from_bits(bits).is_nan(),
            _ => false,
        };
        self.values().into_iter().map(|bits| if is_nan(bits) { u64::MAX } else { bits }).collect()
    }
}

/// Runs a kernel on arrays that are large enough for it.
pub fn launch(kernel: &Kernel, engine: KernelEngine, arrays: &mut [TestScalars], extent: usize) {
    let code = KernelCode::new(kernel, engine);
    #[cfg(target_arch = "x86_64")]
    assert_eq!(code.is_emitted(), engine == KernelEngine::Best && is_x86_feature_detected!("avx2"));
    let pointers: Vec<_> = arrays.iter_mut().map(|array| array.words.as_mut_ptr().cast()).collect();
    // SAFETY: the tests' kernels stay inside their arrays.
    unsafe {
        code.launch(&pointers, Grid { extent, work: 100, parallel: true }, &watch()).unwrap()
    };
}

/// Applies one instruction, given its operands' registers, to each position of the operands.
pub fn map(
    engine: KernelEngine,
    vector: bool,
    operands: &[TestScalars],
    result: DType,
    inst: impl Fn(&[Reg]) -> Inst,
) -> TestScalars {
    let length = operands[0].length;
    let mut arrays = [operands, &[TestScalars::new(result, &vec![0; length])]].concat();
    let mut kernel =
        Kernel { arguments: arrays.iter().map(|array| array.dtype).collect(), ..Kernel::default() };
    let (start, end) =
        (kernel.push(Inst::RangeStart, DType::I32), kernel.push(Inst::RangeEnd, DType::I32));
    let index = kernel.push(Inst::Loop { start, end, vector }, DType::I32);
    let at = |buffer: usize| Address {
        buffer: BufferId(buffer as u32),
        offset: 0,
        terms: [(index, 1)].into_iter().collect(),
    };
    let loaded: Vec<_> =
        operands.iter().enumerate().map(|(i, x)| kernel.push(Inst::Load(at(i)), x.dtype)).collect();
    let value = kernel.push(inst(&loaded), result);
    kernel.push(Inst::Store(at(operands.len()), value), DType::Bool);
    kernel.push(Inst::End, DType::Bool);
    launch(&kernel, engine, &mut arrays, length);
    arrays.pop().unwrap()
}

pub const SCALAR_TYPES: [DType; 13] = {
    use DType::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, BF16, F16, F32, F64]
};

/// The bits of a scalar, often one at the edge of something.
pub fn awkward(random: &mut KernelRandom, dtype: DType) -> u64 {
    let width = 8 * dtype.bytes();
    let power =
        2f64.powi(random.pick(&[
            -1074, -1022, -149, -126, -24, -14, -1, 0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64,
        ]));
    let edge = random.pick(&[
        0.0,
        f64::INFINITY,
        f64::NAN,
        power,
        power - 1.0,
        power + 0.5,
        65520.0,
        88.5,
        709.5,
    ]);
    let float = random.pick(&[1.0, -1.0])
        * if random.below(2) == 0 { edge } else { random.below(4000) as f64 / 512.0 };
    let bits = match (dtype, random.below(4)) {
        (DType::Bool, _) => random.bits() & 1,
        (_, 0) | (DType::F16 | DType::BF16, _) => random.bits(),
        (DType::F32, _) => (float as f32).to_bits().into(),
        (DType::F64, _) => float.to_bits(),
        (_, 1) => (1u64 << random.pick(&[width - 1, width / 2, 3])).wrapping_sub(random.bits() & 1),
        (_, 2) => random.below(70) as u64,
        _ => (random.below(5) as u64).wrapping_sub(2),
    };
    bits & u64::MAX >> (64 - width)
}
