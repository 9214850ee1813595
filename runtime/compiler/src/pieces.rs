//! Index-set splitting, which lets concatenations and pads fuse into what reads them.
//!
//! The operands of such a node are its *pieces*, and they meet at *seams*. A read that stays inside one
//! piece is a read of that piece. So a large elementwise result is cut at the seams of what it reads,
//! into *regions* that each get a stage.
//!
//! ```text
//! c = concatenate(a, b)    =>    stage y[i]     = exp(a[i])
//! y = exp(c)                     stage y[n + i] = exp(b[i])
//! ```

use std::ops::Range;

use ferrax_ir::scalar::Reg;

use crate::graph::{ArrayGraph, NodeId, NodeOp};
use crate::linear::Linear;

/// Each region has loops of its own. So an array is quicker to copy than to cut if it has fewer
/// elements than the first of these, or fewer than the second for each region.
const LEAST_CUT: usize = 1 << 11;
const LEAST_REGION: usize = 600;
/// Enough for a stencil that wraps around in three dimensions.
const MOST_REGIONS: usize = 27;
/// Pieces are searched one by one, so those of a longer concatenation are not searched.
const MOST_PIECES: usize = 16;

/// An axis, and the position along it where a piece begins.
type Seam = (usize, usize);

/// The pieces of an assembled node that are solid blocks, each with the index of its first element.
fn blocks(graph: &ArrayGraph, id: NodeId) -> impl Iterator<Item = (NodeId, Vec<usize>)> {
    let node = &graph[id];
    let positions = match &node.op {
        NodeOp::Assemble(positions) if positions.len() <= MOST_PIECES => &positions[..],
        _ => &[],
    };
    node.operands.iter().zip(positions).filter_map(|(&piece, position)| {
        let sizes = &graph[piece].sizes;
        let solid = sizes.len() == node.sizes.len()
            && position.terms == Linear::position(&node.sizes, &Linear::identity(sizes)).terms;
        let (mut corner, mut rest) = (vec![0; node.sizes.len()], position.offset as usize);
        for (start, &size) in corner.iter_mut().zip(node.sizes.iter()).rev() {
            (*start, rest) = (rest % size, rest / size);
        }
        solid.then_some((piece, corner))
    })
}

/// The piece that holds every element at `index`, whose variables range over `sizes`, and the
/// index in that piece.
pub fn piece_at(
    graph: &ArrayGraph,
    id: NodeId,
    index: &[Linear],
    sizes: &[usize],
) -> Option<(NodeId, Vec<Linear>)> {
    blocks(graph, id).find_map(|(piece, corner)| {
        let within =
            index.iter().zip(corner).zip(graph[piece].sizes.iter()).map(|((at, start), &size)| {
                let at = Linear { offset: at.offset - start as i64, ..at.clone() };
                let (least, most) = reach(at.offset, &at.terms, sizes);
                (least >= 0 && most < size as i64).then_some(at)
            });
        Some((piece, within.collect::<Option<_>>()?))
    })
}

/// The least and greatest value of a sum whose variables range over `sizes`.
pub fn reach(offset: i64, terms: &[(Reg, i64)], sizes: &[usize]) -> (i64, i64) {
    let spans = terms.iter().map(|&(axis, step)| step * (sizes[axis.0 as usize] as i64 - 1));
    spans.fold((offset, offset), |(least, most), span| (least + span.min(0), most + span.max(0)))
}

/// A reduction or a gather is never cut into regions, so each pad that it reads has to be stored. If
/// it reads a sum of several, as in a stencil or the gradient of a split, this stores just that sum,
/// which can be cut. Returns whether each node is still read across its seams.
fn store_where_pieces_meet(graph: &mut ArrayGraph, ids: &[NodeId]) -> Vec<bool> {
    let mut has_pieces = vec![false; graph.nodes.len()];
    let sources = |graph: &ArrayGraph, id: NodeId, has_pieces: &[bool]| {
        let operands = &graph[id].operands;
        let is_source = |&(at, x): &(usize, &NodeId)| {
            has_pieces[x.index()] && !operands[..at].contains(x) && !graph.is_stored(*x)
        };
        operands.iter().enumerate().filter(is_source).count()
    };
    for &id in ids.iter().filter(|&&id| graph[id].elements() >= LEAST_CUT) {
        has_pieces[id.index()] = match graph[id].op {
            NodeOp::Assemble(_) => {
                blocks(graph, id).any(|(_, corner)| is_long_seam(graph, id, &corner))
            }
            NodeOp::Scalar(_) => sources(graph, id, &has_pieces) > 0,
            _ => false,
        };
    }
    let mut read_whole = vec![false; graph.nodes.len()];
    for &id in ids.iter().rev() {
        let is_scalar = matches!(graph[id].op, NodeOp::Scalar(_));
        if is_scalar && read_whole[id.index()] && sources(graph, id, &has_pieces) > 1 {
            graph.store(id);
        }
        let passes_on = read_whole[id.index()] && !graph.is_stored(id);
        let is_cut = is_scalar
            || matches!(graph[id].op, NodeOp::View(_) | NodeOp::Assemble(_) | NodeOp::Call);
        if passes_on || !is_cut {
            graph[id].operands.iter().for_each(|x| read_whole[x.index()] = true);
        }
    }
    read_whole
}

/// A region's contiguous runs must hold a few vectors, so a short last axis is not cut.
fn can_cut(sizes: &[usize], axis: usize) -> bool {
    sizes[axis..].iter().product::<usize>() >= 32
}

fn is_long_seam(graph: &ArrayGraph, id: NodeId, corner: &[usize]) -> bool {
    corner.iter().rposition(|&at| at > 0).is_some_and(|axis| can_cut(&graph[id].sizes, axis))
}

pub struct Seams(Vec<Vec<Seam>>);

impl Seams {
    /// `uses` counts the uses of each node.
    pub fn find(graph: &mut ArrayGraph, uses: &[u32]) -> Self {
        let ids: Vec<NodeId> = ArrayGraph::live(uses).collect();
        let (read_whole, graph) = (store_where_pieces_meet(graph, &ids), &*graph);
        let mut all: Vec<Vec<Seam>> = vec![Vec::new(); graph.nodes.len()];
        for id in ids.into_iter().filter(|&id| graph[id].elements() >= LEAST_CUT) {
            let node = &graph[id];
            let of = |x: NodeId| if graph.is_stored(x) { &[][..] } else { &all[x.index()] };
            let mut seams = Vec::new();
            match (&node.op, &node.operands[..]) {
                (NodeOp::Scalar(_), operands) => operands.iter().for_each(|&x| seams.extend(of(x))),
                // What is computed and then viewed several ways is likely to be stored.
                (NodeOp::View(_), &[x])
                    if uses[x.index()] > 1 && matches!(graph[x].op, NodeOp::Scalar(_)) => {}
                (NodeOp::View(index), &[x]) => {
                    seams.extend(of(x).iter().filter_map(|&(axis, at)| {
                        let (axis, at) = match index[axis].terms[..] {
                            [(own, 1)] => (own, at as i64 - index[axis].offset),
                            [(own, -1)] => (own, index[axis].offset + 1 - at as i64),
                            _ => return None,
                        };
                        Some((axis.0 as usize, usize::try_from(at).ok()?))
                    }))
                }
                (NodeOp::Assemble(_), _) if !read_whole[id.index()] => {
                    for (piece, corner) in blocks(graph, id) {
                        seams.extend(corner.iter().copied().enumerate());
                        seams.extend(of(piece).iter().map(|&(axis, at)| (axis, at + corner[axis])));
                    }
                }
                _ => {}
            }
            seams.retain(|&(axis, at)| {
                at > 0 && at < node.sizes[axis] && can_cut(&node.sizes, axis)
            });
            seams.sort_unstable();
            seams.dedup();
            if seams
                .chunk_by(|a, b| a.0 == b.0)
                .fold(1, |regions: usize, cuts| regions.saturating_mul(cuts.len() + 1))
                <= MOST_REGIONS.min(node.elements() / LEAST_REGION)
            {
                all[id.index()] = seams;
            }
        }
        Self(all)
    }

    /// Regions that tile a node, each as a range along every axis. `None` if it is not cut.
    pub fn regions(&self, graph: &ArrayGraph, id: NodeId) -> Option<Vec<Vec<Range<usize>>>> {
        let seams = Some(&self.0[id.index()]).filter(|seams| !seams.is_empty())?;
        let mut regions = vec![graph[id].sizes.iter().map(|&size| 0..size).collect::<Vec<_>>()];
        for &(axis, at) in seams {
            for region in 0..regions.len() {
                if regions[region][axis].contains(&at) {
                    let mut rest = regions[region].clone();
                    (regions[region][axis].end, rest[axis].start) = (at, at);
                    regions.push(rest);
                }
            }
        }
        Some(regions)
    }
}
