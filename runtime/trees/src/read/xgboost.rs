//! The layout of XGBoost's models, from 1.3 to 3.x.

use std::collections::BTreeMap;

use ferrax_ir::{Result, bail, ensure, joined};

use super::document::{DocumentItem, NamedItem};
use super::{SAVE_AGAIN, trees};
use crate::forest::{MOST_FEATURES, are_distinct, check_outputs};
use crate::pace::Pace;
use crate::tree::{damaged, require};
use crate::{Forest, Labels, Link, ModelOrigin, Schema, Tree};

pub fn forest(root: &DocumentItem<'_>, pace: &Pace<'_>) -> Result<Forest> {
    // A snapshot holds the model beside the settings of its training.
    let root = NamedItem::root(root).optional("Model")?.unwrap_or(NamedItem::root(root));
    let Some(learner) = root.optional("learner")? else {
        bail!(Value, "this is not an XGBoost model: it has no `learner`.\n{SAVE_AGAIN}")
    };
    ensure!(
        learner.optional("learner_train_param")?.is_none(),
        Value,
        "this is the output of save_config, which has no trees.\n{SAVE_AGAIN}"
    );
    let origin = origin(root, learner)?;
    let (model, weights) = booster(learner.get("gradient_booster")?)?;
    let Some(link) = Link::of_objective(&origin.objective, origin.version) else {
        bail!(
            Value,
            "the model has the unknown objective {:?}, so its margins cannot be turned into \
             predictions.\nFix: predict with XGBoost, or see whether a newer ferrax knows it.",
            shortened(&origin.objective)
        )
    };
    let parameters = learner.get("learner_model_param")?;
    let start = starting_margins(parameters, link)?;
    let schema = Schema {
        features: parameters.get("num_feature")?.count()?,
        names: texts(learner.optional("feature_names")?)?,
        types: texts(learner.optional("feature_types")?)?,
        labels: model.optional("cats")?.map_or(Ok(BTreeMap::new()), labels)?,
    };
    let mut trees = all_trees(model, schema.features.min(MOST_FEATURES), pace)?;
    if let Some(weights) = weights {
        weigh(&mut trees, &weights.floats()?, origin.version)?;
    }
    let rounds = rounds(model, &trees, start.len(), &origin)?;
    let mut forest = Forest::new(schema, link, start, trees, rounds, pace)?;
    forest.origin = origin;
    Ok(forest)
}

fn shortened(text: &str) -> String {
    text.chars().take(60).collect()
}

fn origin(root: NamedItem<'_>, learner: NamedItem<'_>) -> Result<ModelOrigin> {
    let Ok(version) = <[i64; 3]>::try_from(root.get("version")?.integers()?) else {
        return Err(damaged("`version` is not three numbers"));
    };
    ensure!(
        ([1, 3, 0]..[4, 0, 0]).contains(&version),
        Value,
        "the model was saved by XGBoost {}, and ferrax reads those of 1.3 to 3.x.\n\
         Fix: load it with one of those versions, and save it again.",
        joined(version, ".")
    );
    let mut attributes = BTreeMap::new();
    if let Some(stored) = learner.optional("attributes")? {
        for (name, value) in stored.members()? {
            let text = value.text().map(String::from);
            attributes.insert(name.into(), text.or_else(|_| value.count().map(|n| n.to_string()))?);
        }
    }
    let objective = learner.get("objective")?.get("name")?.text()?.into();
    Ok(ModelOrigin { version, objective, attributes })
}

/// What holds the trees, and their weights if some were dropped in training.
fn booster(booster: NamedItem<'_>) -> Result<(NamedItem<'_>, Option<NamedItem<'_>>)> {
    match booster.get("name")?.text()? {
        "gbtree" => {
            let model = booster.get("model")?;
            // 3.3 keeps the weights beside the model, and 3.4 inside it.
            Ok((model, booster.optional("weight_drop")?.or(model.optional("weight_drop")?)))
        }
        "dart" => Ok((booster.get("gbtree")?.get("model")?, Some(booster.get("weight_drop")?))),
        "gblinear" => bail!(
            Value,
            "the model's booster is gblinear, which is linear and has no trees.\n\
             Fix: multiply by its weights with ferrax.numpy, or train with booster=\"gbtree\"."
        ),
        other => bail!(Value, "the model has the unknown booster {:?}.", shortened(other)),
    }
}

fn starting_margins(parameters: NamedItem<'_>, link: Link) -> Result<Vec<f32>> {
    let count = |name| parameters.count_of(name).map(|count| count.unwrap_or(1));
    let outputs = count("num_class")?.max(count("num_target")?).max(1);
    check_outputs(outputs)?;
    let mut scores = parameters.get("base_score")?.numbers_in_text()?;
    if let [score] = scores[..] {
        scores.resize(outputs, score);
    }
    require!(scores.len() == outputs, "it has {} base scores for {outputs} outputs", scores.len());
    link.invert(&mut scores);
    require!(!scores.iter().any(|x| x.is_nan()), "its objective cannot start from its base_score");
    Ok(scores)
}

fn texts(list: Option<NamedItem<'_>>) -> Result<Vec<String>> {
    list.map_or(Ok(Vec::new()), |list| list.list()?.map(|item| Ok(item.text()?.into())).collect())
}

fn labels(categories: NamedItem<'_>) -> Result<BTreeMap<usize, Labels>> {
    let mut all = BTreeMap::new();
    for (feature, column) in categories.get("enc")?.list()?.enumerate() {
        let values = column.get("values")?.integers()?;
        let labels = match column.optional("offsets")?.map(NamedItem::integers).transpose()? {
            Some([] | [_]) => continue,
            Some(offsets) => text_labels(feature, offsets, values)?,
            None if values.is_empty() => continue,
            None => integer_labels(column.get("type")?.count()?, values),
        };
        all.insert(feature, labels);
    }
    Ok(all)
}

fn text_labels(feature: usize, offsets: &[i64], values: &[i64]) -> Result<Labels> {
    let inside = |offset: &i64| (0..=values.len() as i64).contains(offset);
    require!(
        offsets.is_sorted() && offsets.iter().all(inside),
        "the labels of feature {feature} have offsets that are out of range"
    );
    let label = |ends: &[i64]| {
        let bytes = values[ends[0] as usize..ends[1] as usize].iter().map(|byte| *byte as u8);
        String::from_utf8(bytes.collect()).ok()
    };
    // Labels that were cut in the wrong places can also come out equal.
    let labels = offsets.windows(2).map(label).collect::<Option<Vec<_>>>();
    Ok(labels.filter(|labels| are_distinct(labels)).map_or(Labels::Garbled, Labels::Text))
}

/// UBJSON stores wide unsigned integers as the signed ones with the same bits.
fn integer_labels(kind: usize, values: &[i64]) -> Labels {
    const UINT16: usize = 12;
    const UINT32: usize = 14;
    let mask = match kind {
        UINT16 => u16::MAX.into(),
        UINT32 => u32::MAX.into(),
        _ => -1,
    };
    Labels::Integers(values.iter().map(|value| value & mask).collect())
}

fn all_trees(model: NamedItem<'_>, features: usize, pace: &Pace<'_>) -> Result<Vec<Tree>> {
    let (stored, outputs) = (model.get("trees")?.list()?, model.get("tree_info")?.integers()?);
    let count = stored.len();
    require!(outputs.len() == count, "`tree_info` has {} entries for {count} trees", outputs.len());
    if let Some(parameters) = model.optional("gbtree_model_param")? {
        let stated = parameters.count_of("num_trees")?.unwrap_or(count);
        require!(stated == count, "it has {count} trees, but `num_trees` is {stated}");
    }
    // A tree's place is its id, wherever it stands in the list.
    let mut trees: Vec<_> = (0..count).map(|_| None).collect();
    for (position, tree) in stored.enumerate() {
        let number = tree.as_tree(position).count_of("id")?.unwrap_or(position);
        require!(
            trees.get(number).is_some_and(Option::is_none),
            "tree {position} has the id {number}, which is taken or out of range"
        );
        let output = outputs[number];
        require!(output >= 0, "tree {number} adds to output {output}, which is out of range");
        let tree = trees::read(tree.as_tree(number), number, output as usize, features)?;
        pace.count(tree.nodes.len())?;
        trees[number] = Some(tree);
    }
    Ok(trees.into_iter().flatten().collect())
}

fn weigh(trees: &mut [Tree], weights: &[f32], version: [i64; 3]) -> Result<()> {
    // From 3.3 on, training may go on without dropout, and later trees then have no weight.
    let (given, count) = (weights.len(), trees.len());
    require!(
        given == count || given < count && version >= [3, 3, 0],
        "`weight_drop` has {given} entries for {count} trees"
    );
    for (number, (tree, weight)) in trees.iter_mut().zip(weights).enumerate() {
        require!(weight.is_finite(), "tree {number} has the weight {weight}");
        tree.values.iter_mut().for_each(|value| *value *= weight);
    }
    Ok(())
}

/// Before 1.6, a model does not state how many trees a round grows for each output. It shows in
/// the order of the outputs, or in the two forms of the best round, which scikit-learn's
/// wrapper also keeps.
fn parallel_trees(
    trees: &[Tree],
    outputs: usize,
    attributes: &BTreeMap<String, String>,
) -> Option<usize> {
    if outputs > 1 {
        return trees.iter().position(|tree| tree.output != Some(0));
    }
    let wrapper: Option<serde_json::Value> =
        attributes.get("scikit_learn").and_then(|text| serde_json::from_str(text).ok());
    let count = |name: &str| match attributes.get(name) {
        Some(text) => text.parse().ok(),
        None => usize::try_from(wrapper.as_ref()?[name].as_u64()?).ok(),
    };
    let parallel = count("best_ntree_limit")? / count("best_iteration")?.checked_add(1)?;
    (parallel > 0 && trees.len().is_multiple_of(parallel)).then_some(parallel)
}

/// The first tree of each round, then the number of trees.
fn rounds(
    model: NamedItem<'_>,
    trees: &[Tree],
    outputs: usize,
    origin: &ModelOrigin,
) -> Result<Vec<usize>> {
    if let Some(firsts) = model.optional("iteration_indptr")? {
        return Ok(firsts.integers()?.iter().map(|first| *first as usize).collect());
    }
    let parallel = match model.get("gbtree_model_param")?.count_of("num_parallel_tree")? {
        Some(stated) => stated,
        None => parallel_trees(trees, outputs, &origin.attributes).unwrap_or(1),
    };
    require!(parallel > 0, "`num_parallel_tree` is 0");
    let groups = if trees.first().is_some_and(|tree| tree.output.is_none()) { 1 } else { outputs };
    Ok((0..=trees.len()).step_by(parallel.saturating_mul(groups)).collect())
}
