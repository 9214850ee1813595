//! Removes what lowering made and then did not need.

use super::listing::{Listing, MachineOp, VarRole};

/// How far back a copy looks for the operation that made its source.
const REACH: usize = 48;

pub fn tidy(mut listing: Listing) -> Listing {
    let mut reads = vec![0u32; listing.variables.len()];
    let mut is_kept = vec![true; listing.ops.len()];
    for (position, op) in listing.ops.iter().enumerate().rev() {
        is_kept[position] = listing.purposes[position].is_none_or(|var| reads[var.index()] > 0);
        if is_kept[position] {
            op.visit(|var, role| reads[var.index()] += u32::from(role != VarRole::Writes));
        }
    }
    // A value that is only made to be assigned can be made in its variable.
    for (position, is_kept) in is_kept.iter_mut().enumerate() {
        let MachineOp::Copy { to, from } = listing.ops[position] else { continue };
        if listing.purposes[position].is_some() || reads[from.index()] != 1 {
            continue;
        }
        for earlier in (position.saturating_sub(REACH)..position).rev() {
            let op = &mut listing.ops[earlier];
            if listing.purposes[earlier] == Some(from) {
                op.visit_mut(|var, _| *var = if *var == from { to } else { *var });
                *is_kept = false;
                break;
            }
            let mut is_in_the_way =
                op.opens() || matches!(op, MachineOp::End | MachineOp::Break(_));
            op.visit(|var, _| is_in_the_way |= var == to);
            if is_in_the_way {
                break;
            }
        }
    }
    let mut is_kept = is_kept.into_iter();
    listing.ops.retain(|_| is_kept.next() == Some(true));
    listing.purposes.clear();
    listing
}
