//! A stage: the code that computes one stored array, for one *point* of its domain. The domain is the
//! axes of the array, and those that are reduced away.

use ferrax_ir::Combine;
use ferrax_ir::scalar::{BinaryOp, Reg, UnaryOp};
use ferrax_ir::{DType, Kinds};
use smallvec::SmallVec;

use crate::graph::NodeId;
use crate::kernel::{Address, BufferId, Inst, Kernel};
use crate::linear::stride;

/// A load from this buffer gives its own position, so that an iota is scheduled as any array is.
pub const POSITION: BufferId = BufferId(u32::MAX);
/// Axes up to this size are unrolled, so that vectors run along a longer one.
pub const SHORT: usize = 4;

/// One kernel reads no more large temporaries than this, since all must be in memory at once.
pub const MOST_WAITING: usize = 8;

/// A set of a stage's axes. None has size 1, so there are fewer than 64.
pub type Axes = u64;

pub struct ComputeStage {
    /// The node that is written.
    pub node: NodeId,
    pub sizes: SmallVec<[usize; 4]>,
    /// The axes that are combined away, and how.
    pub reduced: Axes,
    pub combine: Option<Combine>,
    /// A scatter: it updates a copy of this node, and its first `ordered` axes run in order.
    pub claims: Option<NodeId>,
    pub ordered: usize,
    /// The first of those axes may run in any order, since each position updates a part of its own.
    pub is_batched: bool,
    /// Whether it alone writes its node, in row-major order of the axes that it keeps.
    pub whole: bool,
    /// Straight code, whose first registers stand for the axes. Buffers are named by node.
    pub body: Kernel,
    pub writes: SmallVec<[(Address, Reg); 1]>,
    /// The price of one point, in additions.
    pub cost: u64,
    /// The [target's](ferrax_ir::Target::lanes), which prices depend on.
    pub lanes: usize,
    /// The axes that each register varies along.
    varies: Vec<Axes>,
}

/// The rough price of an instruction, where an addition is 1.
pub fn cost(inst: &Inst, dtype: DType) -> u64 {
    use UnaryOp::{Abs, Ceil, Floor, Neg, Not, RoundEven, Sqrt, Trunc};
    match inst {
        Inst::Const(_) | Inst::RangeStart | Inst::Bitcast(_) => 0,
        Inst::Unary(Neg | Abs | Not | Floor | Ceil | Trunc | RoundEven, _) => 1,
        Inst::Binary(BinaryOp::Div, ..) if dtype.is(Kinds::FLOAT) => 6,
        Inst::Unary(Sqrt, _) => 6,
        Inst::Unary(..) | Inst::Binary(BinaryOp::Div | BinaryOp::Rem, ..) => 20,
        Inst::Binary(BinaryOp::Pow | BinaryOp::Atan2, ..) => 40,
        _ => 1,
    }
}

impl ComputeStage {
    pub fn new(node: NodeId, sizes: SmallVec<[usize; 4]>, lanes: usize) -> Self {
        let mut stage = Self {
            node,
            sizes,
            reduced: 0,
            combine: None,
            claims: None,
            ordered: 0,
            is_batched: false,
            whole: true,
            body: Kernel::default(),
            writes: SmallVec::new(),
            cost: 1,
            lanes,
            varies: Vec::new(),
        };
        for _ in 0..stage.sizes.len() {
            stage.body.push(Inst::RangeStart, DType::I64);
        }
        stage
    }

    /// Works out `cost` and `varies`, once the body is finished.
    pub fn measure(&mut self) {
        self.varies = (0..self.rank()).map(|axis| 1 << axis).collect();
        for (inst, &dtype) in self.body.code.iter().zip(&self.body.types).skip(self.rank()) {
            let mut varies = 0;
            inst.for_each_operand(|x| varies |= self.varies[x.0 as usize]);
            self.varies.push(varies);
            self.cost += cost(inst, dtype);
        }
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The points in each row, if the first `rows` axes count rows.
    pub fn points(&self, rows: usize) -> usize {
        self.sizes[rows..].iter().product()
    }

    pub fn work(&self, rows: usize) -> u64 {
        self.cost.saturating_mul(self.points(rows) as u64)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Address> {
        self.addresses()
            .take_while(|at| !std::ptr::eq(*at, self.target()))
            .filter(|at| at.buffer != POSITION)
    }

    pub fn target(&self) -> &Address {
        &self.writes[0].0
    }

    /// Those of all loads, then of all writes.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        let loads = self
            .body
            .code
            .iter()
            .filter_map(|inst| if let Inst::Load(at) = inst { Some(at) } else { None });
        loads.chain(self.writes.iter().map(|write| &write.0))
    }

    /// The axes along which an address depends on a computed index, as that of a gather does.
    pub fn indirect(&self, address: &Address) -> Axes {
        let computed = address.terms.iter().filter(|term| term.0.0 as usize >= self.rank());
        computed.fold(0, |axes, term| axes | self.varies[term.0.0 as usize])
    }

    /// The price of one point, in sixteenths of an addition, if vectors run along `axis` after it
    /// has been merged into one of `size`.
    pub fn price_along(&self, axis: usize, size: usize) -> u64 {
        let is_reduced = self.reduced >> axis & 1 == 1;
        let mut price = 16 * self.cost;
        for address in self.addresses().filter(|address| address.buffer != POSITION) {
            let moves =
                address.terms.iter().fold(0, |axes, term| axes | self.varies[term.0.0 as usize]);
            // In additions. Reversed and alternate elements need shuffles, and others a load each.
            let penalty = match stride(&address.terms, axis) {
                _ if self.indirect(address) >> axis & 1 == 1 => 2 * self.lanes as u64,
                0 | 1 => 0,
                -1 | 2 => 3,
                // Lanes are dearer to store one by one than to load.
                _ if address.buffer == self.node.buffer() => 4 * self.lanes as u64,
                _ => 2 * self.lanes as u64,
            };
            let outside_inner_loops = self.reduced != 0 && !is_reduced && moves & self.reduced == 0;
            price += if outside_inner_loops { penalty } else { 16 * penalty };
        }
        let vectors = size.div_ceil(self.lanes) as u64;
        let ragged = u64::from(!size.is_multiple_of(self.lanes));
        // Starting the loop, masking a ragged end, and combining the lanes of a reduction.
        let per_loop = 16 * (4 + 4 * ragged + if is_reduced { 12 } else { 0 });
        ((u128::from(price) * u128::from(vectors) + u128::from(per_loop)) * self.lanes as u128
            / size as u128) as u64
    }

    /// The axis that vectors would run along if this stage were alone.
    pub fn best_axis(&self) -> Option<usize> {
        let long = (0..self.rank()).rev().filter(|&axis| self.sizes[axis] > SHORT);
        long.min_by_key(|&axis| self.price_along(axis, self.sizes[axis]))
    }
}
