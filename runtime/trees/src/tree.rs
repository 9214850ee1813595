//! One tree, and the checks that make it one.

use ferrax_ir::{Error, Result};

/// Codes from here on are not exact in single precision.
pub const CATEGORY_LIMIT: u32 = 1 << 24;

/// Nodes lie level by level, so the children of the `i`th split are the nodes `2i + 1` and `2i + 2`.
pub struct Tree {
    pub nodes: Vec<TreeNode>,
    /// The values of all leaves, in the order of the nodes.
    pub values: Vec<f32>,
    /// The output that this tree adds to, or `None` if each leaf has a value for every output.
    pub output: Option<usize>,
}

pub struct TreeNode {
    pub kind: NodeKind,
    /// From training: how much the split lowered the loss, and the sum of the Hessians that reached
    /// the node. NaN if unknown.
    pub gain: f32,
    pub cover: f32,
}

pub enum NodeKind {
    /// Where its values start.
    Leaf(u32),
    Split(Split),
}

pub struct Split {
    pub feature: u32,
    pub test: Test,
    pub missing_left: bool,
    /// The right child follows it.
    pub left: u32,
}

pub enum Test {
    /// Smaller values go left.
    Below(f32),
    /// These codes, which ascend, go right.
    Among(Box<[u32]>),
}

/// A node as a file has it, unchecked.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Leaf(&'a [f32]),
    Split { children: [i64; 2], feature: i64, test: StoredTest<'a>, missing_left: bool },
}

#[derive(Clone, Copy)]
pub enum StoredTest<'a> {
    Below(f32),
    Among(&'a [i64]),
}

/// A tree as a file has it. Node 0 is the root, and nodes that it does not reach are ignored.
pub struct StoredTree<'a> {
    pub nodes: usize,
    pub output: Option<usize>,
    pub node: &'a dyn Fn(usize) -> Result<Stored<'a>>,
    /// The gain and the cover.
    pub statistics: &'a dyn Fn(usize) -> (f32, f32),
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Value(format!("the model is damaged: {cause}.\nFix: save or copy it again."))
}

macro_rules! require {
    ($condition:expr, $($cause:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::tree::damaged(format_args!($($cause)*)));
        }
    }};
}

pub(crate) use require;

impl Tree {
    pub(crate) fn check(number: usize, stored: &StoredTree<'_>, features: usize) -> Result<Self> {
        let count = stored.nodes;
        require!(count > 0, "tree {number} has no nodes");
        let mut tree = Self { nodes: Vec::new(), values: Vec::new(), output: stored.output };
        let (mut order, mut parents) = (vec![0], vec![None; count]);
        while let Some(&at) = order.get(tree.nodes.len()) {
            let place = || format!("node {at} of tree {number}");
            let kind = match (stored.node)(at)? {
                Stored::Leaf(values) => {
                    require!(!values.iter().any(|x| x.is_nan()), "{} has the value NaN", place());
                    tree.values.extend(values);
                    NodeKind::Leaf((tree.values.len() - values.len()) as u32)
                }
                Stored::Split { children, feature, test, missing_left } => {
                    require!(
                        (0..features as i64).contains(&feature),
                        "{} splits on feature {feature}, which is out of range for {features} features",
                        place()
                    );
                    let left = order.len() as u32;
                    for child in children {
                        require!(
                            (0..count as i64).contains(&child),
                            "{} has the child {child}, which is out of range for {count} nodes",
                            place()
                        );
                        let child = child as usize;
                        if child == 0 || parents[child].is_some() {
                            let mut ancestors = std::iter::successors(Some(at), |at| parents[*at]);
                            let cause = match ancestors.any(|ancestor| ancestor == child) {
                                true => "which makes a cycle",
                                false => "which is already a child elsewhere",
                            };
                            return Err(damaged(format!(
                                "{} has the child {child}, {cause}",
                                place()
                            )));
                        }
                        parents[child] = Some(at);
                        order.push(child);
                    }
                    let test = Test::check(test, &place)?;
                    NodeKind::Split(Split { feature: feature as u32, test, missing_left, left })
                }
            };
            let (gain, cover) = (stored.statistics)(at);
            tree.nodes.push(TreeNode { kind, gain, cover });
        }
        tree.nodes.shrink_to_fit();
        Ok(tree)
    }

    /// Each split with its node's position.
    pub fn splits(&self) -> impl Iterator<Item = (usize, &Split)> {
        self.nodes.iter().enumerate().filter_map(|(at, node)| match &node.kind {
            NodeKind::Split(split) => Some((at, split)),
            NodeKind::Leaf(_) => None,
        })
    }

    pub fn leaves(&self) -> usize {
        self.nodes.len().div_ceil(2)
    }

    /// How many values a leaf has.
    pub fn width(&self) -> usize {
        self.values.len() / self.leaves()
    }

    /// The most splits on a path.
    pub fn depth(&self) -> usize {
        let (mut depth, mut next_level) = (0, 0);
        for (at, split) in self.splits() {
            if at >= next_level {
                (depth, next_level) = (depth + 1, split.left as usize);
            }
        }
        depth
    }
}

impl Test {
    fn check(stored: StoredTest<'_>, place: &dyn Fn() -> String) -> Result<Self> {
        match stored {
            StoredTest::Below(threshold) => {
                require!(!threshold.is_nan(), "{} has the threshold NaN", place());
                Ok(Self::Below(threshold))
            }
            StoredTest::Among(codes) => {
                if let Some(code) = codes.iter().find(|x| !(0..CATEGORY_LIMIT.into()).contains(*x))
                {
                    let cause = format!("the category {code}, which is not from 0 to 2^24 - 1");
                    return Err(damaged(format!("{} has {cause}", place())));
                }
                let mut codes: Vec<_> = codes.iter().map(|code| *code as u32).collect();
                codes.sort_unstable();
                codes.dedup();
                Ok(Self::Among(codes.into()))
            }
        }
    }
}
