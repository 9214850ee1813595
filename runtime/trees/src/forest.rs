//! A checked ensemble, with the columns that it was trained on.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use ferrax_ir::{Result, ensure};

use crate::engine::Engine;
use crate::pace::Pace;
use crate::tree::require;
use crate::{Link, Tree};

pub const MOST_OUTPUTS: usize = 1 << 16;
pub const MOST_FEATURES: usize = i32::MAX as usize;

pub struct Forest {
    pub schema: Schema,
    pub link: Link,
    /// For each output, the margin before any tree.
    pub start: Vec<f32>,
    pub origin: ModelOrigin,
    trees: Vec<Tree>,
    /// The first tree of each round, then the number of trees.
    rounds: Vec<usize>,
    pub(crate) engine: Engine,
}

/// What a model file says of itself. Predictions do not depend on it.
#[derive(Default)]
pub struct ModelOrigin {
    pub version: [i64; 3],
    pub objective: String,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    pub features: usize,
    /// One for each feature, or none.
    pub names: Vec<String>,
    /// Likewise: `int`, `float`, `i`, `q` or `c`.
    pub types: Vec<String>,
    /// By feature, what its category codes stood for in training.
    pub labels: BTreeMap<usize, Labels>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Labels {
    Text(Vec<String>),
    Integers(Vec<i64>),
    /// Text that is not UTF-8, because the writer cut it short.
    Garbled,
}

impl Schema {
    fn check(&self) -> Result<()> {
        let features = self.features;
        ensure!(
            features <= MOST_FEATURES,
            Value,
            "the model has {features} features, and the limit is {MOST_FEATURES}."
        );
        for (what, count) in [("names", self.names.len()), ("types", self.types.len())] {
            require!(
                count == 0 || count == features,
                "it has {count} {what} for {features} features"
            );
        }
        require!(are_distinct(&self.names), "two features have the same name");
        for (feature, labels) in &self.labels {
            require!(*feature < features, "it has labels for feature {feature} of {features}");
            let distinct = match labels {
                Labels::Text(labels) => are_distinct(labels),
                Labels::Integers(labels) => are_distinct(labels),
                Labels::Garbled => true,
            };
            require!(distinct, "two categories of feature {feature} have the same label");
        }
        Ok(())
    }
}

pub fn are_distinct<T: Eq + std::hash::Hash>(items: &[T]) -> bool {
    items.iter().collect::<HashSet<_>>().len() == items.len()
}

pub fn check_outputs(outputs: usize) -> Result<()> {
    ensure!(
        (1..=MOST_OUTPUTS).contains(&outputs),
        Value,
        "the model has {outputs} outputs, and the limit is from 1 to {MOST_OUTPUTS}."
    );
    Ok(())
}

impl Forest {
    /// `trees` must have been checked against `schema.features`.
    pub(crate) fn new(
        schema: Schema,
        link: Link,
        start: Vec<f32>,
        trees: Vec<Tree>,
        rounds: Vec<usize>,
        pace: &Pace<'_>,
    ) -> Result<Self> {
        schema.check()?;
        let (outputs, count) = (start.len(), trees.len());
        check_outputs(outputs)?;
        for (number, tree) in trees.iter().enumerate() {
            let (output, width) = (tree.output.unwrap_or(0), tree.width());
            require!(
                output < outputs,
                "tree {number} adds to output {output}, which is out of range for {outputs} outputs"
            );
            require!(
                width == tree.output.map_or(outputs, |_| 1),
                "the leaves of tree {number} have {width} values for {outputs} outputs"
            );
        }
        require!(
            rounds.first() == Some(&0) && rounds.last() == Some(&count) && rounds.is_sorted(),
            "its rounds do not divide its {count} trees among them"
        );
        let engine = Engine::new(&trees, pace)?;
        Ok(Self { schema, link, start, origin: ModelOrigin::default(), trees, rounds, engine })
    }

    pub fn trees(&self) -> &[Tree] {
        &self.trees
    }

    pub fn outputs(&self) -> usize {
        self.start.len()
    }

    pub fn rounds(&self) -> usize {
        self.rounds.len() - 1
    }

    /// The round that grew a tree.
    pub fn round_of(&self, tree: usize) -> usize {
        self.rounds.partition_point(|first| *first <= tree) - 1
    }

    /// The trees of the rounds `begin..end`. An `end` of 0 means through the last.
    pub(crate) fn trees_of(&self, begin: usize, end: usize) -> Result<Range<usize>> {
        let rounds = self.rounds();
        ensure!(
            begin.max(end) <= rounds,
            Value,
            "iteration_range=({begin}, {end}) is out of range: the model has {rounds} rounds.\n\
             Fix: count rounds, not trees; an end of 0 means through the last."
        );
        ensure!(
            begin <= end || end == 0,
            Value,
            "iteration_range=({begin}, {end}) is reversed: it ends before it begins.\n\
             Fix: give (first round, one past the last round)."
        );
        Ok(self.rounds[begin]..self.rounds[if end == 0 { rounds } else { end }])
    }

    /// For each feature in use: its number of splits, their total gain and their total cover.
    pub fn importance(&self) -> BTreeMap<u32, [f64; 3]> {
        let mut totals = BTreeMap::<_, [f64; 3]>::new();
        for tree in &self.trees {
            for (at, split) in tree.splits() {
                let (total, node) = (totals.entry(split.feature).or_default(), &tree.nodes[at]);
                total
                    .iter_mut()
                    .zip([1.0, node.gain, node.cover])
                    .for_each(|(sum, x)| *sum += x as f64);
            }
        }
        totals
    }
}
