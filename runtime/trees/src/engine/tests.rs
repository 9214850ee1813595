//! Every method, with and without AVX2, against following the nodes one by one.

use ferrax_ir::host::Alone;

use super::*;
use crate::tree::{Stored, StoredTest, StoredTree};
use crate::{NodeKind, Schema};

const SPECIAL: [f32; 12] = [
    f32::NAN,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::MAX,
    0.0,
    -0.0,
    1e-45,
    -1e-45,
    -0.5,
    2.5,
    16_777_216.0,
    3e9,
];

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % end
    }

    /// Often equal to another, so that values meet thresholds exactly.
    fn number(&mut self) -> f32 {
        match self.below(4) {
            0 => SPECIAL[self.below(SPECIAL.len())],
            1 => self.below(2000) as f32 / 50.0 - 3.0,
            _ => self.below(40) as f32,
        }
    }
}

fn random_tree(random: &mut Random, features: usize, outputs: usize, categories: bool) -> Tree {
    let splits = [0, 1, 5, 63, 200, 255, 256, 600][random.below(8)];
    let (shape, mut children, mut open) = (random.below(3), vec![None], vec![0]);
    for _ in 0..splits {
        let at = [0, random.below(open.len()), open.len() - 1][shape];
        children[open.remove(at)] = Some(children.len() as i64);
        open.extend([children.len(), children.len() + 1]);
        children.extend([None, None]);
    }
    let output = (outputs == 1 || random.below(2) == 0).then(|| random.below(outputs));
    let width = output.map_or(outputs, |_| 1);
    let values: Vec<_> =
        (0..children.len() * width).map(|_| random.below(9999) as f32 / 77.0).collect();
    let codes: Vec<_> = (0..60).map(|_| random.below(35) as i64).collect();
    let node = |(at, left): (usize, &Option<i64>)| match *left {
        None => Stored::Leaf(&values[at * width..][..width]),
        Some(left) => Stored::Split {
            children: if random.below(2) == 0 { [left, left + 1] } else { [left + 1, left] },
            feature: random.below(features) as i64,
            test: match random.number() {
                _ if categories && random.below(3) == 0 => {
                    StoredTest::Among(&codes[random.below(30)..][..random.below(20)])
                }
                threshold => StoredTest::Below(if threshold.is_nan() { 1.0 } else { threshold }),
            },
            missing_left: random.below(2) == 0,
        },
    };
    let nodes: Vec<_> = children.iter().enumerate().map(node).collect();
    let (node, statistics) = (&|at: usize| Ok(nodes[at]), &|_| (0.0, 0.0));
    Tree::check(0, &StoredTree { nodes: nodes.len(), output, node, statistics }, features).unwrap()
}

fn leaf<'a>(tree: &'a Tree, row: &[f32]) -> &'a [f32] {
    let mut at = 0;
    loop {
        let split = match &tree.nodes[at].kind {
            NodeKind::Leaf(start) => return &tree.values[*start as usize..][..tree.width()],
            NodeKind::Split(split) => split,
        };
        let x = row[split.feature as usize];
        let goes_left = match &split.test {
            _ if x.is_nan() => split.missing_left,
            Test::Below(threshold) => x < *threshold,
            Test::Among(codes) => x < 0.0 || !codes.contains(&(x as u32)),
        };
        at = split.left as usize + usize::from(!goes_left);
    }
}

fn margins(forest: &Forest, trees: Range<usize>, row: &[f32]) -> Vec<f32> {
    let mut sums = forest.start.clone();
    for tree in &forest.trees()[trees] {
        let sums = sums[tree.output.unwrap_or(0)..].iter_mut();
        sums.zip(leaf(tree, row)).for_each(|(sum, value)| *sum += value);
    }
    sums
}

#[test]
fn every_method_finds_the_same_leaves() {
    for seed in 0..60 {
        let random = &mut Random(seed);
        let (features, outputs) = (1 + random.below(9), 1 + random.below(3));
        let (count, rows) = (random.below(12), [1, 2, 9, 100, 256, 530][random.below(6)]);
        let trees =
            (0..count).map(|_| random_tree(random, features, outputs, seed % 2 == 0)).collect();
        let (schema, start) = (Schema { features, ..Schema::default() }, vec![0.25; outputs]);
        let pace = Pace::new(&Alone);
        let forest =
            Forest::new(schema, Link::Identity, start, trees, vec![0, count], &pace).unwrap();
        let trees = random.below(count / 3 + 1)..count;
        let x: Vec<_> = (0..rows * features).map(|_| random.number()).collect();
        let expected: Vec<_> =
            x.chunks(features).flat_map(|row| margins(&forest, trees.clone(), row)).collect();

        let by_column: Vec<_> =
            (0..x.len()).map(|at| f64::from(x[at % rows * features + at / rows])).collect();
        let is_stored = |at: &usize| !x[*at].is_nan() || at.is_multiple_of(2);
        let stored: Vec<_> = (0..x.len()).filter(is_stored).collect();
        let sparse = Sparse {
            values: &stored.iter().map(|at| x[*at]).collect::<Vec<_>>(),
            features: &stored.iter().map(|at| (at % features) as i32).collect::<Vec<_>>(),
            starts: &(0..=rows)
                .map(|row| stored.partition_point(|at| *at < row * features) as i64)
                .collect::<Vec<_>>(),
            width: features,
        };
        let shape = [rows, features];
        // SAFETY: both vectors have this shape, in these orders.
        let tables = unsafe {
            [
                Rows::Dense(Dense::new(
                    x.as_ptr().cast(),
                    false,
                    shape,
                    [4 * features as isize, 4],
                )),
                Rows::Dense(Dense::new(
                    by_column.as_ptr().cast(),
                    true,
                    shape,
                    [8, 8 * rows as isize],
                )),
                Rows::Sparse(sparse),
            ]
        };

        let sieve = Sieve::new(forest.trees(), &forest.engine.columns).unwrap();
        let methods = [(0, None), (3, None), (8, None), (8, Some(&sieve))];
        for (turn, (shift, sieve)) in methods.into_iter().enumerate() {
            for (kind, rows) in tables.into_iter().enumerate() {
                let has_avx2 = has_avx2() && (turn + kind + seed as usize / 2).is_multiple_of(2);
                let (forest, trees) = (&forest, trees.clone());
                let job = Job { forest, trees, link: Link::Identity, rows, margins: None };
                let mut out = vec![MaybeUninit::new(f32::NAN); expected.len()];
                job.run_by(Method { shift, sieve, has_avx2 }, &Alone, &mut out).unwrap();
                // SAFETY: all elements began as NaN.
                let found: Vec<_> = out.iter().map(|x| unsafe { x.assume_init() }).collect();
                assert!(found == expected, "seed {seed}, method {turn}, table {kind}");
            }
        }
    }
}
