//! Random kernels give the same bits from emitted code as from the interpreter.

use ferrax_compiler::kernel::{Address, BufferId, Inst, Kernel};
use ferrax_ir::DType::{self, *};
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use ferrax_ir::{Combine, Kinds};

use crate::code::KernelEngine;
use crate::testing::{KernelRandom, SCALAR_TYPES, TestScalars, awkward, launch};

/// Addresses start in the middle of arrays this long, and never get to the ends.
const LENGTH: usize = 6000;

#[derive(Clone, Copy)]
struct Visible {
    reg: Reg,
    /// The depth of loops at which it was defined.
    depth: usize,
    varies: bool,
}

struct KernelGenerator {
    random: KernelRandom,
    kernel: Kernel,
    types: Vec<DType>,
    visible: Vec<Visible>,
    indices: Vec<Reg>,
    /// The depth of the vector loop's body, while there is one.
    vector_depth: Option<usize>,
    reductions: Vec<Reg>,
    /// Whether to write long, straight loops over contiguous arrays, with sums of floats.
    is_plain: bool,
}

impl KernelGenerator {
    fn varies(&self, x: Reg) -> bool {
        self.visible.iter().any(|known| known.reg == x && known.varies)
    }

    fn push(&mut self, inst: Inst, dtype: DType) -> Reg {
        let mut varies = matches!(inst, Inst::Loop { vector: true, .. })
            || matches!(inst, Inst::Variable(_)) && self.vector_depth.is_some();
        inst.for_each_operand(|x| varies |= self.varies(x));
        let reg = self.kernel.push(inst, dtype);
        self.visible.push(Visible { reg, depth: self.indices.len(), varies });
        reg
    }

    fn index_constant(&mut self, value: usize) -> Reg {
        self.kernel.push(Inst::Const(value as u64), I32)
    }

    fn argument(&mut self, dtype: DType) -> BufferId {
        self.kernel.arguments.push(dtype);
        BufferId(self.kernel.arguments.len() as u32 - 1)
    }

    fn load(&mut self, dtype: DType) -> Reg {
        let mut address = Address {
            buffer: self.argument(dtype),
            offset: LENGTH as i64 / 2,
            terms: Default::default(),
        };
        for index in self.indices.clone() {
            let stride = self.random.pick(&[0, 1, 1, 1, 1, -1, 2, 3, 5]);
            let stride = if self.is_plain { stride.clamp(0, 1) } else { stride };
            address.terms.extend((stride != 0).then_some((index, stride)));
        }
        if self.random.below(5) == 0 && !self.is_plain {
            let dtype = self.random.pick(&[I32, I64]);
            let (any, bound) = (self.operand(dtype), self.kernel.push(Inst::Const(37), dtype));
            address.terms.push((
                self.push(Inst::Binary(BinaryOp::Rem, any, bound), dtype),
                self.random.pick(&[1, 1, -3]),
            ));
        }
        self.push(Inst::Load(address), dtype)
    }

    fn store(&mut self, x: Reg) {
        let buffer = self.argument(self.kernel.dtype(x));
        let mut terms: Vec<_> = self.indices.iter().map(|&index| (index, 1)).collect();
        if let Some(depth) = self.vector_depth.filter(|_| !self.is_plain) {
            // Lanes must not meet, whatever the loops inside them add.
            terms[depth - 1].1 =
                if depth < terms.len() { 20 } else { self.random.pick(&[1, 1, 1, -1, 2, 3]) };
        }
        // Often, as many values as the stride has room for.
        let stride = terms.last().map_or(1, |term| term.1);
        let members = if stride < 4 && self.random.below(3) > 0 { stride } else { 1 };
        let others: Vec<_> = (1..members).map(|_| self.operand(self.kernel.dtype(x))).collect();
        for (x, offset) in [x].into_iter().chain(others).zip(LENGTH as i64 / 2..) {
            self.kernel.push(
                Inst::Store(Address { buffer, offset, terms: terms.clone().into() }, x),
                Bool,
            );
        }
    }

    fn operand(&mut self, dtype: DType) -> Reg {
        let known: Vec<_> = self
            .visible
            .iter()
            .map(|known| known.reg)
            .filter(|&x| self.kernel.dtype(x) == dtype)
            .collect();
        match self.random.below(10) {
            0 => self.kernel.push(Inst::Const(awkward(&mut self.random, dtype)), dtype),
            choice if choice == 1 || known.is_empty() => self.load(dtype),
            2..6 => self.random.pick(&known),
            _ => known[known.len() - 1],
        }
    }

    fn compute(&mut self) {
        use BinaryOp::*;
        use UnaryOp::*;
        let (dtype, other) = (self.random.pick(&self.types), self.random.pick(&self.types));
        let (x, y, is_half) =
            (self.operand(dtype), self.operand(dtype), matches!(dtype, F16 | BF16));
        let (unary, binary): (&[_], &[_]) = match dtype {
            Bool => (&[Not], &[And, Or, Xor]),
            F32 | F64 => (
                &[Neg, Neg, Abs, Floor, RoundEven, Sqrt, Tanh, Sin, Lgamma],
                &[Add, Sub, Mul, Div, Min, Max],
            ),
            _ => (
                &[Neg, Not, PopCount],
                &[
                    Add,
                    Sub,
                    Mul,
                    Div,
                    Rem,
                    Min,
                    Max,
                    Xor,
                    ShiftLeft,
                    ShiftRightLogical,
                    ShiftRightArithmetic,
                ],
            ),
        };
        let (inst, dtype) = match self.random.below(9) {
            0 => (Inst::Cast(x), other),
            1 if dtype.is(Kinds::INTEGER)
                && other.is(Kinds::REAL)
                && other.bytes() == dtype.bytes() =>
            {
                (Inst::Bitcast(x), other)
            }
            choice if choice == 2 || is_half => (Inst::Select(self.operand(Bool), x, y), dtype),
            3 => (
                Inst::Compare(
                    self.random.pick(&[
                        Comparison::Eq,
                        Comparison::Ne,
                        Comparison::Lt,
                        Comparison::Le,
                    ]),
                    x,
                    y,
                ),
                Bool,
            ),
            4 => (Inst::Unary(self.random.pick(unary), x), dtype),
            5 | 6 if dtype.is(Kinds::FLOAT) => (Inst::Fma(x, y, self.operand(dtype)), dtype),
            _ => (Inst::Binary(self.random.pick(binary), x, y), dtype),
        };
        self.push(inst, dtype);
    }

    fn repeat(&mut self, size: usize) {
        let vector = self.vector_depth.is_none() && self.random.below(3) > 0;
        let length = if vector {
            self.random.pick(&[0, 1, 2, 5, 8, 11, 16, 20, 24, 32, 46, 64, 71, 128])
        } else {
            self.random.below(4)
        };
        let length = if self.is_plain && vector { 5 * length + 64 } else { length };
        let first = self.random.below(2);
        let (start, mut end) = (self.index_constant(first), self.index_constant(first + length));
        if self.random.below(2) == 0 {
            end = self.push(Inst::Binary(BinaryOp::Add, start, end), I32);
        }
        let index = self.kernel.push(Inst::Loop { start, end, vector }, I32);
        self.indices.push(index);
        let depth = self.indices.len();
        self.visible.push(Visible { reg: index, depth, varies: vector });
        self.vector_depth = self.vector_depth.or(vector.then_some(depth));
        self.block(size);
        self.kernel.push(Inst::End, Bool);
        self.indices.pop();
        self.visible.retain(|known| known.depth < depth);
        if vector {
            self.vector_depth = None;
            self.visible.extend(self.reductions.drain(..).map(|reg| Visible {
                reg,
                depth: depth - 1,
                varies: false,
            }));
        }
    }

    fn block(&mut self, size: usize) {
        for _ in 0..size {
            let (dtype, depth) = (self.random.pick(&self.types), self.indices.len());
            match self.random.below(20) {
                ..4 if self.is_plain && self.vector_depth.is_some() => {
                    if matches!(dtype, F32 | F64) {
                        let inst = Inst::Reduce(Combine::Add, self.load(dtype));
                        self.reductions.push(self.kernel.push(inst, dtype));
                    }
                }
                0 | 1 if depth < 3 => self.repeat(size * 2 / 3),
                2 | 3 => {
                    let first = self.operand(dtype);
                    self.push(Inst::Variable(first), dtype);
                }
                4..7 => {
                    let is_assignable = |known: &&Visible| {
                        matches!(self.kernel.code[known.reg.0 as usize], Inst::Variable(_))
                            && known.depth >= self.vector_depth.unwrap_or(0)
                    };
                    let variables: Vec<_> =
                        self.visible.iter().filter(is_assignable).map(|known| known.reg).collect();
                    if !variables.is_empty() {
                        let variable = self.random.pick(&variables);
                        let value = self.operand(self.kernel.dtype(variable));
                        self.kernel.push(Inst::Assign(variable, value), Bool);
                    }
                }
                7 if self.vector_depth == Some(depth) && !matches!(dtype, F16 | BF16) => {
                    // The engines add floats in different orders.
                    let combines = &[Combine::Max, Combine::Min, Combine::Add, Combine::Mul]
                        [..if dtype.is(Kinds::INTEGER) { 4 } else { 2 }];
                    let inst = Inst::Reduce(self.random.pick(combines), self.operand(dtype));
                    self.reductions.push(self.kernel.push(inst, dtype));
                }
                7 if self.vector_depth.is_none() && depth > 0 => {
                    let condition = self.operand(Bool);
                    self.kernel.push(Inst::Break(condition), Bool);
                }
                _ => self.compute(),
            }
        }
        for known in self.visible.clone() {
            if known.depth == self.indices.len() && self.random.below(2) == 0 {
                self.store(known.reg);
            }
        }
    }
}

fn random_kernel(seed: u64, is_plain: bool) -> Kernel {
    let mut random = KernelRandom(seed);
    let types = (0..1 + random.below(4))
        .map(|_| {
            if random.below(2) == 0 {
                random.pick(&SCALAR_TYPES)
            } else {
                random.pick(&[F32, F64, I32])
            }
        })
        .collect();
    let size = random.pick(&[3, 6, 10, 20, 36]);
    let (kernel, visible, indices, reductions) = Default::default();
    let mut generator = KernelGenerator {
        random,
        kernel,
        types,
        visible,
        indices,
        vector_depth: None,
        reductions,
        is_plain,
    };
    generator.block(size / 3);
    generator.repeat(size);
    generator.block(size / 3);
    generator.kernel
}

#[cfg(target_arch = "x86_64")]
#[test]
fn pairs_give_the_same_bits_as_their_halves() {
    use super::{Emitted, avx2};
    if !avx2::pairs::are_available() {
        return;
    }
    let mut random = KernelRandom(0);
    let pools = SCALAR_TYPES.map(|dtype| {
        // Sums of awkward floats would all be NaN.
        let bits = |_| match (dtype, random.below(1 << 20) as f64 / 7.0 - 7e4) {
            (F32, x) => (x as f32).to_bits().into(),
            (F64, x) => x.to_bits(),
            _ => awkward(&mut random, dtype),
        };
        TestScalars::new(dtype, &(0..LENGTH).map(bits).collect::<Vec<_>>())
    });
    let mut paired = 0;
    for seed in 0..1000 {
        let kernel = random_kernel(seed, true);
        let image = |may_pair| avx2::image_with(&kernel, &[], may_pair).unwrap();
        if !avx2::disassemble(image(true)).contains("zmm") {
            continue;
        }
        paired += 1;
        let [apart, in_pairs] = [false, true].map(|may_pair| {
            let pool = |&dtype| pools.iter().find(|pool| pool.dtype == dtype).unwrap().clone();
            let mut arrays: Vec<_> = kernel.arguments.iter().map(pool).collect();
            let pointers: Vec<_> = arrays.iter_mut().map(|x| x.words.as_mut_ptr().cast()).collect();
            let code = Emitted::load(image(may_pair)).unwrap();
            // SAFETY: the kernel stays inside its arrays, and has no scratch.
            unsafe { code.run(&pointers, 0, 1, std::ptr::null_mut()) };
            arrays.iter().map(TestScalars::canonical).collect::<Vec<_>>()
        });
        assert!(apart == in_pairs, "seed {seed}");
    }
    assert!(paired > 100, "only {paired} kernels had pairs");
}

#[test]
fn random_kernels() {
    let count = std::env::var("FERRAX_TEST_KERNELS").map_or(300, |count| count.parse().unwrap());
    let mut random = KernelRandom(0);
    let pools = SCALAR_TYPES.map(|dtype| {
        TestScalars::new(
            dtype,
            &(0..LENGTH).map(|_| awkward(&mut random, dtype)).collect::<Vec<_>>(),
        )
    });
    for seed in 0..count {
        let kernel = random_kernel(seed, false);
        let [emitted, interpreted] =
            [KernelEngine::Best, KernelEngine::Interpreter].map(|engine| {
                let mut arrays: Vec<_> = kernel
                    .arguments
                    .iter()
                    .map(|&dtype| pools.iter().find(|pool| pool.dtype == dtype).unwrap().clone())
                    .collect();
                launch(&kernel, engine, &mut arrays, 1);
                arrays
            });
        for (buffer, (emitted, interpreted)) in
            emitted.iter().zip(&interpreted).enumerate().filter(|(_, (a, b))| a != b)
        {
            let difference = emitted
                .canonical()
                .into_iter()
                .zip(interpreted.canonical())
                .enumerate()
                .find(|(_, (a, b))| a != b);
            let listing = || {
                kernel
                    .code
                    .iter()
                    .zip(&kernel.types)
                    .enumerate()
                    .map(|line| format!("{line:?}\n"))
                    .collect::<String>()
            };
            assert!(
                difference.is_none(),
                "seed {seed}, buffer {buffer}: {difference:x?}\n{}",
                listing()
            );
        }
    }
}

/// A row goes through two scratch arrays. The second is filled in halves, the later one first.
#[test]
fn ragged_rows_stay_inside_their_part_of_scratch() {
    for (dtype, length) in
        [U8, I16, U32, U64].into_iter().flat_map(|dtype| (1..42).map(move |length| (dtype, length)))
    {
        let scratch = vec![(dtype, length), (dtype, 2 * length)];
        let mut kernel = Kernel { arguments: vec![dtype; 2], scratch, ..Kernel::default() };
        let n = length as i64;
        for (from, to) in [
            ((0, n), (3, n)),
            ((0, 0), (2, 0)),
            ((2, 0), (3, 0)),
            ((3, 0), (1, n)),
            ((3, n), (1, 0)),
        ] {
            let (start, end) =
                (kernel.push(Inst::Const(0), I32), kernel.push(Inst::Const(length as u64), I32));
            let index = kernel.push(Inst::Loop { start, end, vector: true }, I32);
            let at = |(buffer, offset)| Address {
                buffer: BufferId(buffer),
                offset,
                terms: vec![(index, 1)].into(),
            };
            let value = kernel.push(Inst::Load(at(from)), dtype);
            kernel.push(Inst::Store(at(to), value), Bool);
            kernel.push(Inst::End, Bool);
        }
        let values: Vec<u64> = (1..=2 * length as u64).collect();
        for engine in [KernelEngine::Best, KernelEngine::Interpreter] {
            let mut arrays = [
                TestScalars::new(dtype, &values),
                TestScalars::new(dtype, &vec![0; 2 * length + 8]),
            ];
            launch(&kernel, engine, &mut arrays, 1);
            assert_eq!(
                arrays[1].values(),
                [&values[length..], &values[..length], &[0; 8]].concat()
            );
        }
    }
}
