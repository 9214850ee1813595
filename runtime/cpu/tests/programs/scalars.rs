//! Scalar arithmetic, written for plainness. It notes any result that a backend is free to round
//! another way, so that all other results can be compared exactly.

use ferrax_ir::scalar::{BinaryOp, Comparison, Element, Reg, Scalars, UnaryOp};
use ferrax_ir::{DType, Kinds, Number};

#[derive(Default)]
pub struct ScalarMachine {
    registers: Vec<(DType, u64)>,
    pub ambiguous: bool,
}

impl ScalarMachine {
    pub fn load(&mut self, bits: u128, dtype: DType) -> Element {
        let (part, count) = dtype.parts();
        let width = 8 * part.bytes();
        let first = self.constant(part, bits as u64 & u64::MAX >> (64 - width));
        if count == 1 {
            Element::One(first)
        } else {
            Element::Pair(first, self.constant(part, (bits >> width) as u64))
        }
    }

    pub fn store(&self, element: Element) -> u128 {
        let bits = |x: Reg| u128::from(self.registers[x.0 as usize].1);
        match element {
            Element::One(x) => bits(x),
            Element::Pair(x, y) => bits(x) | bits(y) << (8 * self.dtype(x).bytes()),
        }
    }

    pub fn clear(&mut self) {
        self.registers.clear();
    }

    fn number(&self, x: Reg) -> Number {
        let (dtype, bits) = self.registers[x.0 as usize];
        Number::from_bits(bits.into(), dtype)
    }

    fn integer(&self, x: Reg) -> i128 {
        if let Number::Int(value) = self.number(x) {
            value
        } else {
            self.registers[x.0 as usize].1.into()
        }
    }

    fn put(&mut self, number: Number, dtype: DType) -> Reg {
        let x = self.constant(dtype, number.to_bits(dtype) as u64);
        let size = number.real().abs();
        self.ambiguous |= dtype.is(Kinds::FLOAT) && size > 0.0 && size < 1e-30;
        x
    }
}

impl Scalars for ScalarMachine {
    fn dtype(&self, x: Reg) -> DType {
        self.registers[x.0 as usize].0
    }

    fn constant(&mut self, dtype: DType, bits: u64) -> Reg {
        self.registers.push((dtype, bits));
        Reg(self.registers.len() as u32 - 1)
    }

    fn unary(&mut self, op: UnaryOp, x: Reg) -> Reg {
        let (dtype, bits) = self.registers[x.0 as usize];
        let (real, integer) = (self.number(x).real(), self.integer(x));
        let result = match op {
            UnaryOp::Not if dtype == DType::Bool => Number::Bool(bits == 0),
            UnaryOp::Not => Number::Int(!integer),
            UnaryOp::Neg if dtype.is(Kinds::INTEGER) => Number::Int(-integer),
            UnaryOp::Abs if dtype.is(Kinds::INTEGER) => Number::Int(integer.abs()),
            UnaryOp::PopCount => Number::Int(bits.count_ones().into()),
            UnaryOp::LeadingZeros => {
                Number::Int(i128::from(bits.leading_zeros()) - 64 + 8 * dtype.bytes() as i128)
            }
            UnaryOp::Neg => Number::Float(-real),
            UnaryOp::Abs => Number::Float(real.abs()),
            UnaryOp::Floor => Number::Float(real.floor()),
            UnaryOp::Ceil => Number::Float(real.ceil()),
            UnaryOp::Trunc => Number::Float(real.trunc()),
            UnaryOp::RoundEven => Number::Float(real.round_ties_even()),
            UnaryOp::Sqrt => Number::Float(real.sqrt()),
            // The generator rounds these to whole numbers at once.
            UnaryOp::Sin => {
                self.ambiguous |= (real.sin().abs() - 0.5).abs() < 1e-5;
                Number::Float(real.sin())
            }
            _ => {
                self.ambiguous = true;
                Number::Float(0.0)
            }
        };
        self.put(result, dtype)
    }

    fn binary(&mut self, op: BinaryOp, x: Reg, y: Reg) -> Reg {
        use BinaryOp::*;
        let dtype = self.dtype(x);
        if dtype.is(Kinds::FLOAT) {
            let (x, y) = (self.number(x).real(), self.number(y).real());
            let exact = match op {
                Add => x + y,
                Sub => x - y,
                Mul => x * y,
                Div => x / y,
                Rem => x % y,
                Min | Max if x.is_nan() || y.is_nan() => f64::NAN,
                Min => x.min(y),
                Max => x.max(y),
                _ => 0.0,
            };
            let result = self.put(exact.into(), dtype);
            // A sum may take a product unrounded, and the sign of a zero depends on its order.
            let rounded =
                x.is_finite() && y.is_finite() && x.mul_add(y, -self.number(result).real()) != 0.0;
            self.ambiguous |=
                op == Mul && rounded || op == Div && y == 0.0 || matches!(op, Pow | Atan2);
            return result;
        }
        let (unsigned, count) =
            (self.registers[x.0 as usize].1, self.registers[y.0 as usize].1.min(64) as u32);
        let (x, y, spare) = (self.integer(x), self.integer(y), 128 - 8 * dtype.bytes());
        let result = match op {
            Add => x + y,
            Sub => x - y,
            Mul => x.wrapping_mul(y),
            Div => x.checked_div(y).unwrap_or(-1),
            Rem => x.checked_rem(y).unwrap_or(x),
            Min => x.min(y),
            Max => x.max(y),
            And => x & y,
            Or => x | y,
            Xor => x ^ y,
            ShiftLeft => x << count,
            ShiftRightLogical => i128::from(unsigned) >> count,
            ShiftRightArithmetic => x << spare >> spare >> count,
            Pow | Atan2 => unreachable!("{op:?} on {dtype}"),
        };
        self.put(Number::Int(result), dtype)
    }

    fn fma(&mut self, x: Reg, y: Reg, z: Reg) -> Reg {
        let product = self.binary(BinaryOp::Mul, x, y);
        self.binary(BinaryOp::Add, product, z)
    }

    fn compare(&mut self, op: Comparison, x: Reg, y: Reg) -> Reg {
        let order = match self.dtype(x).is(Kinds::FLOAT) {
            true => self.number(x).real().partial_cmp(&self.number(y).real()),
            false => Some(self.integer(x).cmp(&self.integer(y))),
        };
        let holds = order.map_or(op == Comparison::Ne, |order| match op {
            Comparison::Eq => order.is_eq(),
            Comparison::Ne => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::Le => order.is_le(),
        });
        self.constant(DType::Bool, holds.into())
    }

    fn select(&mut self, condition: Reg, if_true: Reg, if_false: Reg) -> Reg {
        if self.integer(condition) != 0 { if_true } else { if_false }
    }

    fn cast(&mut self, x: Reg, to: DType) -> Reg {
        let number = self.number(x);
        // Narrowing to 16 bits may go by way of 32.
        self.ambiguous |= matches!(to, DType::F16 | DType::BF16)
            && f64::from(number.real() as f32) != number.real()
            && number.real().is_finite();
        self.put(number, to)
    }

    fn bitcast(&mut self, x: Reg, to: DType) -> Reg {
        let result = self.constant(to, self.registers[x.0 as usize].1);
        for float in [x, result] {
            let size = self.number(float).real().abs();
            self.ambiguous |= self.dtype(float).is(Kinds::FLOAT) && (size.is_nan() || size < 1e-30);
        }
        result
    }
}
