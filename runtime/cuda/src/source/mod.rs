//! Writes CUDA C for loop kernels.

mod barriers;
pub mod library;
mod scalar;
mod scatter;
mod shape;

use std::fmt::Write;

use ferrax_compiler::kernel::{Address, BufferId, Grid, Inst, Kernel};
use ferrax_ir::scalar::Reg;
use ferrax_ir::{Combine, DType, joined};

use self::scalar::{element, expression, identity, name, offset, type_name};
use self::scatter::{AtomicScatter, AtomicUpdate, Change};
use self::shape::{TeamLoop, TeamShape, access, scratch_bytes};
use crate::routine::{KernelSources, LaunchWord, StepRoutine};

pub const PRELUDE: &str = include_str!("prelude.cuh");

fn buffer_type(kernel: &Kernel, buffer: BufferId) -> DType {
    let scratch = || kernel.scratch[buffer.index() - kernel.arguments.len()].0;
    kernel.arguments.get(buffer.index()).copied().unwrap_or_else(scratch)
}

/// `lengths` are those of the kernel's arguments.
pub fn kernel(
    kernel: &Kernel,
    grid: Grid,
    lengths: &[usize],
    sources: &mut KernelSources,
) -> StepRoutine {
    let scatter = AtomicScatter::recognize(kernel, grid);
    let shape = TeamShape::new(kernel, grid, scatter.is_some());
    let (span, mut routine) = (shape.span, StepRoutine::default());
    let mut words: Vec<LaunchWord> = (0..lengths.len()).map(LaunchWord::Array).collect();
    let mut parameters: Vec<String> = kernel
        .arguments
        .iter()
        .enumerate()
        .map(|(at, &dtype)| format!("{}* a{at}", type_name(dtype)))
        .collect();
    if !shape.is_shared {
        let teams = span.per_launch.min(span.extent).div_ceil(shape.per_team);
        words.push(routine.temporary(teams * shape.scratch_bytes));
        parameters.push("u8* memory".into());
    }
    let owned = scatter
        .as_ref()
        .filter(|scatter| scatter.replaces())
        .map(|scatter| lengths[scatter.target.index()]);
    if let Some(length) = owned {
        words.push(routine.temporary(4 * length));
        parameters.push("u32* owners, u64 pass".into());
    }
    let mut writer = SourceWriter {
        kernel,
        shape: &shape,
        scatter: scatter.as_ref(),
        text: String::new(),
        depth: 0,
    };
    writer.function(&parameters);
    let source = sources.add(writer.text);
    match owned {
        None => routine.launch(source, words, span),
        Some(_) => (0..3).for_each(|pass| {
            routine.launch(source, [&words[..], &[LaunchWord::Number(pass)]].concat(), span)
        }),
    }
    routine
}

struct SourceWriter<'a> {
    kernel: &'a Kernel,
    shape: &'a TeamShape,
    scatter: Option<&'a AtomicScatter>,
    text: String,
    depth: usize,
}

/// Writes one line, indented by the braces that are open.
macro_rules! line {
    ($writer:expr, $($text:tt)*) => { $writer.line(&format!($($text)*)) };
}

impl SourceWriter<'_> {
    fn line(&mut self, line: &str) {
        self.depth -= usize::from(line.starts_with('}'));
        _ = writeln!(self.text, "{:indent$}{line}", "", indent = 2 * self.depth);
        self.depth += usize::from(line.ends_with('{'));
    }

    fn type_of(&self, x: Reg) -> &'static str {
        type_name(self.kernel.dtype(x))
    }

    fn function(&mut self, parameters: &[String]) {
        let (kernel, &TeamShape { team, per_team, span, .. }) = (self.kernel, self.shape);
        let (threads, teams) = (span.threads, span.threads / team);
        let parameters =
            joined(parameters.iter().map(String::as_str).chain(["i64 first", "i64 last"]), ", ");
        line!(
            self,
            "extern \"C\" __global__ void __launch_bounds__({threads}) kernel({parameters}) {{"
        );
        line!(self, "const int lane = threadIdx.x % {team};");
        line!(self, "const i64 team = i64(blockIdx.x) * {teams} + threadIdx.x / {team};");
        line!(
            self,
            "const i64 begin = first + team * {per_team}, end = Min(begin + {per_team}, last);"
        );
        line!(self, "if (begin >= last) return;");
        if kernel.code.iter().any(|inst| matches!(inst, Inst::Reduce(..))) {
            self.line(if team > 32 {
                "__shared__ u64 room[32];"
            } else {
                "u64* const room = nullptr;"
            });
        }
        let bytes = self.shape.scratch_bytes;
        let memory = match self.shape.is_shared {
            true => format!("(u8*)memory + threadIdx.x / {team} * {bytes}"),
            false => format!("memory + team * {bytes}LL"),
        };
        if self.shape.is_shared && !kernel.scratch.is_empty() {
            line!(self, "__shared__ Pack<u32, 4> memory[{}];", (teams * bytes / 16).max(1));
        }
        for (at, &(dtype, _)) in kernel.scratch.iter().enumerate() {
            let (ty, number) = (type_name(dtype), kernel.arguments.len() + at);
            line!(
                self,
                "{ty}* const a{number} = ({ty}*)({memory} + {}LL);",
                scratch_bytes(kernel, at)
            );
        }
        let barriers =
            (team > 1 && self.scatter.is_none()).then(|| barriers::barriers(kernel, self.shape));
        let mut open: Vec<&TeamLoop> = Vec::new();
        for (at, inst) in kernel.code.iter().enumerate() {
            if barriers.as_ref().is_some_and(|needed| needed[at]) {
                line!(self, "team_barrier<{team}>();");
            }
            match inst {
                Inst::Loop { start, end, .. } => {
                    open.push(self.shape.loop_at(at));
                    self.open(self.shape.loop_at(at), *start, *end);
                }
                Inst::End => self.close(open.pop().expect("loops nest")),
                _ => self.instruction(at, open.iter().copied().find(|each| each.vector)),
            }
        }
        self.line("}");
    }

    fn instruction(&mut self, at: usize, vector: Option<&TeamLoop>) {
        let (reg, is_wide) =
            (Reg(at as u32), vector.is_some_and(|vector| vector.wide.contains(&at)));
        let (ty, own) = (self.type_of(reg), name(reg));
        match self.kernel.code[at] {
            Inst::Load(_) if is_wide => line!(self, "const {ty} {own} = w{at}.at[k];"),
            Inst::Store(_, x) if is_wide => line!(self, "w{at}.at[k] = {};", name(x)),
            Inst::Store(ref address, x) => {
                let guard =
                    if vector.is_none() && self.shape.team > 1 { "if (lane == 0) " } else { "" };
                match self.scatter {
                    Some(scatter) => self.update(guard, address, &scatter.updates[&at]),
                    None => line!(self, "{guard}{} = {};", element(address), name(x)),
                }
            }
            Inst::Reduce(combine, x) => line!(self, "{own} = {combine:?}({own}, {});", name(x)),
            Inst::Variable(x) => line!(self, "{ty} {own} = {};", name(x)),
            Inst::Assign(variable, x) => line!(self, "{} = {};", name(variable), name(x)),
            Inst::Break(x) => line!(self, "if ({}) break;", name(x)),
            _ if self.scatter.is_some_and(|scatter| scatter.sources[at].is_some()) => {}
            _ => self.define(reg),
        }
    }

    fn define(&mut self, x: Reg) {
        let value = expression(self.kernel, x).expect("the other instructions are statements");
        line!(self, "const {} {} = {value};", self.type_of(x), name(x));
    }

    fn update(&mut self, guard: &str, address: &Address, update: &AtomicUpdate) {
        let mut guard = guard.to_string()
            + &update.fits.map(|fits| format!("if ({}) ", name(fits))).unwrap_or_default();
        if self.scatter.is_some_and(AtomicScatter::replaces)
            && !matches!(update.change, Change::Replace(_))
        {
            guard += "if (pass == 2) ";
        }
        let place = element(address);
        match update.change {
            Change::Add(x) => line!(self, "{guard}accumulate(&{place}, {});", name(x)),
            Change::Replace(x) => {
                let owner = offset(address, name);
                line!(
                    self,
                    "{guard}replace(&{place}, {}, owners + ({owner}), u32(begin), pass);",
                    name(x)
                );
            }
            Change::Other { old, ref steps, new } => {
                line!(self, "{guard}update(&{place}, [&]({} {}) {{", self.type_of(old), name(old));
                steps.iter().for_each(|&step| self.define(step));
                line!(self, "return {};", name(new));
                self.line("});");
            }
        }
    }

    fn reductions(&self, vector: &TeamLoop) -> Vec<(Reg, Combine)> {
        let reduction = |at: usize| match self.kernel.code[at] {
            Inst::Reduce(combine, _) if vector.vector => Some((Reg(at as u32), combine)),
            _ => None,
        };
        (vector.at..vector.end).filter_map(reduction).collect()
    }

    /// The positions and pack types of a loop's wide loads, or else of its wide stores.
    fn wide(&self, vector: &TeamLoop, loads: bool) -> Vec<(usize, String)> {
        let chosen = vector
            .wide
            .iter()
            .filter(|&&at| matches!(self.kernel.code[at], Inst::Load(_)) == loads);
        let pack = |at: usize| {
            let dtype = buffer_type(self.kernel, access(&self.kernel.code[at])?.buffer);
            Some((at, format!("Pack<{}, {}>", type_name(dtype), vector.width)))
        };
        chosen.filter_map(|&at| pack(at)).collect()
    }

    fn open(&mut self, this: &TeamLoop, start: Reg, end: Reg) {
        let (index, width) = (Reg(this.at as u32), this.width);
        let (ty, own, start, end) = (self.type_of(index), name(index), name(start), name(end));
        for (total, combine) in self.reductions(this) {
            line!(
                self,
                "{} {} = {};",
                self.type_of(total),
                name(total),
                identity(combine, self.kernel.dtype(total))
            );
        }
        let step = self.shape.team * width;
        if !this.vector {
            return line!(self, "for ({ty} {own} = {start}; {own} < {end}; {own}++) {{");
        } else if width == 1 {
            return line!(
                self,
                "for ({ty} {own} = {start} + lane; {own} < {end}; {own} += {step}) {{"
            );
        }
        // The same iterations go to a thread whether or not its accesses turn out to be aligned,
        // so that the order of a reduction does not depend on addresses.
        line!(self, "for ({ty} at = {start} + lane * {width}; at < {end}; at += {step}) {{");
        line!(self, "const int count = Min<{ty}>({end} - at, {width});");
        for &at in &this.wide {
            let address = access(&self.kernel.code[at]).expect("only accesses are wide");
            let first = offset(address, |x| if x == index { "at".into() } else { name(x) });
            let ty = type_name(buffer_type(self.kernel, address.buffer));
            line!(self, "{ty}* const p{at} = a{} + ({first});", address.buffer.0);
            line!(self, "Pack<{ty}, {width}> w{at};");
        }
        let misaligned =
            joined(this.wide.iter().map(|at| format!("misalignment<{width}>(p{at})")), " | ");
        line!(self, "const bool whole = count == {width} && ({misaligned}) == 0;");
        self.transfer(this, true);
        self.line("#pragma unroll");
        line!(self, "for (int k = 0; k < {width}; k++) if (k < count) {{");
        line!(self, "const {ty} {own} = at + k;");
    }

    /// Makes a loop's wide loads, or else its wide stores.
    fn transfer(&mut self, vector: &TeamLoop, loads: bool) {
        let accesses = self.wide(vector, loads);
        if accesses.is_empty() {
            return;
        }
        self.line("if (whole) {");
        for (at, pack) in &accesses {
            match loads {
                true => line!(self, "w{at} = *(const {pack}*)p{at};"),
                false => line!(self, "*({pack}*)p{at} = w{at};"),
            }
        }
        self.line("} else {");
        for (at, _) in &accesses {
            line!(self, "{}_some(w{at}, p{at}, count);", if loads { "load" } else { "store" });
        }
        self.line("}");
    }

    fn close(&mut self, this: &TeamLoop) {
        if this.width > 1 {
            self.line("}");
            self.transfer(this, false);
        }
        self.line("}");
        for (total, combine) in self.reductions(this) {
            let (ty, own, team) = (self.type_of(total), name(total), self.shape.team);
            line!(
                self,
                "{own} = team_total<{team}>({own}, room, []({ty} x, {ty} y) {{ return {combine:?}(x, y); }});"
            );
        }
    }
}
