//! Precompiled loops, one for each operation and type of an expanded kernel.

use std::hint::select_unpredictable;

use ferrax_compiler::kernel::{Inst, Kernel};
use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, Comparison, UnaryOp};

/// The result's lanes, those of up to three operands, and how many there are. The result overlaps
/// no operand. Emitted code calls these too.
pub type TileLoop = unsafe extern "C" fn(*mut u8, *const u8, *const u8, *const u8, usize);

/// A `TileLoop` from a scalar expression, compiled for more instructions if `features` are given.
macro_rules! each {
    ($([$features:literal])? |$($name:ident: $operand:ty),*| -> $result:ty $body:block) => {{
        $(#[cfg_attr(target_arch = "x86_64", target_feature(enable = $features))])?
        unsafe extern "C" fn run(out: *mut u8, x: *const u8, y: *const u8, z: *const u8, lanes: usize) {
            let [$($name,)* ..] = [x, y, z];
            for lane in 0..lanes {
                // SAFETY: each operand has `lanes` values of its type.
                $(let $name = unsafe { *$name.cast::<$operand>().add(lane) };)*
                let result: $result = $body;
                // SAFETY: and so has the result.
                unsafe { *out.cast::<$result>().add(lane) = result };
            }
        }
        run as TileLoop
    }};
}

/// For what the baseline of x86-64 could only do by a library call.
macro_rules! each_with_fma {
    ($($rule:tt)*) => {
        if has_fma() { each!(["fma"] $($rule)*) } else { each!($($rule)*) }
    };
}

fn has_fma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Evaluates the body with `T` named for a dtype, and `S` and `U` for the integers of its width.
macro_rules! typed {
    ($dtype:expr, $($variant:pat => ($ty:ty, $signed:ty, $unsigned:ty)),*; $body:expr) => {
        match $dtype {
            $($variant => {
                type T = $ty;
                const _: Option<(S, U)> = None;
                type S = $signed;
                type U = $unsigned;
                $body
            })*
            other => unreachable!("no such operation on {other}"),
        }
    };
}

macro_rules! floats {
    ($dtype:expr, $body:expr) => { typed!($dtype, DType::F32 => (f32, i32, u32), DType::F64 => (f64, i64, u64); $body) };
}

macro_rules! integers {
    ($dtype:expr, $body:expr) => {
        typed!($dtype, DType::I32 => (i32, i32, u32), DType::U32 => (u32, i32, u32),
            DType::I64 => (i64, i64, u64), DType::U64 => (u64, i64, u64); $body)
    };
}

/// For operations that look only at bits.
macro_rules! words {
    ($dtype:expr, $body:expr) => {
        typed!($dtype, DType::Bool | DType::I32 | DType::U32 | DType::F32 => (u32, i32, u32),
            DType::I64 | DType::U64 | DType::F64 => (u64, i64, u64); $body)
    };
}

macro_rules! numbers {
    ($dtype:expr, $body:expr) => {
        if is_float($dtype) { floats!($dtype, $body) } else { integers!($dtype, $body) }
    };
}

fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}

/// The loop for an instruction that only computes, whose result has type `dtype`.
pub fn of(inst: &Inst, dtype: DType, kernel: &Kernel) -> TileLoop {
    match *inst {
        Inst::Unary(op, _) if is_float(dtype) => float_unary(op, dtype),
        Inst::Unary(op, _) => integer_unary(op, dtype),
        Inst::Binary(op, ..) => binary(op, dtype),
        Inst::Fma(..) => {
            floats!(dtype, each_with_fma!(|x: T, y: T, z: T| -> T { x.mul_add(y, z) }))
        }
        Inst::Compare(op, x, _) => compare(op, kernel.dtype(x)),
        Inst::Select(..) => {
            words!(dtype, each!(|c: u32, x: T, y: T| -> T { select_unpredictable(c != 0, x, y) }))
        }
        Inst::Cast(x) => numbers!(kernel.dtype(x), T::cast_loop(dtype)),
        _ => copy(dtype),
    }
}

pub fn copy(dtype: DType) -> TileLoop {
    words!(dtype, each!(|x: T| -> T { x }))
}

trait CastSource {
    fn cast_loop(to: DType) -> TileLoop;
}

macro_rules! sources {
    ($($source:ty),*) => {$(
        impl CastSource for $source {
            fn cast_loop(to: DType) -> TileLoop {
                numbers!(to, each!(|x: $source| -> T { x as T }))
            }
        }
    )*};
}

sources!(i32, u32, i64, u64, f32, f64);

fn compare(op: Comparison, dtype: DType) -> TileLoop {
    numbers!(
        dtype,
        match op {
            Comparison::Eq => each!(|x: T, y: T| -> i32 { -i32::from(x == y) }),
            Comparison::Ne => each!(|x: T, y: T| -> i32 { -i32::from(x != y) }),
            Comparison::Lt => each!(|x: T, y: T| -> i32 { -i32::from(x < y) }),
            Comparison::Le => each!(|x: T, y: T| -> i32 { -i32::from(x <= y) }),
        }
    )
}

fn integer_unary(op: UnaryOp, dtype: DType) -> TileLoop {
    words!(
        dtype,
        match op {
            UnaryOp::Neg => each!(|x: T| -> T { x.wrapping_neg() }),
            UnaryOp::Abs => each!(|x: S| -> S { x.wrapping_abs() }),
            UnaryOp::Not => each!(|x: T| -> T { !x }),
            _ => unreachable!("{op:?} is not defined on {dtype}"),
        }
    )
}

/// Zero for a subnormal number, as the processor's own operations see it.
macro_rules! flushed {
    ($x:expr) => {{
        let bits = $x.to_bits();
        T::from_bits(if bits & T::INFINITY.to_bits() == 0 { bits & !(U::MAX >> 1) } else { bits })
    }};
}

fn float_unary(op: UnaryOp, dtype: DType) -> TileLoop {
    macro_rules! library {
        ($function:path) => {
            each!(|x: T| -> T { $function(flushed!(x) as f64) as T })
        };
    }
    floats!(
        dtype,
        match op {
            UnaryOp::Neg => each!(|x: T| -> T { -x }),
            UnaryOp::Abs => each!(|x: T| -> T { x.abs() }),
            UnaryOp::Sqrt => each!(|x: T| -> T { x.sqrt() }),
            UnaryOp::Floor => each_with_fma!(|x: T| -> T { x.floor() }),
            UnaryOp::Ceil => each_with_fma!(|x: T| -> T { x.ceil() }),
            UnaryOp::Trunc => each_with_fma!(|x: T| -> T { x.trunc() }),
            UnaryOp::RoundEven => each_with_fma!(|x: T| -> T { x.round_ties_even() }),
            UnaryOp::Sin => library!(libm::sin),
            UnaryOp::Cos => library!(libm::cos),
            UnaryOp::Tan => library!(libm::tan),
            UnaryOp::Sinh => library!(libm::sinh),
            UnaryOp::Cosh => library!(libm::cosh),
            UnaryOp::Asinh => library!(libm::asinh),
            UnaryOp::Acosh => library!(libm::acosh),
            UnaryOp::Lgamma => library!(libm::lgamma),
            _ => unreachable!("{op:?} on {dtype} is not in an expanded kernel"),
        }
    )
}

pub fn binary(op: BinaryOp, dtype: DType) -> TileLoop {
    use BinaryOp::*;
    if is_float(dtype) {
        return floats!(
            dtype,
            match op {
                Add => each!(|x: T, y: T| -> T { x + y }),
                Sub => each!(|x: T, y: T| -> T { x - y }),
                Mul => each!(|x: T, y: T| -> T { x * y }),
                Div => each!(|x: T, y: T| -> T { x / y }),
                Rem => each!(|x: T, y: T| -> T { flushed!(x) % flushed!(y) }),
                // The two orders of comparison differ only for zeros and NaN, and their bits settle both.
                Min => each!(|x: T, y: T| -> T {
                    let (one, other) = (if x < y { x } else { y }, if y < x { y } else { x });
                    flushed!(T::from_bits(one.to_bits() | other.to_bits()))
                }),
                Max => each!(|x: T, y: T| -> T {
                    let (one, other) = (if x > y { x } else { y }, if y > x { y } else { x });
                    -flushed!(T::from_bits((-one).to_bits() | (-other).to_bits()))
                }),
                Pow => each!(|x: T, y: T| -> T { flushed!(x).powf(flushed!(y)) }),
                _ => unreachable!("{op:?} on {dtype} is not in an expanded kernel"),
            }
        );
    }
    match op {
        Div => integers!(
            dtype,
            each!(|x: T, y: T| -> T { if y == 0 { !0 } else { x.wrapping_div(y) } })
        ),
        Rem => integers!(
            dtype,
            each!(|x: T, y: T| -> T { if y == 0 { x } else { x.wrapping_rem(y) } })
        ),
        Min => integers!(dtype, each!(|x: T, y: T| -> T { x.min(y) })),
        Max => integers!(dtype, each!(|x: T, y: T| -> T { x.max(y) })),
        _ => words!(
            dtype,
            match op {
                Add => each!(|x: T, y: T| -> T { x.wrapping_add(y) }),
                Sub => each!(|x: T, y: T| -> T { x.wrapping_sub(y) }),
                Mul => each!(|x: T, y: T| -> T { x.wrapping_mul(y) }),
                And => each!(|x: T, y: T| -> T { x & y }),
                Or => each!(|x: T, y: T| -> T { x | y }),
                Xor => each!(|x: T, y: T| -> T { x ^ y }),
                ShiftLeft => each!(|x: T, y: T| -> T { if y < T::BITS as T { x << y } else { 0 } }),
                ShiftRightLogical =>
                    each!(|x: T, y: T| -> T { if y < T::BITS as T { x >> y } else { 0 } }),
                ShiftRightArithmetic => each!(|x: S, y: T| -> S { x >> y.min(T::BITS as T - 1) }),
                _ => unreachable!("{op:?} is not defined on {dtype}"),
            }
        ),
    }
}
