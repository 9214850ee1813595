//! The QR factorization, by reflections, of a matrix stored by columns.

use ferrax_ir::Result;
use ndarray::s;

use crate::dense::{Block, ROWS, around, norm, row_mut, swap_rows};
use crate::householder::{FEW, GROUP, Reflections, reflect, reflection};
use crate::scalar::Scalar;
use crate::watch::Watch;

/// Leaves `R` on and above the diagonal, and the reflections below it.
pub fn qr<T: Scalar>(mut columns: Block<'_, T>, taus: &mut [T], watch: &Watch) -> Result<()> {
    if taus.len() <= FEW {
        return (0..taus.len()).try_for_each(|j| {
            taus[j] = clear_column(&mut columns, j);
            watch.spend(columns.len())
        });
    }
    let group = if taus.len() > GROUP { GROUP } else { FEW };
    for (start, taus) in (0..).step_by(group).zip(taus.chunks_mut(group)) {
        let (mut panel, rest) = columns.slice_mut(s![start.., start..]).split_at(ROWS, taus.len());
        qr(panel.view_mut(), taus, watch)?;
        Reflections { vectors: panel.view(), taus, shift: 0 }.apply(true, rest, watch)?;
    }
    Ok(())
}

/// QR that takes the longest remaining column at each step, and notes which in `order`.
pub fn pivoted_qr<T: Scalar>(
    mut columns: Block<'_, T>,
    taus: &mut [T],
    order: &mut [i32],
    watch: &Watch,
) -> Result<()> {
    order.iter_mut().zip(0..).for_each(|(entry, index)| *entry = index);
    for (j, tau) in taus.iter_mut().enumerate() {
        let lengths = (j..order.len()).map(|i| (i, norm(&row_mut(&mut columns, i)[j..])));
        let (best, _) =
            lengths.fold((j, 0.0), |best, next| if next.1 > best.1 { next } else { best });
        swap_rows(&mut columns, j, best);
        order.swap(j, best);
        *tau = clear_column(&mut columns, j);
        watch.spend(columns.len())?;
    }
    Ok(())
}

/// Reflects the part of column `j` below the diagonal away, and updates the later columns.
fn clear_column<T: Scalar>(columns: &mut Block<'_, T>, j: usize) -> T {
    let (_, own, mut later) = around(columns, j);
    let tau = reflection(&mut own[j..]);
    reflect(&own[j + 1..], tau.conj(), &mut later);
    tau
}
