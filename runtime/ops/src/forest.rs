//! Prediction by a forest of decision trees.

use ferrax_ir::host::Host;
use ferrax_ir::primitives::{Algebra, Code};
use ferrax_ir::transform::{Axis, Batched, Dual, bind_each, bind_spread};
use ferrax_ir::{
    Array, Combine, Cx, Op, Primitive, Result, Tangent, Target, Type, Value, bail, primitive,
};
use ferrax_trees::{Forest, Link, Predict};

primitive! {
    /// Takes a table and, optionally, margins to start from, as [`Predict`] describes them.
    ForestPrediction("forest") {
        /// Two predictions are equal only if this is the same `Code`.
        forest: Code<Forest>,
        /// The trees `start..stop` take part.
        start: usize,
        stop: usize,
        link: Link,
        sparse: bool,
    }
}

impl ForestPrediction {
    /// `forest` is that of `predict`.
    pub fn new(forest: Code<Forest>, predict: &Predict) -> Self {
        let (start, stop) = (predict.trees.start, predict.trees.end);
        Self { forest, start, stop, link: predict.link, sparse: predict.is_sparse }
    }

    pub fn routine(&self) -> Predict {
        let (forest, trees) = (self.forest.get().clone(), self.start..self.stop);
        Predict { forest, trees, link: self.link, is_sparse: self.sparse }
    }
}

impl Primitive for ForestPrediction {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![self.routine().infer(operands)?])
    }

    fn decomposes(&self, _: &Target, _: &[&Type]) -> bool {
        false
    }

    fn run(&self, host: &dyn Host, operands: Vec<Value>, _: &[Type]) -> Result<Vec<Value>> {
        Ok(vec![self.routine().run(host, &operands)?])
    }

    /// Trees are flat between their thresholds, so only the starting margins have a slope.
    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let margins = operands.get(self.routine().table_operands());
        let Some(change) = margins.and_then(|x| x.tangent.as_ref()) else { return Ok(None) };
        let algebra = Algebra::new(cx);
        let (t, y) = (algebra.term(change), algebra.term(result));
        let tangent = match (self.link, self.forest.get().outputs()) {
            (Link::Identity, _) | (Link::Sorted | Link::Gaps, 1) => t,
            (Link::Sigmoid, _) => t * (y * (1.0 - y)),
            (Link::Exp, _) => t * y,
            (Link::Softmax, 2..) => {
                let last = result.rank() - 1;
                let sum =
                    |cx: &Cx, x: &Array| cx.expand(&cx.reduce(x, vec![last], Combine::Add)?, last);
                (t - (t * y).then(sum)) * y
            }
            (Link::Softmax | Link::Argmax | Link::Step, _) => return Ok(None),
            (Link::Sorted | Link::Gaps, _) => bail!(
                Unsupported,
                "ordered quantiles and expectiles have no derivative here.\n\
                 Fix: differentiate the margins, with output_margin=True."
            ),
        };
        tangent.array().map(Some)
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        match self.sparse {
            true => bind_each(cx, op, axis, operands),
            false => bind_spread(cx, op.clone(), axis, operands),
        }
    }
}
