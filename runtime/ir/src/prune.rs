//! Dependencies within a Program, and removal of what no result needs.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::checkify::Check;
use crate::primitives::Callback;
use crate::stack::with_room;
use crate::transform::picked;
use crate::{Atom, Closed, Dim, Equation, Program, Result, Type, Var, bail};

impl Closed {
    /// Only what the results need, and the positions of the arguments that this leaves. One may be
    /// needed just for a named size, which an `available` one supplies if any can.
    ///
    /// An effect stays only if the results need all that it reads. A check also stays, with what
    /// it tests, if that can be computed from the same.
    pub fn needed(&self, available: &[bool]) -> Result<(Self, Vec<usize>)> {
        let (mut program, first) = (Program::clone(&self.program), self.captured.len());
        let mut live = vec![false; program.types.len()];
        mark(&mut live, &program.outputs);
        let is_used = |equation: &Equation, live: &[bool]| {
            equation.outputs.iter().any(|var| live[var.index()])
        };
        for equation in program.equations.iter().rev() {
            if is_used(equation, &live) {
                mark(&mut live, &equation.inputs);
            }
        }
        program.inputs[..first].iter().for_each(|var| live[var.index()] = true);
        let reads_only = |equation: &Equation, flags: &[bool]| {
            equation.inputs.iter().filter_map(Atom::var).all(|var| flags[var.index()])
        };
        let mut computable = live.clone();
        program.equations.retain(|equation| {
            let op = &equation.op;
            let stays = reads_only(equation, &live)
                || reads_only(equation, &computable)
                    && (!op.has_effects() || op.contains(Check::is));
            equation.outputs.iter().for_each(|var| computable[var.index()] = stays);
            stays
        });
        let program = program.pruned(&vec![true; program.outputs.len()]);

        let (types, mut kept) = (program.input_types(), program.used_inputs());
        let names = |ty: &Type| ty.shape.iter().filter_map(Dim::name).cloned().collect::<Vec<_>>();
        let mut known: BTreeSet<_> = picked(&types, &kept).iter().flat_map(names).collect();
        for name in program.clone().with_inputs(&kept).size_names() {
            if known.contains(&name) {
                continue;
            }
            let sources = (first..types.len()).filter(|at| names(&types[*at]).contains(&name));
            let Some(source) = sources.min_by_key(|at| available.get(at - first) != Some(&true))
            else {
                bail!(Value, "the size `{name}` has no value: no feed has it in its shape.")
            };
            kept[source] = true;
            known.extend(names(&types[source]));
        }
        let positions = (first..kept.len()).filter(|at| kept[*at]).map(|at| at - first).collect();
        let captured = picked(&self.captured, &kept);
        Ok((Self { program: Arc::new(program.with_inputs(&kept)), captured }, positions))
    }
}

impl Program {
    /// Keeps the chosen outputs and all effects, and every input. Variables are numbered afresh,
    /// in order of definition.
    pub fn pruned(&self, outputs: &[bool]) -> Self {
        // A loop prunes its body until nothing changes, which would double the work at each level.
        if self.depth() < 2 {
            return self.prune(outputs);
        }
        let known = self.derived(("pruned", outputs), || Ok(self.prune(outputs)), |_| true);
        Self::clone(&known.expect("pruning cannot fail"))
    }

    fn prune(&self, outputs: &[bool]) -> Self {
        let outputs = picked(&self.outputs, outputs);
        let mut live = vec![false; self.types.len()];
        mark(&mut live, &outputs);
        let mut kept = Vec::new();
        for equation in self.equations.iter().rev() {
            let used: Vec<_> = equation.outputs.iter().map(|var| live[var.index()]).collect();
            if !used.contains(&true) && !equation.op.has_effects() {
                continue;
            }
            let pruned = with_room(equation.op.depth(), || equation.op.prune(&used));
            let equation = pruned.map_or(Cow::Borrowed(equation), |pruned| {
                Cow::Owned(Equation {
                    op: pruned.op,
                    inputs: picked(&equation.inputs, &pruned.operands).into(),
                    outputs: picked(&equation.outputs, &pruned.results).into(),
                    site: equation.site.clone(),
                })
            });
            mark(&mut live, &equation.inputs);
            kept.push(equation);
        }

        let mut program = Self::default();
        let mut renamed = vec![Var(0); self.types.len()];
        let rename = |atom: &mut Atom, renamed: &[Var]| {
            if let Atom::Var(var) = atom {
                *var = renamed[var.index()];
            }
        };
        for var in &self.inputs {
            renamed[var.index()] = program.add_input(self.types[var.index()].clone());
        }
        for mut equation in kept.into_iter().rev().map(Cow::into_owned) {
            equation.inputs.iter_mut().for_each(|atom| rename(atom, &renamed));
            for var in &mut equation.outputs {
                renamed[var.index()] = program.new_var(self.types[var.index()].clone());
                *var = renamed[var.index()];
            }
            program.equations.push(equation);
        }
        program.outputs = outputs;
        program.outputs.iter_mut().for_each(|atom| rename(atom, &renamed));
        program.verified_after("pruning")
    }

    /// Which inputs an equation or an output mentions.
    pub fn used_inputs(&self) -> Vec<bool> {
        let mut used = vec![false; self.types.len()];
        mark(&mut used, &self.outputs);
        self.equations.iter().for_each(|equation| mark(&mut used, &equation.inputs));
        self.inputs.iter().map(|var| used[var.index()]).collect()
    }

    /// For each variable, how many operands and outputs it is.
    pub(crate) fn use_counts(&self) -> Vec<usize> {
        let mut uses = vec![0; self.types.len()];
        let atoms = self.equations.iter().flat_map(|x| &x.inputs).chain(&self.outputs);
        atoms.filter_map(Atom::var).for_each(|var| uses[var.index()] += 1);
        uses
    }

    /// For each variable, the position of the equation that gives it.
    pub(crate) fn definers(&self) -> Vec<Option<usize>> {
        let mut definers = vec![None; self.types.len()];
        for (at, equation) in self.equations.iter().enumerate() {
            equation.outputs.iter().for_each(|var| definers[var.index()] = Some(at));
        }
        definers
    }

    /// Keeps the chosen inputs. The others must be unused.
    pub fn with_inputs(mut self, kept: &[bool]) -> Self {
        self.inputs = picked(&self.inputs, kept);
        self
    }

    /// For a copy that runs beside the original: its callbacks, at any depth, count as pure, so
    /// that pruning removes them unless their results are needed.
    pub(crate) fn without_effects(&self) -> Result<Self> {
        let mut program = self.clone();
        for equation in program.equations.iter_mut().filter(|equation| equation.op.has_effects()) {
            equation.op = match equation.op.downcast::<Callback>() {
                Some(callback) => callback.pure().into(),
                None => equation.op.map_programs(|body| {
                    Ok(body.without_effects()?.pruned(&vec![true; body.outputs.len()]))
                })?,
            };
        }
        Ok(program)
    }

    /// Which outputs are an input's elements, rearranged at no cost.
    pub(crate) fn views_of_inputs(&self) -> Vec<bool> {
        let mut is_view = vec![false; self.types.len()];
        self.inputs.iter().for_each(|var| is_view[var.index()] = true);
        let check = |atom: &Atom, is_view: &[bool]| atom.var().is_some_and(|x| is_view[x.index()]);
        for Equation { op, inputs, outputs, .. } in &self.equations {
            if ["reshape", "transpose", "broadcast", "slice"].contains(&op.name()) {
                is_view[outputs[0].index()] = check(&inputs[0], &is_view);
            }
        }
        self.outputs.iter().map(|atom| check(atom, &is_view)).collect()
    }

    /// Which outputs can change with the chosen inputs, or come from an effect.
    pub(crate) fn dependents(&self, inputs: &[bool]) -> Vec<bool> {
        let mut varies = vec![false; self.types.len()];
        picked(&self.inputs, inputs).iter().for_each(|var| varies[var.index()] = true);
        let check =
            |atom: &Atom, varies: &[bool]| atom.var().is_some_and(|var| varies[var.index()]);
        for equation in &self.equations {
            if equation.inputs.iter().any(|atom| check(atom, &varies)) || equation.op.has_effects()
            {
                equation.outputs.iter().for_each(|var| varies[var.index()] = true);
            }
        }
        self.outputs.iter().map(|atom| check(atom, &varies)).collect()
    }
}

pub(crate) fn mark(flags: &mut [bool], atoms: &[Atom]) {
    atoms.iter().filter_map(Atom::var).for_each(|var| flags[var.index()] = true);
}
