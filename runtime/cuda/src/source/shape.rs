//! How a kernel is laid over threads.
//!
//! A *team* runs one range of the kernel. Its threads share out the iterations of each vector loop,
//! and all run everything else alike. It is as wide as those loops are long: one thread, a part of
//! a warp, or a block.

use ferrax_compiler::kernel::{Address, Grid, Inst, Kernel};
use ferrax_ir::scalar::{BinaryOp, Reg};

use crate::routine::LaunchSpan;

/// Threads: eight warps, so that several blocks share a multiprocessor.
const BLOCK: usize = 256;
const WIDEST_BLOCK: usize = 512;
/// A block's scratch lies in shared memory up to this size, and a launch's in a temporary beyond it.
const SHARED_BYTES: usize = 40 << 10;
const TEMPORARY_BYTES: usize = 64 << 20;
/// The work in one launch of a single team, and how much slower that is than the whole GPU.
const SERIAL_WORK: u64 = 1 << 22;
const SERIAL_SLOWDOWN: u64 = 1 << 12;
/// A longer loop body is bound by arithmetic, and gains nothing from wide loads.
const LONGEST_WIDE_BODY: usize = 160;

pub struct TeamLoop {
    /// The positions of its `Loop` and its `End`.
    pub at: usize,
    pub end: usize,
    pub vector: bool,
    /// Whether it runs over the kernel's range.
    pub is_range: bool,
    /// The most iterations.
    trips: usize,
    /// The neighbouring iterations that one thread takes, and the accesses that move them at once.
    pub width: usize,
    pub wide: Vec<usize>,
}

pub struct TeamShape {
    /// In the order of the code.
    pub loops: Vec<TeamLoop>,
    pub team: usize,
    /// The units of the range that one team takes.
    pub per_team: usize,
    /// Of one team, and whether it is in shared memory.
    pub scratch_bytes: usize,
    pub is_shared: bool,
    pub span: LaunchSpan,
}

pub fn access(inst: &Inst) -> Option<&Address> {
    match inst {
        Inst::Load(address) | Inst::Store(address, _) => Some(address),
        _ => None,
    }
}

pub fn scratch_bytes(kernel: &Kernel, count: usize) -> usize {
    kernel.scratch[..count]
        .iter()
        .map(|(dtype, length)| (length * dtype.bytes()).next_multiple_of(16))
        .sum()
}

/// The most that `end` can exceed `start` by, if that can be told.
fn distance(kernel: &Kernel, start: Reg, end: Reg) -> Option<usize> {
    let inst = |x: Reg| &kernel.code[x.0 as usize];
    match (inst(start), inst(end)) {
        (_, &Inst::Binary(BinaryOp::Min, x, y)) => {
            [x, y].into_iter().filter_map(|end| distance(kernel, start, end)).min()
        }
        (_, &Inst::Binary(BinaryOp::Add, x, y)) => match (inst(x), inst(y)) {
            (_, &Inst::Const(step)) if x == start => Some(step as usize),
            (&Inst::Const(step), _) if y == start => Some(step as usize),
            _ => None,
        },
        (&Inst::Const(start), &Inst::Const(end)) => Some(end.saturating_sub(start) as usize),
        (_, &Inst::Const(end)) => Some(end as usize),
        _ => None,
    }
}

impl TeamLoop {
    fn body<'a>(&self, kernel: &'a Kernel) -> &'a [Inst] {
        &kernel.code[self.at + 1..self.end]
    }

    /// Lets each thread move up to 16 bytes at once, where that leaves every warp's accesses whole.
    /// Those loads are made before the iterations, and those stores after them.
    fn widen(&mut self, kernel: &Kernel) {
        let (body, index) = (self.body(kernel), Reg(self.at as u32));
        let stores =
            || body.iter().filter(|inst| matches!(inst, Inst::Store(..))).filter_map(access);
        let mut after_store = body.iter().skip_while(|inst| !matches!(inst, Inst::Store(..)));
        if body.len() > LONGEST_WIDE_BODY
            || body.iter().any(|inst| matches!(inst, Inst::Loop { .. }))
            || after_store.any(|inst| matches!(inst, Inst::Load(_)))
        {
            return;
        }
        let runs_along = |address: &Address| {
            address.terms.contains(&(index, 1)) && address.terms.iter().all(|term| term.0 <= index)
        };
        let wide: Vec<_> = (self.at + 1..self.end)
            .filter_map(|at| {
                Some((at, access(&kernel.code[at]).filter(|address| runs_along(address))?))
            })
            .collect();
        let bytes = wide
            .iter()
            .map(|(_, address)| super::buffer_type(kernel, address.buffer).bytes())
            .max();
        let width = bytes.map_or(1, |bytes| (16 / bytes).min(8));
        let is_aligned = |address: &Address| {
            let strides = address.terms.iter().filter(|term| term.0 != index).map(|term| term.1);
            strides.chain([address.offset]).all(|step| step % width as i64 == 0)
        };
        let is_only_store = |address: &Address| {
            stores().filter(|other| other.buffer == address.buffer).count() == 1
        };
        if self.trips >= 8 * width
            && wide.iter().all(|(_, address)| is_aligned(address))
            && stores().all(|address| runs_along(address) && is_only_store(address))
        {
            (self.width, self.wide) = (width, wide.into_iter().map(|(at, _)| at).collect());
        }
    }
}

fn loops(kernel: &Kernel, extent: usize) -> Vec<TeamLoop> {
    let (mut loops, mut open) = (Vec::<TeamLoop>::new(), Vec::new());
    for (at, inst) in kernel.code.iter().enumerate() {
        match *inst {
            Inst::Loop { start, end, vector } => {
                let is_range = kernel.code[start.0 as usize] == Inst::RangeStart;
                let trips =
                    if is_range { extent } else { distance(kernel, start, end).unwrap_or(BLOCK) };
                open.push(loops.len());
                loops.push(TeamLoop {
                    at,
                    end: at,
                    vector,
                    is_range,
                    trips,
                    width: 1,
                    wide: Vec::new(),
                });
            }
            Inst::End => loops[open.pop().expect("loops nest")].end = at,
            _ => {}
        }
    }
    loops
}

impl TeamShape {
    /// A kernel that `is_atomic` has its stores replaced, so they are left as they are.
    pub fn new(kernel: &Kernel, grid: Grid, is_atomic: bool) -> Self {
        let mut loops = loops(kernel, grid.extent);
        loops
            .iter_mut()
            .filter(|each| each.vector && !is_atomic)
            .for_each(|each| each.widen(kernel));
        let vectors = || loops.iter().filter(|each| each.vector);
        let useful = vectors()
            .map(|each| each.trips.div_ceil(each.width))
            .max()
            .unwrap_or(1)
            .next_power_of_two();
        let scratch_bytes = scratch_bytes(kernel, kernel.scratch.len());
        let is_shared = scratch_bytes <= SHARED_BYTES;
        if !grid.parallel && !is_atomic {
            let (team, per_team) =
                (useful.min(WIDEST_BLOCK), (SERIAL_WORK / grid.work.max(1)).max(1) as usize);
            let work = grid.work.saturating_mul(SERIAL_SLOWDOWN);
            let span = LaunchSpan {
                extent: grid.extent,
                threads: team,
                per_block: per_team,
                per_launch: per_team,
                work,
            };
            return Self { loops, team, per_team, scratch_bytes, is_shared, span };
        }
        let (team, per_team) = match vectors().find(|each| each.is_range) {
            // Few threads with much to do are spread over more of the GPU.
            Some(range) if grid.work > 256 && useful < 1 << 16 => {
                (useful.min(64), useful.min(64) * range.width)
            }
            Some(range) => (useful.min(BLOCK), useful.min(BLOCK) * range.width),
            // A warp needs no barrier of the block's, which is worth a few more iterations.
            None if useful <= 128 && grid.extent >= 1024 => (useful.min(32), 1),
            None => (useful.min(if grid.extent < 128 { WIDEST_BLOCK } else { BLOCK }), 1),
        };
        let mut teams =
            if team > 32 { 1 } else { (BLOCK / team).min(grid.extent.div_ceil(per_team)).max(1) };
        if is_shared && scratch_bytes > 0 {
            teams = teams.min(SHARED_BYTES / scratch_bytes);
        }
        let mut span = LaunchSpan::parallel(grid.extent, team * teams, teams * per_team, grid.work);
        if !is_shared {
            span.per_launch = span
                .per_launch
                .min((TEMPORARY_BYTES / scratch_bytes / teams).max(1) * span.per_block);
        }
        Self { loops, team, per_team, scratch_bytes, is_shared, span }
    }

    pub fn loop_at(&self, at: usize) -> &TeamLoop {
        &self.loops[self.loops.partition_point(|each| each.at < at)]
    }
}
