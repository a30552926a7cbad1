//! x86-64 instructions, through iced-x86.

use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register, UsedMemory,
};

use super::{Address, Base, Condition, Extend, Index, Instruction, Operand, Source, X86_FLAGS};
use crate::access::Direction;

pub fn sweep(code: &[u8], at: u64, mut visit: impl FnMut(u64, Option<u64>)) {
    let mut decoder = Decoder::with_ip(64, code, at, DecoderOptions::NONE);
    let mut instruction = iced_x86::Instruction::default();
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        visit(
            instruction.ip(),
            Some(instruction.near_branch_target()).filter(|&target| target != 0),
        );
    }
}

pub fn decode(code: &[u8], at: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode();
    if instruction.is_invalid() {
        return None;
    }
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&instruction);
    let written = info
        .used_registers()
        .iter()
        .filter(|used| direction(used.access()).is_some_and(Direction::stores));
    let operand = match info.used_memory() {
        [memory] if !instruction.is_stack_instruction() => operand(memory, &instruction),
        _ => None,
    };
    Some(Instruction {
        length: instruction.len() as u8,
        falls_through: instruction.flow_control() == FlowControl::Next,
        writes: written
            .filter_map(|used| number(used.register()))
            .fold(0, |mask, number| mask | 1 << number),
        operand,
        result: result(&instruction),
    })
}

fn result(instruction: &iced_x86::Instruction) -> Option<(u8, Source)> {
    let extended = |register, extend| Address::indexed(Base::Zero, register, extend, 0);
    if instruction.mnemonic() == Mnemonic::Cdqe {
        let rax = number(Register::RAX)?;
        return Some((rax, Source::Computed(extended(rax, Extend::Signed32))));
    }
    let target = instruction.op0_register();
    let written = number(target).filter(|_| instruction.op_count() == 2 && target.size() >= 4)?;
    let own = Base::Register(written);
    let extend = match instruction.mnemonic() {
        Mnemonic::Movsxd if target.is_gpr64() => Extend::Signed32,
        Mnemonic::Mov if target.is_gpr32() => Extend::Unsigned32,
        _ if target.is_gpr64() => Extend::Whole,
        _ => return None,
    };
    let constant = instruction.try_immediate(1).ok();
    let sum = match (
        instruction.mnemonic(),
        number(instruction.op1_register()),
        constant,
    ) {
        (Mnemonic::Mov | Mnemonic::Movsxd, ..) if instruction.op1_kind() == OpKind::Memory => {
            return Some((written, Source::Loaded(extend)));
        }
        (Mnemonic::Mov | Mnemonic::Movsxd, Some(source), _) => extended(source, extend),
        (Mnemonic::Mov, _, Some(value)) => {
            Address::at(Base::Zero, extend.apply(value).cast_signed())
        }
        (Mnemonic::Add, Some(source), _) => Address::indexed(own, source, extend, 0),
        (Mnemonic::Add, _, Some(value)) => Address::at(own, value.cast_signed()),
        (Mnemonic::Sub, _, Some(value)) => Address::at(own, value.cast_signed().wrapping_neg()),
        (Mnemonic::Shl, _, Some(bits)) => {
            Address::indexed(Base::Zero, written, extend, bits as u8 & 63)
        }
        (Mnemonic::Lea, ..) => address(instruction)?,
        _ => return None,
    };
    Some((written, Source::Computed(sum)))
}

pub fn conditions(comparison: Option<&[u8]>, jump: &[u8]) -> Option<Vec<Condition>> {
    const CARRY: u64 = 1;
    const ZERO: u64 = 1 << 6;
    const SIGN: u64 = 1 << 7;
    const OVERFLOW: u64 = 1 << 11;
    let parse = |code| Decoder::new(64, code, DecoderOptions::NONE).decode();
    let jump = parse(jump);
    // For a signed comparison this is only part of the condition.
    let (mask, value, equal) = match jump.condition_code() {
        _ if jump.flow_control() == FlowControl::UnconditionalBranch => return None,
        ConditionCode::e => (ZERO, 0, false),
        ConditionCode::ne => (ZERO, 0, true),
        ConditionCode::b => (CARRY, 0, false),
        ConditionCode::ae => (CARRY, 0, true),
        ConditionCode::be => (CARRY | ZERO, 0, false),
        ConditionCode::a => (CARRY | ZERO, 0, true),
        ConditionCode::s => (SIGN, 0, false),
        ConditionCode::ns => (SIGN, 0, true),
        ConditionCode::l => (SIGN | OVERFLOW, 0, false),
        ConditionCode::le => (SIGN | OVERFLOW | ZERO, 0, false),
        ConditionCode::g | ConditionCode::ge => (SIGN | OVERFLOW, SIGN, false),
        _ => return Some(Vec::new()),
    };
    let compared = comparison
        .filter(|_| mask == ZERO)
        .and_then(|code| sets_zero_flag(&parse(code)));
    let compared = compared.map(|condition| Condition {
        equal: !equal,
        ..condition
    });
    Some(
        [Condition {
            register: X86_FLAGS,
            mask,
            value,
            equal,
        }]
        .into_iter()
        .chain(compared)
        .collect(),
    )
}

/// When a test of one register sets the zero flag.
fn sets_zero_flag(test: &iced_x86::Instruction) -> Option<Condition> {
    let tested = test.op0_register();
    let is_high_byte = matches!(
        tested,
        Register::AH | Register::BH | Register::CH | Register::DH
    );
    let register =
        number(tested).filter(|_| test.op0_kind() == OpKind::Register && !is_high_byte)?;
    let all = u64::MAX >> (64 - 8 * tested.size());
    let (mask, value) = match (test.mnemonic(), test.try_immediate(1)) {
        (Mnemonic::Test, Ok(bits)) => (all & bits, 0),
        (Mnemonic::Test, _) if test.op1_register() == tested => (all, 0),
        (Mnemonic::Cmp, Ok(value)) => (all, value),
        _ => return None,
    };
    Some(Condition {
        register,
        mask,
        value,
        equal: true,
    })
}

fn direction(access: OpAccess) -> Option<Direction> {
    match access {
        OpAccess::Read | OpAccess::CondRead => Some(Direction::Load),
        OpAccess::Write | OpAccess::CondWrite => Some(Direction::Store),
        // A compare-and-swap takes the line for writing even when it fails.
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => Some(Direction::Update),
        _ => None,
    }
}

fn operand(memory: &UsedMemory, instruction: &iced_x86::Instruction) -> Option<Operand> {
    // A repeated string instruction has no size.
    let width = u16::try_from(memory.memory_size().size())
        .ok()
        .filter(|&width| width > 0)?;
    let is_explicit = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let is_thread_local = matches!(memory.segment(), Register::FS | Register::GS);
    Some(Operand {
        direction: direction(memory.access())?,
        width,
        address: address(instruction).filter(|_| is_explicit && !is_thread_local),
        write_back: 0,
    })
}

fn address(instruction: &iced_x86::Instruction) -> Option<Address> {
    let whole = |register: Register| number(register).filter(|_| register.is_gpr64());
    let base = match instruction.memory_base() {
        Register::RIP => Base::File,
        Register::None => Base::Zero,
        register => Base::Register(whole(register)?),
    };
    let shift = instruction.memory_index_scale().trailing_zeros() as u8;
    let index = match instruction.memory_index() {
        Register::None => None,
        register => Some(Index {
            register: whole(register)?,
            extend: Extend::Whole,
            shift,
        }),
    };
    Some(Address {
        base,
        index,
        displacement: instruction.memory_displacement64().cast_signed(),
    })
}

/// The kernel orders them ax, bx, cx, dx, si, di, bp, sp; the encoding ax, cx, dx, bx, sp, bp, si, di.
fn number(register: Register) -> Option<u8> {
    const NUMBERS: [u8; 16] = [0, 2, 3, 1, 7, 6, 4, 5, 16, 17, 18, 19, 20, 21, 22, 23];
    register
        .is_gpr()
        .then(|| NUMBERS.get(register.full_register().number()).copied())?
}
