//! Layout assignment: stores a temporary with short rows by columns, where that lets vectors run along
//! its long axis without shuffles.
//!
//! ```text
//! stage t[3*i + j] = x[i] - m[j]            stage t[i + 1000*j] = x[i] - m[j]
//! stage y[i] = t[3*i] + t[3*i + 1] + ..  =>  stage y[i] = t[i] + t[i + 1000] + ..
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{ArrayGraph, NodeId, NodeOp};
use crate::group::Unit;
use crate::kernel::{Address, BufferId, Inst};
use crate::nest::merged;
use crate::pieces::reach;
use crate::stage::{ComputeStage, SHORT};

/// `results` are the nodes that are needed after the last unit.
pub fn assign_layouts(graph: &ArrayGraph, units: &mut [Unit], results: &[NodeId]) {
    let mut shapes: FxHashMap<BufferId, [i64; 2]> = FxHashMap::default();
    let mut fixed: FxHashSet<NodeId> = results.iter().copied().collect();
    let mut nests: Vec<&mut Vec<ComputeStage>> = Vec::new();
    for unit in units {
        match unit {
            Unit::Task(task) => fixed.extend(task.mentions()),
            Unit::Group(group) => {
                for stage in group.stages() {
                    shapes.extend(tall_shape(graph, stage.node).map(|x| (stage.node.buffer(), x)));
                    fixed.extend(stage.claims);
                    if group.rows() > 0 {
                        fixed.extend(stage.addresses().map(|at| at.buffer.node()));
                    }
                }
                nests.extend(&mut group.nests);
            }
        }
    }
    shapes.retain(|buffer, _| !fixed.contains(&buffer.node()));
    if shapes.is_empty() {
        return;
    }
    let mut users: FxHashMap<BufferId, Vec<usize>> = FxHashMap::default();
    for (number, nest) in nests.iter().enumerate() {
        for (stage, at) in
            nest.iter().flat_map(|stage| stage.addresses().map(move |at| (stage, at)))
        {
            match shapes.get(&at.buffer) {
                Some(&shape) if can_turn(at, &stage.sizes, shape) => {
                    let users = users.entry(at.buffer).or_default();
                    users.extend((users.last() != Some(&number)).then_some(number));
                }
                _ => _ = shapes.remove(&at.buffer),
            }
        }
    }
    // Arrays that meet in a nest gain only together, so all are turned before each may turn back.
    let mut buffers: Vec<BufferId> = shapes.keys().copied().collect();
    buffers.sort_unstable();
    let mut turn_if_cheaper = |buffers: &[BufferId]| {
        let mut affected: Vec<usize> = buffers.iter().flat_map(|x| &users[x]).copied().collect();
        affected.sort_unstable();
        affected.dedup();
        let mut turn = || {
            let before: u128 = affected.iter().map(|&at| price(nests[at])).sum();
            for buffer in buffers {
                let shape = shapes.get_mut(buffer).expect("it is a candidate");
                let stages = users[buffer].iter();
                stages.for_each(|&at| nests[at].iter_mut().for_each(|x| turn(x, *buffer, *shape)));
                shape.reverse();
            }
            affected.iter().map(|&at| price(nests[at])).sum::<u128>() < before
        };
        if !turn() {
            turn();
        }
    };
    turn_if_cheaper(&buffers);
    buffers.chunks(1).for_each(turn_if_cheaper);
}

/// The rows and columns of a node that ends in short axes, after a long one.
fn tall_shape(graph: &ArrayGraph, id: NodeId) -> Option<[i64; 2]> {
    let (node, lanes) = (&graph[id], graph.target.lanes);
    let long = node.sizes.iter().rposition(|&size| size >= 2 * lanes)?;
    let columns: usize = node.sizes[long + 1..].iter().product();
    let suits = (2..2 * lanes).contains(&columns) && !matches!(node.op, NodeOp::Scatter(_));
    suits.then(|| [(node.elements() / columns) as i64, columns as i64])
}

/// A computed index along the rows has no known bounds, and so could not be turned back.
fn can_turn(at: &Address, sizes: &[usize], [rows, columns]: [i64; 2]) -> bool {
    let back = |turned: Address| transposed(&turned, sizes, [columns, rows]);
    transposed(at, sizes, [rows, columns]).and_then(back).as_ref() == Some(at)
}

/// The same element in the transposed array, if each term of `at` moves along only rows or only columns.
fn transposed(at: &Address, sizes: &[usize], [rows, columns]: [i64; 2]) -> Option<Address> {
    let along: Vec<_> = at.terms.iter().copied().filter(|term| term.1 % columns != 0).collect();
    along.iter().all(|term| (term.0.0 as usize) < sizes.len()).then_some(())?;
    let column = at.offset.rem_euclid(columns);
    let (least, most) = reach(column, &along, sizes);
    let turned = |stride: i64| if stride % columns == 0 { stride / columns } else { stride * rows };
    (least >= 0 && most < columns).then(|| Address {
        buffer: at.buffer,
        offset: at.offset.div_euclid(columns) + column * rows,
        terms: at.terms.iter().map(|&(x, stride)| (x, turned(stride))).collect(),
    })
}

fn turn(stage: &mut ComputeStage, buffer: BufferId, shape: [i64; 2]) {
    let loads = stage.body.code.iter_mut().filter_map(|inst| match inst {
        Inst::Load(at) => Some(at),
        _ => None,
    });
    for at in loads.chain(stage.writes.iter_mut().map(|write| &mut write.0)) {
        if at.buffer == buffer {
            *at = transposed(at, &stage.sizes, shape).expect("candidates can be turned both ways");
        }
    }
}

/// With vectors along its best axis.
fn price(nest: &[ComputeStage]) -> u128 {
    let levels = merged(nest.iter(), 0..nest[0].rank());
    let prices = levels.iter().filter(|level| level.count > SHORT).map(|level| {
        nest.iter().map(|stage| stage.price_along(level.axis, level.count)).sum::<u64>()
    });
    u128::from(prices.min().unwrap_or(0)) * nest[0].points(0) as u128
}
