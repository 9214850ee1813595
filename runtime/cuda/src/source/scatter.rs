//! Lets the windows of a scatter run at once, by making each update of an element atomic.

use ferrax_compiler::kernel::{Address, BufferId, Grid, Inst, Kernel};
use ferrax_ir::scalar::{BinaryOp, Reg};
use rustc_hash::FxHashMap;

/// Up to this many units run in order, unless that saves no launch.
const IN_ORDER: usize = 64;

pub enum Change {
    /// The last window to reach an element wins, as if they ran in order.
    Replace(Reg),
    Add(Reg),
    /// `new` is made from the load `old` by these instructions.
    Other {
        old: Reg,
        steps: Vec<Reg>,
        new: Reg,
    },
}

pub struct AtomicUpdate {
    /// The register that says whether the window fits, unless it always does.
    pub fits: Option<Reg>,
    pub change: Change,
}

pub struct AtomicScatter {
    pub target: BufferId,
    /// By the position of the store that each stands for.
    pub updates: FxHashMap<usize, AtomicUpdate>,
    /// For each instruction, the load of the target that it depends on. Those are not run in place.
    pub sources: Vec<Option<Reg>>,
}

impl AtomicScatter {
    /// `None` for anything that has to run in order, such as a product of complex numbers.
    pub fn recognize(kernel: &Kernel, grid: Grid) -> Option<Self> {
        let stores = || {
            kernel.code.iter().enumerate().filter_map(|(at, inst)| match inst {
                Inst::Store(address, x) => Some((at, address, *x)),
                _ => None,
            })
        };
        let target = stores()
            .next()
            .filter(|_| kernel.scatters && grid.extent <= u32::MAX as usize)?
            .1
            .buffer;
        let mut sources: Vec<Option<Reg>> = Vec::new();
        for (at, inst) in kernel.code.iter().enumerate() {
            let is_old = matches!(inst, Inst::Load(address) if address.buffer == target);
            let mut found = Vec::from_iter(is_old.then_some(Reg(at as u32)));
            inst.for_each_operand(|x| found.extend(sources[x.0 as usize]));
            found.dedup();
            (found.len() <= 1).then_some(())?;
            sources.push(found.pop());
        }
        let mut scatter = Self { target, updates: FxHashMap::default(), sources };
        for (at, address, x) in stores() {
            scatter.updates.insert(at, scatter.update(kernel, address, x)?);
        }
        Some(scatter).filter(|scatter| !scatter.replaces() || grid.extent > IN_ORDER)
    }

    fn update(&self, kernel: &Kernel, address: &Address, stored: Reg) -> Option<AtomicUpdate> {
        let (inst, source) =
            (|x: Reg| &kernel.code[x.0 as usize], |x: Reg| self.sources[x.0 as usize]);
        let is_old = |x: Reg| matches!(inst(x), Inst::Load(from) if from == address);
        (address.buffer == self.target && source(stored).is_none_or(is_old)).then_some(())?;
        let (fits, new) = match *inst(stored) {
            Inst::Select(fits, new, old) if is_old(old) && source(fits).is_none() => {
                (Some(fits), new)
            }
            _ => (None, stored),
        };
        let change = match (source(new), inst(new)) {
            (None, _) => Change::Replace(new),
            (_, &Inst::Binary(BinaryOp::Add, x, y)) if is_old(x) && source(y).is_none() => {
                Change::Add(y)
            }
            (_, &Inst::Binary(BinaryOp::Add, x, y)) if is_old(y) && source(x).is_none() => {
                Change::Add(x)
            }
            (Some(old), _) => {
                let steps = (old.0 + 1..=new.0).map(Reg).filter(|&x| source(x) == Some(old));
                Change::Other { old, steps: steps.collect(), new }
            }
        };
        Some(AtomicUpdate { fits, change })
    }

    pub fn replaces(&self) -> bool {
        self.updates.values().any(|update| matches!(update.change, Change::Replace(_)))
    }
}
