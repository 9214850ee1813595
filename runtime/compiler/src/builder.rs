//! Writes a kernel, with value numbering, invariant code motion and dead-code removal as it goes. Each
//! instruction is placed in the outermost loop that can hold it, unless its equal is there already.
//!
//! ```text
//! for i:                              t = a * a
//!   y[i] = a * a + a * a * x[i]  =>   for i:
//!                                       y[i] = t + t * x[i]
//! ```

use ferrax_ir::Combine;
use ferrax_ir::DType;
use ferrax_ir::scalar::Reg;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::fold::Folder;
use crate::kernel::{Address, BufferId, Inst, Kernel};
use crate::linear::Linear;

/// Where a register was defined.
#[derive(Clone, Copy)]
struct RegDefinition {
    depth: usize,
    scope: u32,
    /// A variable that may yet be assigned, so that its uses can be neither moved nor merged.
    changing: bool,
}

struct LoopScope {
    id: u32,
    /// Code leaves a branch only on its way out of a loop.
    is_branch: bool,
    /// An open loop joins its parent's list only when it closes, so what is hoisted goes before it.
    order: Vec<Reg>,
}

/// Buffers have any numbers here; [`finish`](Self::finish) turns them into arguments and scratch.
pub struct KernelBuilder {
    unordered: Kernel,
    origins: Vec<RegDefinition>,
    scopes: Vec<LoopScope>,
    known: FxHashMap<(Inst, DType), Reg>,
    /// The type of each buffer whose address is taken.
    exposed: FxHashMap<BufferId, DType>,
}

impl KernelBuilder {
    pub fn new() -> Self {
        let scopes = vec![LoopScope { id: u32::MAX, is_branch: false, order: Vec::new() }];
        Self {
            unordered: Kernel::default(),
            origins: Vec::new(),
            scopes,
            known: FxHashMap::default(),
            exposed: FxHashMap::default(),
        }
    }

    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn inst(&self, x: Reg) -> &Inst {
        &self.unordered.code[x.0 as usize]
    }

    fn origin_at(&self, depth: usize) -> RegDefinition {
        RegDefinition { depth, scope: self.scopes[depth].id, changing: false }
    }

    fn place(&mut self, inst: Inst, dtype: DType, depth: usize) -> Reg {
        let reg = self.unordered.push(inst, dtype);
        self.origins.push(self.origin_at(depth));
        self.scopes[depth].order.push(reg);
        reg
    }

    /// Appends an instruction that must stay where it is.
    pub fn here(&mut self, inst: Inst, dtype: DType) -> Reg {
        self.place(inst, dtype, self.depth())
    }

    pub fn effect(&mut self, inst: Inst) {
        self.here(inst, DType::Bool);
    }

    /// Finds an equal instruction, or adds this one as far out as it can go, down to `floor`.
    pub fn hoisted(&mut self, inst: Inst, dtype: DType, floor: usize) -> Reg {
        let (mut depth, mut changing) = (floor, false);
        inst.for_each_operand(|x| {
            let origin = self.origins[x.0 as usize];
            depth = depth.max(origin.depth);
            changing |= origin.changing;
        });
        if changing {
            return self.here(inst, dtype);
        }
        let key = (inst, dtype);
        if let Some(&reg) = self.known.get(&key) {
            let origin = self.origins[reg.0 as usize];
            if self.scopes.get(origin.depth).is_some_and(|scope| scope.id == origin.scope) {
                return reg;
            }
        }
        if !matches!(key.0, Inst::Const(_)) {
            depth += self.scopes[depth + 1..].iter().take_while(|scope| scope.is_branch).count();
        }
        let reg = self.place(key.0.clone(), dtype, depth);
        self.known.insert(key, reg);
        reg
    }

    /// Makes hoisted loads from `address` give `value`, for as long as that is visible.
    pub fn remember(&mut self, address: Address, value: Reg) {
        self.known.insert((Inst::Load(address), self.type_of(value)), value);
    }

    /// An address with its constant terms folded.
    pub fn address(
        &self,
        buffer: BufferId,
        offset: i64,
        terms: impl IntoIterator<Item = (Reg, i64)>,
    ) -> Address {
        let mut position = Linear::constant(offset);
        for (index, stride) in terms {
            match self.integer(index) {
                Some(value) => position.offset += value as i64 * stride,
                None => position.add_term(index, stride),
            }
        }
        position.within(buffer)
    }

    /// Opens a loop, and returns its index.
    pub fn open(&mut self, start: Reg, end: Reg, vector: bool) -> Reg {
        self.open_scope(Inst::Loop { start, end, vector }, self.type_of(start))
    }

    pub fn open_branch(&mut self, condition: Reg) -> Reg {
        self.open_scope(Inst::If(condition), DType::Bool)
    }

    fn open_scope(&mut self, inst: Inst, dtype: DType) -> Reg {
        let (id, is_branch) = (self.origins.len() as u32, matches!(inst, Inst::If(_)));
        self.scopes.push(LoopScope { id, is_branch, order: Vec::new() });
        self.here(inst, dtype)
    }

    /// `dtype` is that of the buffer.
    pub fn address_of(&mut self, address: Address, dtype: DType) -> Reg {
        self.exposed.insert(address.buffer, dtype);
        self.here(Inst::AddressOf(address), DType::U64)
    }

    pub fn close(&mut self) {
        self.effect(Inst::End);
        let depth = self.depth();
        let mut inner = self.scopes.remove(depth).order;
        self.scopes[depth - 1].order.append(&mut inner);
    }

    pub fn reduce(&mut self, combine: Combine, x: Reg) -> Reg {
        let total = self.here(Inst::Reduce(combine, x), self.type_of(x));
        self.origins[total.0 as usize] = self.origin_at(self.depth() - 1);
        total
    }

    pub fn variable(&mut self, initial: Reg) -> Reg {
        let variable = self.here(Inst::Variable(initial), self.type_of(initial));
        self.origins[variable.0 as usize].changing = true;
        variable
    }

    /// Promises that `variable` is not assigned again before its last use in the current loop.
    pub fn settle(&mut self, variable: Reg) {
        self.origins[variable.0 as usize] = self.origin_at(self.depth());
    }

    /// Returns the kernel without its dead code, and the buffer behind each argument. `scratch`
    /// gives the length of each buffer that nothing outside the kernel reads.
    pub fn finish(mut self, scratch: &FxHashMap<BufferId, usize>) -> (Kernel, Vec<BufferId>) {
        let order = self.scopes.remove(0).order;
        let Kernel { code, types, .. } = self.unordered;
        let loaded: FxHashSet<BufferId> = code
            .iter()
            .filter_map(|inst| if let Inst::Load(at) = inst { Some(at.buffer) } else { None })
            .chain(self.exposed.keys().copied())
            .collect();
        let mut live = vec![false; code.len()];
        let mut assignments: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
        let mut needed = Vec::new();
        for (index, inst) in code.iter().enumerate() {
            match inst {
                Inst::Store(at, _)
                    if loaded.contains(&at.buffer) || !scratch.contains_key(&at.buffer) =>
                {
                    needed.push(index)
                }
                Inst::Assign(to, _) => assignments.entry(to.0 as usize).or_default().push(index),
                Inst::Loop { .. } | Inst::If(_) | Inst::End | Inst::Break(_) | Inst::Call(..) => {
                    needed.push(index)
                }
                _ => {}
            }
        }
        while let Some(index) = needed.pop() {
            if !std::mem::replace(&mut live[index], true) {
                code[index].for_each_operand(|x| needed.push(x.0 as usize));
                if let Inst::Variable(_) = code[index] {
                    needed.extend(assignments.get(&index).into_iter().flatten());
                }
            }
        }
        let order = || order.iter().map(|reg| reg.0 as usize).filter(|&index| live[index]);

        let mut kernel = Kernel::default();
        let mut arguments = Vec::new();
        let mut numbers = FxHashMap::default();
        for private in [false, true] {
            for index in order() {
                let (buffer, dtype) = match &code[index] {
                    Inst::Load(at) => (at.buffer, types[index]),
                    Inst::Store(at, value) => (at.buffer, types[value.0 as usize]),
                    Inst::AddressOf(at) => (at.buffer, self.exposed[&at.buffer]),
                    _ => continue,
                };
                if scratch.contains_key(&buffer) == private && !numbers.contains_key(&buffer) {
                    numbers.insert(buffer, BufferId(numbers.len() as u32));
                    if private {
                        kernel.scratch.push((dtype, scratch[&buffer]));
                    } else {
                        kernel.arguments.push(dtype);
                        arguments.push(buffer);
                    }
                }
            }
        }
        let mut renamed = vec![Reg(0); code.len()];
        for index in order() {
            let mut inst = code[index].map(|x| renamed[x.0 as usize]);
            if let Inst::Load(at) | Inst::Store(at, _) | Inst::AddressOf(at) = &mut inst {
                at.buffer = numbers[&at.buffer];
            }
            renamed[index] = kernel.push(inst, types[index]);
        }
        (kernel, arguments)
    }
}

impl Folder for KernelBuilder {
    type Id = Reg;

    fn type_of(&self, x: Reg) -> DType {
        self.unordered.dtype(x)
    }

    fn bits(&self, x: Reg) -> Option<u64> {
        self.unordered.bits(x)
    }

    fn intern(&mut self, inst: Inst, dtype: DType) -> Reg {
        self.hoisted(inst, dtype, 0)
    }
}

impl Folder for Kernel {
    type Id = Reg;

    fn type_of(&self, x: Reg) -> DType {
        self.dtype(x)
    }

    fn bits(&self, x: Reg) -> Option<u64> {
        if let Inst::Const(bits) = self.code[x.0 as usize] { Some(bits) } else { None }
    }

    fn intern(&mut self, inst: Inst, dtype: DType) -> Reg {
        self.push(inst, dtype)
    }
}
