//! x86-64 instructions, through iced-x86.

use iced_x86::{
    CodeSize, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register, UsedMemory,
};

use super::{Address, Base, Extend, Index, Instruction, Operand};
use crate::sample::Direction;

pub fn sweep(code: &[u8], at: u64, mut visit: impl FnMut(u64, Option<u64>)) {
    let mut decoder = Decoder::with_ip(64, code, at, DecoderOptions::NONE);
    let mut instruction = iced_x86::Instruction::default();
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        visit(instruction.ip(), Some(instruction.near_branch_target()).filter(|&target| target != 0));
    }
}

pub fn decode(code: &[u8], at: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode();
    if instruction.is_invalid() {
        return None;
    }
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&instruction);
    let written = info.used_registers().iter().filter(|used| direction(used.access()).is_some_and(Direction::stores));
    let operand = match info.used_memory() {
        [memory] if !instruction.is_stack_instruction() => operand(memory, instruction.is_ip_rel_memory_operand()),
        _ => None,
    };
    Some(Instruction {
        length: instruction.len() as u8,
        falls_through: instruction.flow_control() == FlowControl::Next,
        writes: written.filter_map(|used| number(used.register())).fold(0, |mask, number| mask | 1 << number),
        operand,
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

fn operand(memory: &UsedMemory, relative: bool) -> Option<Operand> {
    // A repeated string instruction has no size.
    let width = u16::try_from(memory.memory_size().size()).ok().filter(|&width| width > 0)?;
    Some(Operand { direction: direction(memory.access())?, width, address: address(memory, relative), write_back: 0 })
}

fn address(memory: &UsedMemory, relative: bool) -> Option<Address> {
    if matches!(memory.segment(), Register::FS | Register::GS) || memory.address_size() != CodeSize::Code64 {
        return None;
    }
    let whole = |register: Register| number(register).filter(|_| register.is_gpr64());
    let base = match memory.base() {
        _ if relative => Base::File,
        Register::None => Base::Zero,
        register => Base::Register(whole(register)?),
    };
    let shift = memory.scale().trailing_zeros() as u8;
    let index = match memory.index() {
        Register::None => None,
        register => Some(Index { register: whole(register)?, extend: Extend::Whole, shift }),
    };
    Some(Address { base, index, displacement: memory.displacement().cast_signed() })
}

/// The kernel orders them ax, bx, cx, dx, si, di, bp, sp; the encoding ax, cx, dx, bx, sp, bp, si, di.
fn number(register: Register) -> Option<u8> {
    const NUMBERS: [u8; 16] = [0, 2, 3, 1, 7, 6, 4, 5, 16, 17, 18, 19, 20, 21, 22, 23];
    register.is_gpr().then(|| NUMBERS.get(register.full_register().number()).copied())?
}
