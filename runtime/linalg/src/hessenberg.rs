//! Reduction of a general matrix to Hessenberg form.

use ferrax_ir::Result;

use crate::dense::{Block, around};
use crate::householder::{reflect, reflect_across, reflection};
use crate::scalar::Scalar;
use crate::watch::Watch;

/// Takes a matrix stored by columns. Leaves its Hessenberg form, with the reflections below it.
pub fn hessenberg<T: Scalar>(
    mut columns: Block<'_, T>,
    taus: &mut [T],
    watch: &Watch,
) -> Result<()> {
    for (k, tau) in taus.iter_mut().enumerate() {
        let (_, own, mut later) = around(&mut columns, k);
        *tau = reflection(&mut own[k + 1..]);
        reflect_across(&own[k + 2..], *tau, &mut later, 0);
        reflect(&own[k + 2..], tau.conj(), &mut later);
        watch.spend(later.len())?;
    }
    Ok(())
}
