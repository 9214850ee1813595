//! Keys, and the Threefry-2x32 block cipher of Salmon and others, "Parallel Random Numbers: As
//! Easy as 1, 2, 3".

use std::cell::RefCell;

use super::{Builder, Complex, Pointwise, Yields, batch_elementwise, common_shape};
use crate::primitive;
use crate::primitives::{check_kind, exactly};
use crate::scalar::{BinaryOp, Element, Elementwise, Scalars};
use crate::transform::{Axis, Batched};
use crate::{Cx, DType, Form, Kinds, Op, Primitive, Result, Type, ensure};

pub static MAKE_KEY: Pointwise =
    Pointwise::new("make_key", 2, Kinds::UNSIGNED, |x| Complex { re: x[0], im: x[1] }.item())
        .yields(Yields::Key);

primitive! {
    /// The two words of each key.
    KeyWords("key_words") {}
}

impl Primitive for KeyWords {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [key] = exactly(Self::NAME, operands)?;
        check_kind(Self::NAME, key, Kinds::KEY)?;
        Ok(vec![Type::new(DType::U32, key.shape.clone()); 2])
    }

    fn form(&self) -> Form<'_> {
        Form::Elementwise(self)
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Elementwise for KeyWords {
    fn lower(&self, _: &mut dyn Scalars, operands: &[Element]) -> Vec<Element> {
        let Element::Pair(first, second) = operands[0] else { unreachable!("a key is a pair") };
        vec![Element::One(first), Element::One(second)]
    }
}

primitive! {
    /// Operands: two words of key and two of counter. Results: two random words.
    Threefry("threefry") {}
}

impl Primitive for Threefry {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        for word in exactly::<4>(Self::NAME, operands)? {
            ensure!(word.dtype == DType::U32, Type, "threefry needs uint32 words, but got {word}.");
        }
        Ok(vec![Type::new(DType::U32, common_shape(Self::NAME, operands)?); 2])
    }

    fn form(&self) -> Form<'_> {
        Form::Elementwise(self)
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Elementwise for Threefry {
    fn lower(&self, code: &mut dyn Scalars, operands: &[Element]) -> Vec<Element> {
        const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
        const PARITY: i64 = 0x1BD1_1BDA;
        let builder = Builder(RefCell::new(code));
        let word = |position: usize| match operands[position] {
            Element::One(reg) => builder.real(reg),
            Element::Pair(..) => unreachable!("threefry takes words"),
        };
        let parity =
            word(0).binary(BinaryOp::Xor, word(1)).binary(BinaryOp::Xor, word(0).like(PARITY));
        let schedule = [word(0), word(1), parity];
        let (mut x, mut y) = (word(2) + schedule[0], word(3) + schedule[1]);
        for block in 1..=5 {
            for count in ROTATIONS[(block - 1) % 2] {
                x = x + y;
                let rotated = y.binary(BinaryOp::ShiftLeft, y.like(count))
                    | y.binary(BinaryOp::ShiftRightLogical, y.like(32 - count));
                y = rotated.binary(BinaryOp::Xor, x);
            }
            x = x + schedule[block % 3];
            y = y + (schedule[(block + 1) % 3] + block as f64);
        }
        vec![Element::One(x.reg), Element::One(y.reg)]
    }
}
