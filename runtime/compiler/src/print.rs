//! Plans and kernels as text.

use std::fmt::{self, Display, Formatter};

use ferrax_ir::backend::Description;
use ferrax_ir::scalar::Reg;
use ferrax_ir::{Number, joined};

use crate::kernel::{Address, Inst, Kernel, POLL};
use crate::plan::{ExecutionPlan, Home, Launch, PlacedArray, PlanBlock, PlanStep};

fn lowercase(op: impl fmt::Debug) -> String {
    format!("{op:?}").to_lowercase()
}

impl Kernel {
    /// Constants are shown where they are used.
    fn operand(&self, x: Reg) -> String {
        match self.code[x.0 as usize] {
            Inst::Const(bits) => match Number::from_bits(bits.into(), self.dtype(x)) {
                Number::Int(value) => value.to_string(),
                Number::Bool(flag) => flag.to_string(),
                number => format!("{:?}", number.real()),
            },
            Inst::RangeStart => "start".into(),
            Inst::RangeEnd => "end".into(),
            _ => format!("%{}", x.0),
        }
    }

    fn address(&self, address: &Address) -> String {
        let terms = address.terms.iter().map(|&(x, stride)| match stride {
            1 => self.operand(x),
            _ => format!("{stride}*{}", self.operand(x)),
        });
        let offset =
            (address.offset != 0 || address.terms.is_empty()).then(|| address.offset.to_string());
        let kind = if address.buffer.index() < self.arguments.len() { "arg" } else { "scratch" };
        format!("{kind}{}[{}]", address.buffer.0, joined(terms.chain(offset), " + "))
    }

    /// The loops and their operations on one line, without operands: `{..}` is a plain loop, `<..>` a
    /// vector loop and `(..)` a branch.
    pub fn outline(&self) -> String {
        let (mut words, mut closers) = (Vec::new(), Vec::new());
        for inst in &self.code {
            match inst {
                Inst::Const(_) | Inst::RangeStart | Inst::RangeEnd => {}
                Inst::Loop { vector, .. } => {
                    words.push(if *vector { "<" } else { "{" }.into());
                    closers.push(if *vector { ">" } else { "}" }.into());
                }
                Inst::If(_) => {
                    words.push("(".into());
                    closers.push(")".into());
                }
                Inst::AddressOf(_) => {}
                Inst::End => words.extend(closers.pop()),
                _ => words.push(name(inst)),
            }
        }
        let runs = words.chunk_by(|a, b| a == b && a.len() > 1);
        joined(
            runs.map(|run| {
                if run.len() > 1 { format!("{}×{}", run[0], run.len()) } else { run[0].clone() }
            }),
            " ",
        )
    }
}

fn name(inst: &Inst) -> String {
    match inst {
        Inst::Unary(op, _) => lowercase(op),
        Inst::Binary(op, ..) => lowercase(op),
        Inst::Compare(op, ..) => lowercase(op),
        Inst::Reduce(combine, _) => format!("reduce_{}", lowercase(combine)),
        Inst::Call(POLL, _) => "poll".into(),
        _ => lowercase(inst).chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments.iter().map(|dtype| dtype.short_name().to_string());
        let scratch = self
            .scratch
            .iter()
            .map(|(dtype, length)| format!("scratch {}[{length}]", dtype.short_name()));
        writeln!(f, "({})", joined(arguments.chain(scratch), ", "))?;
        let mut depth = 1;
        for (at, (inst, dtype)) in self.code.iter().zip(&self.types).enumerate() {
            let mut operands = Vec::new();
            inst.for_each_operand(|x| operands.push(self.operand(x)));
            let line = match inst {
                Inst::Const(_) | Inst::RangeStart | Inst::RangeEnd => continue,
                Inst::End => {
                    depth -= 1;
                    continue;
                }
                Inst::Loop { vector, .. } => {
                    format!(
                        "{} %{at} in {}..{}:",
                        if *vector { "lanes" } else { "for" },
                        operands[0],
                        operands[1]
                    )
                }
                Inst::Load(address) => {
                    format!("%{at}: {} = {}", dtype.short_name(), self.address(address))
                }
                Inst::Store(address, x) => {
                    format!("{} = {}", self.address(address), self.operand(*x))
                }
                Inst::Assign(..) => operands.join(" = "),
                Inst::If(_) => format!("if {}:", operands[0]),
                Inst::AddressOf(address) => format!("%{at}: u64 = &{}", self.address(address)),
                Inst::Call(POLL, _) => name(inst),
                Inst::Call(number, _) => format!("call {number} on {}", operands[0]),
                Inst::Break(_) => format!("break if {}", operands[0]),
                _ => format!(
                    "%{at}: {} = {} {}",
                    dtype.short_name(),
                    name(inst),
                    operands.join(", ")
                ),
            };
            writeln!(f, "{:indent$}{line}", "", indent = 2 * depth)?;
            depth += usize::from(inst.opens());
        }
        Ok(())
    }
}

fn slots(slots: impl IntoIterator<Item = usize>) -> String {
    joined(slots.into_iter().map(|slot| format!("${slot}")), " ")
}

fn places(places: &[PlacedArray]) -> String {
    let strides = |place: &PlacedArray| {
        if place.dense { String::new() } else { format!("{:?}", place.strides) }
    };
    joined(places.iter().map(|place| format!("${}{}", place.slot, strides(place))), " ")
}

impl ExecutionPlan {
    /// Its outline after a backend's `heading`, and its kernels in full.
    pub fn describe(&self, heading: &str) -> Description {
        let kernels = self.kernels.iter().enumerate();
        Description {
            plan: heading.to_owned() + &self.outline(),
            kernels: kernels.map(|(at, kernel)| format!("\nkernel {at} {kernel}")).collect(),
        }
    }

    /// The steps, each kernel in [outline](Kernel::outline).
    pub fn outline(&self) -> String {
        let mut lines = Vec::new();
        self.outline_block(&self.main, "", &mut lines);
        lines.join("\n") + "\n"
    }

    fn outline_block(&self, block: &PlanBlock, indent: &str, lines: &mut Vec<String>) {
        self.outline_steps(block, indent, lines);
        lines.push(format!("{indent}return {}", places(&block.results)));
    }

    fn outline_steps(&self, block: &PlanBlock, indent: &str, lines: &mut Vec<String>) {
        let launched = |verb: &str, Launch { kernel, grid, arguments, .. }: &Launch| {
            let (order, arguments) =
                (if grid.parallel { "" } else { " in order" }, slots(arguments.iter().copied()));
            format!(
                "{verb} {kernel} over {}{order} on {arguments}: {}",
                grid.extent,
                self.kernels[*kernel].outline()
            )
        };
        for step in &block.steps {
            let line = match step {
                PlanStep::Allocate { slot, reuse } => {
                    let storage = &block.slots[*slot];
                    let reuse = reuse.map(|from| format!(" or ${from}")).unwrap_or_default();
                    format!(
                        "${slot} = new {}[{}]{reuse}",
                        storage.dtype.short_name(),
                        storage.length
                    )
                }
                PlanStep::Claim { slot, from, last } => {
                    format!("${slot} = {} ${from}", if *last { "take" } else { "copy" })
                }
                PlanStep::Release(slot) if block.slots[*slot].home == Home::Heap => {
                    format!("free ${slot}")
                }
                PlanStep::Release(_) => continue,
                PlanStep::Launch(launch) if launch.units_per_row.is_some() => {
                    launched("epilogue", launch)
                }
                PlanStep::Launch(launch) => launched("kernel", launch),
                PlanStep::Repeat(launch) => launched("repeat", launch),
                PlanStep::Call { call, operands, results } => {
                    let name = call.name();
                    format!("{} = {name} {}", slots(results.iter().copied()), places(operands))
                }
            };
            lines.push(format!("{indent}{line}"));
            if let PlanStep::Call { call, .. } = step {
                call.blocks()
                    .into_iter()
                    .for_each(|inner| self.outline_block(inner, &format!("{indent}  "), lines));
            }
            for called in step.called() {
                self.outline_steps(called, &format!("{indent}  call: "), lines);
            }
        }
    }
}

impl Display for ExecutionPlan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.describe("").fmt(f)
    }
}
