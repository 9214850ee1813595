//! Sorts and running totals of short lines, with the results of the library's.

use ferrax_ir::{Combine, DType, Kinds};

use super::code::{Scalar, Strided};

/// Each element goes to the place that counts the elements before it.
pub fn sort<'a>(operands: &[Strided<'a>], keys: usize, results: &[Strided<'a>]) {
    let (code, sizes) = (operands[0].code, operands[0].sizes);
    let zero = code.index(0);
    let ordered = |key: &Strided<'a>| {
        let copy = code.matrix(ordinal(key.get(zero, zero)).dtype(), sizes);
        copy.fill(|i, j| ordinal(key.get(i, j)));
        copy
    };
    let keys: Vec<_> = operands[..keys].iter().map(ordered).collect();
    let places = code.matrix(DType::I32, sizes);
    code.side_by_side(places.width, |i| {
        let own: Vec<_> = keys.iter().map(|key| key.get(zero, i)).collect();
        let [place] = code.fold(code.up_to(sizes[1]), [zero], |j, [count]| {
            let precedes = keys.iter().zip(&own).rfold(j.less(i), |if_equal, (key, &own)| {
                let other = key.get(zero, j);
                other.less(own) | other.equals(own) & if_equal
            });
            [count + precedes.cast(DType::I32)]
        });
        places.set(zero, i, place);
    });
    code.each(code.up_to(sizes[1]), |i| {
        let place = places.get(zero, i);
        operands
            .iter()
            .zip(results)
            .for_each(|(x, sorted)| sorted.set(zero, place, x.get(zero, i)));
    });
}

/// An integer in the same order, where zeros are equal and NaN is last.
fn ordinal(x: Scalar<'_>) -> Scalar<'_> {
    if !x.dtype().is(Kinds::FLOAT) {
        return if x.dtype().bytes() < 4 { x.cast(DType::I32) } else { x };
    }
    let (dtype, most) = match x.dtype() {
        DType::F64 => (DType::I64, i64::MAX),
        _ => (DType::I32, i32::MAX.into()),
    };
    let bits = x.bitcast(dtype);
    let size = bits & bits.like(most);
    x.equals(x).select(bits.less(bits.like(0)).select(-size, size), bits.like(most))
}

/// Sums of floats run in `F64`.
pub fn cumulative<'a>(x: &Strided<'a>, combine: Combine, totals: &Strided<'a>) {
    let (code, zero) = (x.code, x.code.index(0));
    let wide =
        if combine == Combine::Add && x.dtype.is(Kinds::FLOAT) { DType::F64 } else { x.dtype };
    let first = x.get(zero, zero);
    totals.set(zero, zero, first);
    code.fold(code.index(1)..code.index(x.sizes[1]), [first.cast(wide)], |i, [total]| {
        let total = total.combine(combine, x.get(zero, i).cast(wide));
        totals.set(zero, i, total.cast(x.dtype));
        [total]
    });
}
