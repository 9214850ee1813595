//! Lowers loops and branches. Small branches go through if-conversion: all are computed, and one is
//! selected.
//!
//! ```text
//! cond(p, { a + 1 }, { a * 2 })    =>    select(1 <= p, a * 2, a + 1)
//! ```

use std::cell::LazyCell;

use ferrax_ir::Form;
use ferrax_ir::scalar::Comparison;
use ferrax_ir::{DType, Program, Result, Type};

use super::constants::uses;
use super::fission::split_products;
use super::hoist::hoist;
use super::{Given, GraphBuilder, Interface, LoweredArray, PartNodes, compile_block};
use crate::fold::Folder;
use crate::graph::NodeId;
use crate::kernel::Inst;
use crate::plan::{Callee, PlacedArray};

/// Branches that touch no more elements than this, in all, are all computed. That is quicker than
/// stepping into one, and they fuse with their neighbours.
const TINY_BRANCHES: usize = 256;
/// The iterations that pay for a copy of a constant in another layout.
const LEAST_REUSE: usize = 6;

fn given(place: &PlacedArray<NodeId>, owned: bool) -> Given<'_> {
    Given { strides: (!place.dense).then_some(&place.strides), owned }
}

/// The elements that a branch touches. `None` if it has a loop or a call to the host, which must not
/// run unless the branch is taken.
fn size_if_harmless(program: &Program) -> Option<usize> {
    let atoms =
        program.equations.iter().flat_map(|equation| &equation.inputs).chain(&program.outputs);
    let mut size =
        atoms.fold(0, |size: usize, atom| size.saturating_add(program.type_of(atom).elements()));
    for equation in &program.equations {
        match equation.op.form() {
            Form::Scan { .. } | Form::While { .. } | Form::Opaque { .. } | Form::Named => {
                return None;
            }
            Form::Cond { branches } => {
                size = branches
                    .into_iter()
                    .try_fold(size, |size, branch| size.checked_add(size_if_harmless(branch)?))?;
            }
            _ => {}
        }
    }
    Some(size)
}

fn has_loop(program: &Program) -> bool {
    program.equations.iter().any(|equation| match equation.op.form() {
        Form::Cond { branches } => branches.into_iter().any(has_loop),
        form => matches!(form, Form::Scan { .. } | Form::While { .. }),
    })
}

impl GraphBuilder<'_> {
    fn loop_operands(
        &mut self,
        body: &Program,
        iterations: usize,
        operands: &[LoweredArray<'_>],
        carries: std::ops::Range<usize>,
    ) -> Vec<PlacedArray<NodeId>> {
        let usage = LazyCell::new(|| uses(body));
        let place = |(at, array): (usize, &LoweredArray<'_>)| {
            if carries.contains(&at) {
                return self.dense_place(&array.parts, array.ty);
            }
            let is_reused = at < carries.start && iterations >= LEAST_REUSE;
            let copy = is_reused.then(|| self.laid_out(array, || usage[at])).flatten();
            self.place(copy.as_ref().map_or(&array.parts, std::slice::from_ref), array.ty)
        };
        operands.iter().enumerate().map(place).collect()
    }

    /// A loop's operands, after the results of what was moved out of it.
    fn with_hoisted<'a>(
        &mut self,
        before: &'a Program,
        operands: &[LoweredArray<'a>],
    ) -> Result<Vec<LoweredArray<'a>>> {
        let values =
            self.program(before, operands.iter().map(|array| array.parts.clone()).collect())?;
        let hoisted = values
            .into_iter()
            .zip(&before.outputs)
            .map(|(parts, atom)| LoweredArray { parts, ty: before.type_of(atom) });
        Ok(hoisted.chain(operands.iter().cloned()).collect())
    }

    pub(super) fn scan(
        &mut self,
        body: &Program,
        [constants, carries]: [usize; 2],
        length: usize,
        reverse: bool,
        operands: &[LoweredArray<'_>],
        results: &[&Type],
    ) -> Result<Vec<PartNodes>> {
        let carried = constants..constants + carries;
        if length == 0 {
            let unchanged = operands[carried].iter().map(|array| array.parts.clone());
            return Ok(unchanged
                .chain(results[carries..].iter().map(|ty| self.zeros(ty)))
                .collect());
        }
        if let Some((before, body)) = hoist(body, constants, &self.graph.target) {
            let operands = self.with_hoisted(&before, operands)?;
            let constants = constants + before.outputs.len();
            return self.scan(&body, [constants, carries], length, reverse, &operands, results);
        }
        let target = &self.graph.target;
        if let Some(whole) = split_products(body, carried.clone(), length, reverse, target)? {
            return self.program(&whole, operands.iter().map(|x| x.parts.clone()).collect());
        }
        let places = self.loop_operands(body, length, operands, carried.clone());
        let mut inputs: Vec<Given<'_>> = places
            .iter()
            .enumerate()
            .map(|(at, place)| given(place, carried.contains(&at)))
            .collect();
        inputs[carried.end..]
            .iter_mut()
            .for_each(|input| input.strides = input.strides.map(|strides| &strides[1..]));
        let stacked = results.len() - carries;
        let body = compile_block(
            body,
            &Interface { inputs, stacked, passes_through: false },
            &self.graph.target,
            self.kernels,
        )?;
        let scan = Callee::Scan { body, constants, carries, length, reverse };
        Ok(self.call_at(scan, places, results))
    }

    pub(super) fn repeat(
        &mut self,
        condition: &Program,
        body: &Program,
        constants: usize,
        operands: &[LoweredArray<'_>],
        results: &[&Type],
    ) -> Result<Vec<PartNodes>> {
        if let Some((before, body)) = hoist(body, constants, &self.graph.target) {
            let mut condition = condition.clone();
            let unused: Vec<_> =
                before.output_types().into_iter().map(|ty| condition.new_var(ty)).collect();
            condition.inputs.splice(..0, unused);
            let operands = self.with_hoisted(&before, operands)?;
            return self.repeat(
                &condition,
                &body,
                constants + before.outputs.len(),
                &operands,
                results,
            );
        }
        let carried = constants..operands.len();
        // A simple one often ends at once, as a search for a valid start does.
        let iterations = if has_loop(body) { usize::MAX } else { 1 };
        let places = self.loop_operands(body, iterations, operands, carried.clone());
        let interface = |consumes: bool| Interface {
            inputs: places
                .iter()
                .enumerate()
                .map(|(at, place)| given(place, consumes && at >= constants))
                .collect(),
            ..Interface::default()
        };
        let condition =
            compile_block(condition, &interface(false), &self.graph.target, self.kernels)?;
        let body = compile_block(body, &interface(true), &self.graph.target, self.kernels)?;
        Ok(self.call_at(Callee::While { condition, body, constants }, places, results))
    }

    pub(super) fn cond(
        &mut self,
        branches: &[&Program],
        operands: &[LoweredArray<'_>],
        results: &[&Type],
    ) -> Result<Vec<PartNodes>> {
        let index = operands[0].parts[0];
        let inputs: Vec<PartNodes> =
            operands[1..].iter().map(|array| array.parts.clone()).collect();
        if let Some(known) = self.graph.integer(index) {
            return self
                .program(branches[known.clamp(0, branches.len() as i128 - 1) as usize], inputs);
        }
        let size = branches
            .iter()
            .try_fold(0, |size: usize, branch| size.checked_add(size_if_harmless(branch)?));
        if size.is_some_and(|size| size <= TINY_BRANCHES) {
            let mut chosen = self.program(branches[0], inputs.clone())?;
            for (number, branch) in (1..).zip(&branches[1..]) {
                let number = self.graph.int(number, DType::I32);
                let reached =
                    self.graph.pure(Inst::Compare(Comparison::Le, number, index), DType::Bool);
                let values = self.program(branch, inputs.clone())?;
                for (old, new) in chosen.iter_mut().flatten().zip(values.into_iter().flatten()) {
                    if self.graph[new].elements() > 0 {
                        *old = self
                            .graph
                            .pure(Inst::Select(reached, new, *old), self.graph[new].dtype);
                    }
                }
            }
            return Ok(chosen);
        }
        let places: Vec<PlacedArray<NodeId>> =
            operands.iter().map(|array| self.place(&array.parts, array.ty)).collect();
        let interface = Interface {
            inputs: places[1..].iter().map(|place| given(place, true)).collect(),
            ..Interface::default()
        };
        let branches = branches
            .iter()
            .map(|branch| compile_block(branch, &interface, &self.graph.target, self.kernels));
        let branches = branches.collect::<Result<_>>()?;
        Ok(self.call_at(Callee::Cond { branches }, places, results))
    }
}
