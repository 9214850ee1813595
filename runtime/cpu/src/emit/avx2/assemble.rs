//! Encodes instructions, and writes the fixed sequences around them.
//!
//! An image is the constant pool, the body, the epilogue, the thunk for calls, and last the
//! prologue, which by then knows the frame's size and the registers in use.

use ferrax_ir::DType;
use iced_x86::Register::{self, *};
use iced_x86::{Code, Encoder, Instruction, OpKind};

use super::listing::{RegWidth, TEMPORARY_BYTES};

const PRESERVED: [usize; 6] = [3, 5, 12, 13, 14, 15];
const PAGE: i32 = 4096;

/// General registers are numbered from 0, vectors from 16, and pairs from 32.
pub fn register(number: usize, view: RegWidth) -> Register {
    let (first, number) = match view {
        RegWidth::Xmm => (XMM0, number - 16),
        RegWidth::Zmm => (ZMM0, number - 16),
        RegWidth::Whole if number >= 32 => (ZMM0, number - 16),
        RegWidth::Whole if number >= 16 => (YMM0, number - 16),
        RegWidth::Whole => (RAX, number),
        RegWidth::Dword => (EAX, number),
        RegWidth::Word => (AX, number),
        RegWidth::Byte if number >= 4 => (SPL, number - 4),
        RegWidth::Byte => (AL, number),
    };
    first + number as u32
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arg {
    Register(Register),
    Memory {
        base: Register,
        index: Register,
        scale: u8,
        displacement: i32,
    },
    /// By its number in the pool.
    Constant(usize),
    Byte(u8),
    Int(i32),
    Long(u64),
    Target(usize),
}

impl Arg {
    pub fn at(base: Register, displacement: i32) -> Self {
        Self::Memory { base, index: Register::None, scale: 1, displacement }
    }

    pub fn stack(offset: i32) -> Self {
        Self::at(RSP, offset)
    }
}

impl From<Register> for Arg {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

/// A forward jump, known by where it ends.
#[must_use]
pub struct Jump(usize);

pub struct Assembler {
    encoder: Encoder,
    length: usize,
    body: usize,
    /// Where each forward jump ends, and where it lands.
    landings: Vec<(usize, usize)>,
    calls: Vec<Jump>,
    /// To the epilogue.
    returns: Vec<Jump>,
    /// A bit for each general register that an instruction has named.
    named: u16,
}

/// The instruction that widens a stored integer to 64 bits, and how it names its register.
pub fn integer_load(stored: DType) -> (Code, RegWidth) {
    match stored {
        DType::Bool | DType::U8 | DType::F8E4M3FN | DType::F8E5M2 => {
            (Code::Movzx_r32_rm8, RegWidth::Dword)
        }
        DType::I8 => (Code::Movsx_r64_rm8, RegWidth::Whole),
        DType::U16 | DType::F16 | DType::BF16 => (Code::Movzx_r32_rm16, RegWidth::Dword),
        DType::I16 => (Code::Movsx_r64_rm16, RegWidth::Whole),
        DType::I32 => (Code::Movsxd_r64_rm32, RegWidth::Whole),
        DType::U32 | DType::F32 => (Code::Mov_r32_rm32, RegWidth::Dword),
        _ => (Code::Mov_r64_rm64, RegWidth::Whole),
    }
}

pub fn integer_store(bytes: usize) -> (Code, RegWidth) {
    match bytes {
        1 => (Code::Mov_rm8_r8, RegWidth::Byte),
        2 => (Code::Mov_rm16_r16, RegWidth::Word),
        4 => (Code::Mov_rm32_r32, RegWidth::Dword),
        _ => (Code::Mov_rm64_r64, RegWidth::Whole),
    }
}

impl Assembler {
    pub fn new(constants: &[[u64; 4]]) -> Self {
        let mut pool = Vec::with_capacity(32 * constants.len() + 2048);
        constants.as_flattened().iter().for_each(|word| pool.extend(word.to_le_bytes()));
        let (mut encoder, length) = (Encoder::new(64), pool.len());
        encoder.set_buffer(pool);
        let (landings, calls, returns) = Default::default();
        Self { encoder, length, body: length, landings, calls, returns, named: 0 }
    }

    pub fn emit(&mut self, code: Code, args: &[Arg]) {
        let mut instruction = Instruction::new();
        instruction.set_code(code);
        for (operand, &arg) in (0..).zip(args) {
            let kind = match arg {
                Arg::Register(register) => {
                    let firsts =
                        [RAX, EAX].map(|first| (register as u32).wrapping_sub(first as u32));
                    self.named |= firsts
                        .into_iter()
                        .find(|&number| number < 16)
                        .map_or(0, |number| 1 << number);
                    instruction.set_op_register(operand, register);
                    OpKind::Register
                }
                Arg::Memory { base, index, scale, displacement } => {
                    instruction.set_memory_base(base);
                    instruction.set_memory_index(index);
                    instruction.set_memory_index_scale(scale.into());
                    instruction.set_memory_displ_size(u32::from(displacement != 0));
                    instruction.set_memory_displacement64(i64::from(displacement) as u64);
                    OpKind::Memory
                }
                Arg::Constant(number) => {
                    instruction.set_memory_base(RIP);
                    instruction.set_memory_displ_size(8);
                    instruction.set_memory_displacement64(32 * number as u64);
                    OpKind::Memory
                }
                Arg::Byte(byte) => {
                    instruction.set_immediate8(byte);
                    OpKind::Immediate8
                }
                Arg::Int(int) => {
                    instruction.set_immediate32to64(int.into());
                    OpKind::Immediate32to64
                }
                Arg::Long(long) => {
                    instruction.set_immediate64(long);
                    OpKind::Immediate64
                }
                Arg::Target(target) => {
                    instruction.set_near_branch64(target as u64);
                    OpKind::NearBranch64
                }
            };
            instruction.set_op_kind(operand, kind);
        }
        match self.encoder.encode(&instruction, self.length as u64) {
            Ok(length) => self.length += length,
            Err(error) => panic!("the emitter chose operands that {code:?} does not have: {error}"),
        }
    }

    pub fn load(&mut self, number: usize, source: Arg) {
        let code = match number {
            ..16 => Code::Mov_r64_rm64,
            16..32 => Code::VEX_Vmovaps_ymm_ymmm256,
            _ => Code::EVEX_Vmovups_zmm_k1z_zmmm512,
        };
        self.emit(code, &[register(number, RegWidth::Whole).into(), source]);
    }

    pub fn store(&mut self, target: Arg, number: usize) {
        let code = match number {
            ..16 => Code::Mov_rm64_r64,
            16..32 => Code::VEX_Vmovaps_ymmm256_ymm,
            _ => Code::EVEX_Vmovups_zmmm512_k1z_zmm,
        };
        self.emit(code, &[target, register(number, RegWidth::Whole).into()]);
    }

    pub fn jump(&mut self, code: Code) -> Jump {
        self.emit(code, &[Arg::Target(0)]);
        Jump(self.length)
    }

    pub fn land(&mut self, jump: Jump) {
        self.landings.push((jump.0, self.length));
    }

    pub fn jump_back(&mut self, code: Code, target: usize) {
        self.emit(code, &[Arg::Target(target)]);
    }

    /// An innermost loop starts on a fetch boundary, or within a few bytes of one.
    pub fn loop_head(&mut self, is_innermost: bool) -> usize {
        while is_innermost && self.length % 32 > 4 {
            match 32 - self.length % 32 {
                7.. => self.emit(Code::Nop_rm32, &[Arg::at(RAX, 256)]),
                4.. => self.emit(Code::Nop_rm32, &[Arg::at(RAX, 1)]),
                _ => self.emit(Code::Nop_rm32, &[Arg::at(RAX, 0)]),
            }
        }
        self.length
    }

    pub fn call(&mut self, function: usize, lanes: u32, guard: Option<Register>) {
        let skip = guard.map(|guard| {
            self.emit(Code::VEX_Vtestps_ymm_ymmm256, &[guard.into(), guard.into()]);
            self.jump(Code::Je_rel32_64)
        });
        self.emit(Code::Mov_r64_imm64, &[RAX.into(), Arg::Long(function as u64)]);
        self.emit(Code::Mov_rm64_imm32, &[RDX.into(), Arg::Int(lanes as i32)]);
        let call = self.jump(Code::Call_rel32_64);
        self.calls.push(call);
        skip.into_iter().for_each(|skip| self.land(skip));
    }

    pub fn call_out(&mut self, number: u32) {
        self.call(crate::callout::call as *const () as usize, number, Option::None);
        self.emit(Code::Test_rm8_r8, &[AL.into(), AL.into()]);
        let failed = self.jump(Code::Jne_rel32_64);
        self.returns.push(failed);
    }

    /// Calls `rax` on the four temporaries and `rdx` lanes, saving what the callee may overwrite.
    fn thunk(&mut self) {
        let general = [1, 6, 7, 8, 9, 10, 11];
        // With the return address this is a multiple of 32, so the stack stays aligned.
        let room = 32 * (general.len() as i32 + 16) + 24;
        let saved = || general.into_iter().chain(16..32).zip((0..).step_by(32).map(Arg::stack));
        self.emit(Code::Sub_rm64_imm32, &[RSP.into(), Arg::Int(room)]);
        saved().for_each(|(number, slot)| self.store(slot, number));
        self.emit(Code::VEX_Vzeroupper, &[]);
        self.emit(Code::Mov_r64_rm64, &[R8.into(), RDX.into()]);
        for (argument, temporary) in [RDI, RSI, RDX, RCX].into_iter().zip(0..) {
            self.emit(
                Code::Lea_r64_m,
                &[argument.into(), Arg::stack(room + 8 + temporary * TEMPORARY_BYTES)],
            );
        }
        self.emit(Code::Call_rm64, &[RAX.into()]);
        saved().for_each(|(number, slot)| self.load(number, slot));
        self.emit(Code::Add_rm64_imm32, &[RSP.into(), Arg::Int(room)]);
        self.emit(Code::Retnq, &[]);
    }

    pub fn lanewise(
        &mut self,
        is_store: bool,
        stored: DType,
        base: Register,
        stride: Option<i32>,
        lanes: i32,
        limit: Option<Register>,
    ) {
        let (held, lane_bytes) =
            if stored.bytes() == 8 { (DType::U64, 8) } else { (DType::U32, 4) };
        let mut exits = Vec::new();
        for lane in 0..lanes {
            if let Some(limit) = limit.filter(|_| lane > 0) {
                self.emit(Code::Cmp_rm64_imm32, &[limit.into(), Arg::Int(lane)]);
                exits.push(self.jump(Code::Jle_rel32_64));
            }
            let element = stride.map(|stride| Arg::at(base, lane * stride)).unwrap_or_else(|| {
                self.emit(
                    Code::Mov_r64_rm64,
                    &[RDX.into(), Arg::stack(TEMPORARY_BYTES + 8 * lane)],
                );
                Arg::Memory { base, index: RDX, scale: stored.bytes() as u8, displacement: 0 }
            });
            let mut ends = [(stored, element), (held, Arg::stack(lane * lane_bytes))];
            ends.rotate_left(is_store.into());
            let ((load, loaded), (store, kept)) =
                (integer_load(ends[0].0), integer_store(ends[1].0.bytes()));
            self.emit(load, &[register(0, loaded).into(), ends[0].1]);
            self.emit(store, &[ends[1].1, register(0, kept).into()]);
        }
        exits.into_iter().for_each(|exit| self.land(exit));
    }

    /// Returns the image and the offset of its entry.
    pub fn finish(mut self, frame_bytes: i32) -> (Vec<u8>, usize) {
        std::mem::take(&mut self.returns).into_iter().for_each(|jump| self.land(jump));
        let named = self.named;
        let preserved = || {
            PRESERVED
                .into_iter()
                .filter(|number| named >> number & 1 == 1)
                .map(|number| register(number, RegWidth::Whole))
        };
        self.emit(Code::Mov_r64_rm64, &[RSP.into(), Arg::stack(frame_bytes)]);
        preserved().rev().for_each(|register| self.emit(Code::Pop_r64, &[register.into()]));
        self.emit(Code::VEX_Vzeroupper, &[]);
        self.emit(Code::Retnq, &[]);

        if !self.calls.is_empty() {
            std::mem::take(&mut self.calls).into_iter().for_each(|call| self.land(call));
            self.thunk();
        }

        let entry = self.length;
        preserved().for_each(|register| self.emit(Code::Push_r64, &[register.into()]));
        self.emit(Code::Mov_r64_rm64, &[R8.into(), RDX.into()]);
        self.emit(Code::Mov_r64_rm64, &[RAX.into(), RSP.into()]);
        self.emit(Code::And_rm64_imm32, &[RSP.into(), Arg::Int(-64)]);
        let room = (frame_bytes + 64) / 64 * 64;
        // Touching each page keeps a large frame from stepping over the stack's guard.
        for _ in 0..room / PAGE {
            self.emit(Code::Sub_rm64_imm32, &[RSP.into(), Arg::Int(PAGE)]);
            self.store(Arg::stack(0), 0);
        }
        self.emit(Code::Sub_rm64_imm32, &[RSP.into(), Arg::Int(room % PAGE)]);
        self.store(Arg::stack(frame_bytes), 0);
        self.jump_back(Code::Jmp_rel32_64, self.body);

        let mut bytes = self.encoder.take_buffer();
        for (end, target) in self.landings {
            bytes[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        (bytes, entry)
    }
}
