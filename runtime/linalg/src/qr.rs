//! The QR factorization, by reflections, of a matrix stored by columns.

use ferrax_ir::Result;
use ndarray::s;

use crate::dense::{Block, ROWS, around, norm, rows_mut, swap_rows};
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
    // What is left of each column, and what was when it was last measured.
    let mut lengths: Vec<_> = rows_mut(&mut columns).map(|column| [norm(column); 2]).collect();
    for (j, tau) in taus.iter_mut().enumerate() {
        let longer = |best: (usize, f64), i: usize| {
            if lengths[i][0] > best.1 { (i, lengths[i][0]) } else { best }
        };
        let (best, _) = (j..order.len()).fold((j, 0.0), longer);
        swap_rows(&mut columns, j, best);
        order.swap(j, best);
        lengths.swap(j, best);
        *tau = clear_column(&mut columns, j);
        for (column, [left, measured]) in rows_mut(&mut columns).zip(&mut lengths).skip(j + 1) {
            *left *= (1.0 - (column[j].modulus() / *left).powi(2)).max(0.0).sqrt();
            // Subtracting squares loses digits. It is measured again before half of them are gone.
            if *measured > 0.0 && (*left / *measured).powi(2) <= T::EPSILON.sqrt() {
                [*left, *measured] = [norm(&column[j + 1..]); 2];
            }
        }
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
