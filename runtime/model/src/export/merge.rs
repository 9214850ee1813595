//! Makes one of rules that are alike, such as those that each layer of a network defines anew.
//!
//! Rules and functions refer to each other in circles, so they are compared as the states of an
//! automaton are: all with the same text start in one class, which splits until its members refer
//! to the same classes.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use ferrax_ir::{Result, stop};
use serde_json::Value as Json;

use crate::document::{Function, Node, StoredRule, line, tag};

/// An item of one of the two lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ListMember {
    Function(usize),
    StoredRule(usize),
}

type Relink<'a> = &'a mut dyn FnMut(ListMember) -> usize;

fn relink_nodes(nodes: &mut [Node], new: Relink<'_>) {
    fn relink(json: &mut Json, new: Relink<'_>) {
        match json {
            Json::Array(items) => items.iter_mut().for_each(|item| relink(item, new)),
            Json::Object(entries) => {
                for (key, value) in entries {
                    match (key.as_str(), value.as_u64()) {
                        (tag::FUNCTION, Some(at)) => {
                            *value = new(ListMember::Function(at as usize)).into()
                        }
                        (tag::RULE, Some(at)) => {
                            *value = new(ListMember::StoredRule(at as usize)).into()
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    nodes.iter_mut().flat_map(|node| node.attributes.values_mut()).for_each(|x| relink(x, new));
}

fn relink_rule(rule: &mut StoredRule, new: Relink<'_>) {
    rule.cases.iter_mut().for_each(|case| case.function = new(ListMember::Function(case.function)));
}

/// Numbers equal keys alike, in the order in which they first come.
fn classes<T: Hash + Eq>(keys: impl Iterator<Item = T>) -> (Vec<usize>, usize) {
    let mut known = HashMap::new();
    let number = |key| {
        let next = known.len();
        *known.entry(key).or_insert(next)
    };
    (keys.map(number).collect(), known.len())
}

/// The functions and rules that are left, with `nodes` made to refer to those. Each rule also gets
/// the sizes of the rules that it leads to.
pub fn merged(
    nodes: &mut [Node],
    mut functions: Vec<Function>,
    mut rules: Vec<StoredRule>,
) -> Result<(Vec<Function>, Vec<StoredRule>)> {
    if rules.is_empty() {
        return Ok((functions, rules));
    }
    // From here on, the rules are numbered after the functions.
    let first_rule = functions.len();
    let index = |link| match link {
        ListMember::Function(at) => at,
        ListMember::StoredRule(at) => first_rule + at,
    };
    let (mut texts, mut links) = (Vec::new(), vec![Vec::new(); first_rule + rules.len()]);
    for (at, own) in links.iter_mut().enumerate() {
        let mut erase = |link| {
            own.push(index(link));
            0
        };
        texts.push(if let Some(function) = functions.get_mut(at) {
            relink_nodes(&mut function.nodes, &mut erase);
            line(function)
        } else {
            relink_rule(&mut rules[at - first_rule], &mut erase);
            line(&rules[at - first_rule])
        });
    }
    spread_sizes(&mut rules, &links)?;

    let (mut class, mut count) = classes(texts.into_iter());
    loop {
        stop::tick()?;
        let key =
            |at: usize| (class[at], links[at].iter().map(|to| class[*to]).collect::<Vec<_>>());
        let (finer, finer_count) = classes((0..class.len()).map(key));
        if finer_count == count {
            break;
        }
        (class, count) = (finer, finer_count);
    }

    // Classes are numbered by their first members, so a function still follows those that it uses.
    let function_count = class[first_rule];
    let position = |at: usize| if at < first_rule { class[at] } else { class[at] - function_count };
    let restore = |at: usize| {
        let mut targets = links[at].iter();
        move |_| position(*targets.next().expect("the links that were erased"))
    };
    let (mut kept_functions, mut kept_rules) = (Vec::new(), Vec::new());
    for (at, mut function) in functions.into_iter().enumerate() {
        if position(at) == kept_functions.len() {
            relink_nodes(&mut function.nodes, &mut restore(at));
            kept_functions.push(function);
        }
    }
    for (at, mut rule) in (first_rule..).zip(rules) {
        if position(at) == kept_rules.len() {
            relink_rule(&mut rule, &mut restore(at));
            kept_rules.push(rule);
        }
    }
    relink_nodes(nodes, &mut |link| position(index(link)));
    Ok((kept_functions, kept_rules))
}

fn spread_sizes(rules: &mut [StoredRule], links: &[Vec<usize>]) -> Result<()> {
    let first_rule = links.len() - rules.len();
    let mut sizes = vec![BTreeSet::new(); first_rule];
    sizes.extend(rules.iter_mut().map(|rule| std::mem::take(&mut rule.sizes)));
    let mut grew = true;
    while std::mem::take(&mut grew) {
        stop::tick()?;
        for (at, to) in
            links.iter().enumerate().flat_map(|(at, own)| own.iter().map(move |to| (at, *to)))
        {
            let more: Vec<_> = sizes[to].difference(&sizes[at]).cloned().collect();
            grew |= !more.is_empty();
            sizes[at].extend(more);
        }
    }
    rules.iter_mut().zip(sizes.split_off(first_rule)).for_each(|(rule, all)| rule.sizes = all);
    Ok(())
}
