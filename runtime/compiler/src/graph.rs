//! The array graph: scalar operations over whole arrays, and views between them.
//!
//! Every node holds real scalars, so a complex array is two nodes. Nodes are merged and folded as
//! they are added, and operands always come first. A node that is stored is row-major.

use std::rc::Rc;

use ferrax_ir::scalar::Reg;
use ferrax_ir::{Combine, DType, Target};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::fold::Folder;
use crate::kernel::{BufferId, Inst};
use crate::linear::Linear;

/// An index into [`ArrayGraph::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The buffer that holds this node, in a kernel that is being written.
    pub fn buffer(self) -> BufferId {
        BufferId(self.0)
    }
}

impl BufferId {
    /// Undoes [`NodeId::buffer`].
    pub(crate) fn node(self) -> NodeId {
        NodeId(self.0)
    }
}

pub type NodeSizes = Rc<[usize]>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum NodeOp {
    /// An input, or a result of the call that is its operand.
    Memory,
    /// A step that is not a stage, or a barrier. The operands are the buffers that it waits for.
    Call,
    /// `Reg(i)` stands for operand `i`, which has this node's sizes or rank 0.
    Scalar(Inst),
    /// Each element is its own index. It has one axis.
    Iota,
    /// The operand's index along each of its axes, in terms of this node's.
    View(Rc<[Linear]>),
    /// `axes` is a set of the operand's axes, none of them of size 1.
    Reduce { axes: Rc<[usize]>, combine: Combine },
    /// Each operand is written to these positions, in terms of its axes. Together they cover the
    /// node exactly once.
    Assemble(Rc<[Linear]>),
    /// Operands: a stored node, then indices that are known to be in bounds.
    Gather(Rc<MovingWindow>),
    /// Operands: the stored node to start from, whether the window fits, its indices, then the
    /// updates, in two parts if they are pairs.
    Scatter(Rc<ScatterSpec>),
}

/// A position in a buffer that moves with index operands.
#[derive(PartialEq, Eq, Hash)]
pub struct MovingWindow {
    pub position: Linear,
    /// One for each index.
    pub strides: Vec<i64>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct ScatterSpec {
    pub window: MovingWindow,
    /// The sizes of the updates. Windows may overlap along the first `ordered`.
    pub sizes: NodeSizes,
    pub ordered: usize,
    /// Whether each position along the first long axis updates a part of its own, as under `vmap`.
    pub is_batched: bool,
    pub combine: Option<Combine>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ArrayNode {
    pub op: NodeOp,
    pub dtype: DType,
    pub sizes: NodeSizes,
    pub operands: SmallVec<[NodeId; 3]>,
}

impl ArrayNode {
    pub fn elements(&self) -> usize {
        self.sizes.iter().product()
    }

    /// Whether it would matter to keep many such nodes in memory at once: half a megabyte of `f32`.
    pub fn is_large_temporary(&self) -> bool {
        let is_input = self.op == NodeOp::Memory && self.operands.is_empty();
        !is_input && self.elements() >= 1 << 17
    }
}

pub struct ArrayGraph {
    pub target: Target,
    /// The latest barrier that the equation being lowered depends on. New nodes wait for it, and merge
    /// only with others that do.
    pub barrier: Option<NodeId>,
    /// That barrier, for each node.
    barriers: Vec<Option<NodeId>>,
    pub nodes: Vec<ArrayNode>,
    /// Whether each node must lie in memory. Fusion stores more where that pays.
    pub stored: Vec<bool>,
    /// Whether each node's value depends only on the row-major position that an index stands for,
    /// so that an index may run past the end of one axis into the next.
    flat: Vec<bool>,
    known: FxHashMap<(ArrayNode, Option<NodeId>), NodeId>,
    scalar: NodeSizes,
}

impl std::ops::Index<NodeId> for ArrayGraph {
    type Output = ArrayNode;

    fn index(&self, id: NodeId) -> &ArrayNode {
        &self.nodes[id.index()]
    }
}

impl ArrayGraph {
    pub fn new(target: &Target) -> Self {
        Self {
            target: *target,
            barrier: None,
            barriers: Vec::new(),
            nodes: Vec::new(),
            stored: Vec::new(),
            flat: Vec::new(),
            known: FxHashMap::default(),
            scalar: NodeSizes::default(),
        }
    }

    /// Adds a node that is equal to no other.
    pub fn push(&mut self, node: ArrayNode) -> NodeId {
        let stored = matches!(
            node.op,
            NodeOp::Memory | NodeOp::Call | NodeOp::Reduce { .. } | NodeOp::Scatter(_)
        );
        let id = NodeId(self.nodes.len() as u32);
        self.nodes.push(node);
        self.stored.push(stored);
        self.barriers.push(self.barrier);
        let node = &self[id];
        let flat = stored
            || node.sizes.iter().filter(|&&size| size != 1).count() <= 1
            || match node.op {
                NodeOp::Scalar(_) => node.operands.iter().all(|x| self.flat[x.index()]),
                NodeOp::View(_) => self.can_merge(id, 0..node.sizes.len()),
                // An index that runs past an axis lies in no one piece, so the node will be stored.
                NodeOp::Assemble(_) => true,
                _ => false,
            };
        self.flat.push(flat);
        id
    }

    pub fn add(
        &mut self,
        op: NodeOp,
        dtype: DType,
        sizes: NodeSizes,
        operands: SmallVec<[NodeId; 3]>,
    ) -> NodeId {
        let key = (ArrayNode { op, dtype, sizes, operands }, self.barrier);
        if let Some(&id) = self.known.get(&key) {
            return id;
        }
        let id = self.push(key.0.clone());
        self.known.insert(key, id);
        id
    }

    pub fn memory(&mut self, dtype: DType, sizes: &[usize], call: Option<NodeId>) -> NodeId {
        self.push(ArrayNode {
            op: NodeOp::Memory,
            dtype,
            sizes: sizes.into(),
            operands: call.into_iter().collect(),
        })
    }

    pub fn step(&mut self, operands: SmallVec<[NodeId; 3]>) -> NodeId {
        self.push(ArrayNode { op: NodeOp::Call, dtype: DType::Bool, sizes: [].into(), operands })
    }

    /// The nodes that are used, given what [`count_uses`](Self::count_uses) says.
    pub fn live(uses: &[u32]) -> impl DoubleEndedIterator<Item = NodeId> {
        (0..uses.len() as u32).map(NodeId).filter(|id| uses[id.index()] > 0)
    }

    /// How often `roots` and what they need use each node, where 0 means dead.
    pub fn count_uses(&self, roots: impl Iterator<Item = NodeId>) -> Vec<u32> {
        let mut uses = vec![0; self.nodes.len()];
        roots.for_each(|root| uses[root.index()] += 1);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if uses[index] > 0 {
                node.operands.iter().for_each(|x| uses[x.index()] += 1);
            }
        }
        uses
    }

    /// The barrier that `x` waits for.
    pub fn barrier_before(&self, x: NodeId) -> Option<NodeId> {
        self.barriers[x.index()]
    }

    pub fn is_stored(&self, x: NodeId) -> bool {
        self.stored[x.index()]
    }

    pub fn store(&mut self, x: NodeId) {
        self.stored[x.index()] = true;
        self.flat[x.index()] = true;
    }

    pub fn view(&mut self, mut x: NodeId, sizes: &[usize], mut index: Vec<Linear>) -> NodeId {
        if sizes.contains(&0) {
            return self.empty(self[x].dtype, sizes);
        }
        if let NodeOp::View(inner) = &self[x].op {
            index = inner.iter().map(|linear| linear.substitute(&index)).collect();
            x = self[x].operands[0];
        }
        if *self[x].sizes == *sizes && index == Linear::identity(sizes) {
            return x;
        }
        self.add(NodeOp::View(index.into()), self[x].dtype, sizes.into(), smallvec![x])
    }

    pub fn empty(&mut self, dtype: DType, sizes: &[usize]) -> NodeId {
        self.add(NodeOp::Assemble(Rc::new([])), dtype, sizes.into(), smallvec![])
    }

    /// By NumPy's rule.
    pub fn broadcast(&mut self, x: NodeId, sizes: &[usize]) -> NodeId {
        let own = &self[x].sizes;
        if **own == *sizes {
            return x;
        }
        let added = sizes.len() - own.len();
        let index =
            own.iter().enumerate().map(|(axis, &size)| Linear::axis(added + axis, size)).collect();
        self.view(x, sizes, index)
    }

    /// `x` as the operand of a scalar operation over `sizes`. If all its elements are the same, it
    /// becomes a scalar, so that work on it is done once.
    pub fn operand(&mut self, x: NodeId, sizes: &[usize]) -> NodeId {
        let uniform = match &self[x].op {
            NodeOp::View(index) => index.iter().all(|linear| linear.terms.is_empty()),
            _ => self[x].sizes.is_empty(),
        };
        if uniform {
            self.view(x, &[], vec![Linear::default(); self[x].sizes.len()])
        } else {
            let x = self.broadcast(x, sizes);
            self.spread_within_groups(x)
        }
    }

    /// If `x` has one value for each of a few short groups of columns, and the same in many rows, this
    /// stores one whole row. The last two axes can then be read as one, which fills vectors.
    fn spread_within_groups(&mut self, x: NodeId) -> NodeId {
        let sizes = self[x].sizes.clone();
        let [ref outer @ .., 2..=32, 4..16] = sizes[..] else { return x };
        let (position, groups) = (self.locate(x).1, outer.len());
        if position.stride(groups) == 0 || position.stride(groups + 1) != 0 {
            return x;
        }
        let mut own = sizes.to_vec();
        (0..groups).filter(|&axis| position.stride(axis) == 0).for_each(|axis| own[axis] = 1);
        if self[x].elements() < 256 * own.iter().product::<usize>() {
            return x;
        }
        let row = self.view(x, &own, Linear::identity(&own));
        let row = self.whole(row);
        self.broadcast(row, &sizes)
    }

    /// The part of `x` at `position` along `axis`, without that axis.
    pub fn pick(&mut self, x: NodeId, axis: usize, position: usize) -> NodeId {
        let mut sizes = self[x].sizes.to_vec();
        sizes.remove(axis);
        let mut index = Linear::identity(&sizes);
        index.insert(axis, Linear::constant(position as i64));
        self.view(x, &sizes, index)
    }

    pub fn transpose(&mut self, x: NodeId, permutation: &[usize]) -> NodeId {
        let sizes: Vec<usize> = permutation.iter().map(|&axis| self[x].sizes[axis]).collect();
        let mut index = vec![Linear::default(); sizes.len()];
        for (axis, &source) in permutation.iter().enumerate() {
            index[source] = Linear::axis(axis, sizes[axis]);
        }
        self.view(x, &sizes, index)
    }

    /// `x` is not empty. It is stored only if axes are merged that cannot be read as one.
    pub fn reshape(&mut self, mut x: NodeId, sizes: &[usize]) -> NodeId {
        let own = self[x].sizes.clone();
        let mut index = vec![Linear::default(); own.len()];
        let (mut from, mut to) = (own.len(), sizes.len());
        // Pair off the shortest runs of axes that hold as many elements, from the last.
        while let Some(last) = own[..from].iter().rposition(|&size| size > 1) {
            let (mut held, mut covered) = (own[last], 1);
            from = last;
            while covered != held {
                if covered < held {
                    to -= 1;
                    index[last].add(&Linear::axis(to, sizes[to]), covered as i64);
                    covered *= sizes[to];
                } else {
                    from -= 1;
                    held *= own[from];
                }
            }
            if from < last && !self.can_merge(x, from..last + 1) {
                x = self.whole(x);
                x = self.view(x, &own, self.spread(x, Linear::dense(&own)));
            }
        }
        self.view(x, sizes, index)
    }

    /// Whether `axes` can be read as one, by letting the index of the last run past its size.
    fn can_merge(&self, x: NodeId, axes: std::ops::Range<usize>) -> bool {
        if !matches!(self[x].op, NodeOp::View(_)) {
            return self.flat[x.index()];
        }
        let (base, position) = self.locate(x);
        let mut expected = None;
        self.flat[base.index()]
            && axes.rev().filter(|&axis| self[x].sizes[axis] > 1).all(|axis| {
                let stride = position.stride(axis);
                expected
                    .replace(stride * self[x].sizes[axis] as i64)
                    .is_none_or(|next| next == stride)
            })
    }

    /// The index of a row-major `position` in a stored node. All of it goes on the last long axis.
    pub fn spread(&self, x: NodeId, position: Linear) -> Vec<Linear> {
        let sizes = &self[x].sizes;
        let mut index = vec![Linear::default(); sizes.len()];
        if let Some(last) = sizes.iter().rposition(|&size| size > 1) {
            index[last] = position;
        }
        index
    }

    /// The node beneath any view, and the position in it of each element of `x`.
    pub fn locate(&self, x: NodeId) -> (NodeId, Linear) {
        match &self[x].op {
            NodeOp::View(index) => {
                let base = self[x].operands[0];
                (base, Linear::position(&self[base].sizes, index))
            }
            _ => (x, Linear::dense(&self[x].sizes)),
        }
    }

    /// A stored node that holds the elements of `x` in any layout, and their positions in it.
    pub fn addressable(&mut self, x: NodeId) -> (NodeId, Linear) {
        let (base, position) = self.locate(x);
        if !self.is_stored(base) && self[base].elements() > self[x].elements() {
            return (self.whole(x), Linear::dense(&self[x].sizes));
        }
        self.store(base);
        (base, position)
    }

    /// A stored node that holds the elements of `x` in order, and no others.
    pub fn whole(&mut self, x: NodeId) -> NodeId {
        let (base, position) = self.locate(x);
        let dense = Linear::dense(&self[x].sizes);
        if position == dense && self[base].elements() == self[x].elements() {
            self.store(base);
            return base;
        }
        let copy = self.add(
            NodeOp::Assemble(Rc::new([dense])),
            self[x].dtype,
            self[x].sizes.clone(),
            smallvec![x],
        );
        self.store(copy);
        copy
    }

    /// A node that is made of `pieces`, each with its index in the whole.
    pub fn assembly(
        &self,
        dtype: DType,
        sizes: &[usize],
        mut pieces: Vec<(NodeId, Vec<Linear>)>,
    ) -> ArrayNode {
        pieces.retain(|piece| self[piece.0].elements() > 0);
        let positions = pieces.iter().map(|piece| Linear::position(sizes, &piece.1)).collect();
        let operands = pieces.iter().map(|piece| piece.0).collect();
        ArrayNode { op: NodeOp::Assemble(positions), dtype, sizes: sizes.into(), operands }
    }

    pub fn assemble(
        &mut self,
        dtype: DType,
        sizes: &[usize],
        pieces: Vec<(NodeId, Vec<Linear>)>,
    ) -> NodeId {
        let node = self.assembly(dtype, sizes, pieces);
        match *node.operands {
            [only] if self[only].sizes == node.sizes => only,
            _ => self.add(node.op, dtype, node.sizes, node.operands),
        }
    }
}

impl Folder for ArrayGraph {
    type Id = NodeId;

    fn type_of(&self, x: NodeId) -> DType {
        self[x].dtype
    }

    fn bits(&self, x: NodeId) -> Option<u64> {
        if let NodeOp::Scalar(Inst::Const(bits)) = self[x].op { Some(bits) } else { None }
    }

    fn intern(&mut self, inst: Inst<NodeId>, dtype: DType) -> NodeId {
        let mut operands = SmallVec::new();
        let inst = inst.map(|x| {
            operands.push(x);
            Reg(operands.len() as u32 - 1)
        });
        let sizes = operands.iter().map(|&x| &self[x].sizes).find(|sizes| !sizes.is_empty());
        self.add(NodeOp::Scalar(inst), dtype, sizes.unwrap_or(&self.scalar).clone(), operands)
    }
}
