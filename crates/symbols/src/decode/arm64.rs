//! arm64 instructions, through yaxpeax-arm. It does not know SVE, so those give no sample.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, SIMDSizeCode, ShiftStyle, SizeCode};

use super::{Address, Base, Condition, Extend, Instruction, Operand, Source};
use crate::access::Direction;

/// As a data register this is zero; as a base it is the stack pointer.
const ZERO_OR_STACK: u16 = 31;

fn parse(word: &[u8]) -> Option<a64::Instruction> {
    InstDecoder::default().decode(&mut U8Reader::new(word)).ok()
}

pub fn sweep(code: &[u8], at: u64, mut visit: impl FnMut(u64, Option<u64>)) {
    for (nth, word) in (0..).zip(code.as_chunks::<4>().0) {
        let at = at.wrapping_add(4 * nth);
        let branch = is_control(word).then(|| parse(word)).flatten();
        let distance = branch
            .into_iter()
            .flat_map(|branch| branch.operands)
            .find_map(|operand| match operand {
                a64::Operand::PCOffset(distance) => Some(distance),
                _ => None,
            });
        visit(
            at,
            distance.map(|distance| at.wrapping_add_signed(distance)),
        );
    }
}

/// Whether it is in the encoding group of branches, exceptions and system instructions.
fn is_control(word: &[u8; 4]) -> bool {
    word[3] >> 2 & 0b111 == 0b101
}

pub fn decode(code: &[u8], at: u64) -> Option<Instruction> {
    let word = code.first_chunk()?;
    let instruction = parse(word)?;
    let operand = operand(&instruction);
    let [first, second, ..] = instruction.operands.map(|operand| register_mask(&operand));
    let is_pair = matches!(
        instruction.opcode,
        Opcode::LDP | Opcode::LDPSW | Opcode::LDNP | Opcode::LDXP | Opcode::LDAXP
    );
    let is_swap = matches!(
        instruction.opcode,
        Opcode::CAS(_) | Opcode::CASB(_) | Opcode::CASH(_) | Opcode::CASP(_)
    );
    let results = match operand.map(|operand| operand.direction) {
        Some(Direction::Store) if !is_exclusive_store(instruction.opcode) => 0,
        Some(Direction::Update) if !is_swap => second,
        _ if is_pair => first | second,
        _ => first,
    };
    let moved_base = instruction
        .operands
        .iter()
        .find_map(|operand| match *operand {
            a64::Operand::RegPostIndexReg(base, _) => Some(1 << base),
            _ => None,
        });
    let is_barrier_or_hint = matches!(
        instruction.opcode,
        Opcode::HINT | Opcode::DMB(_) | Opcode::DSB(_) | Opcode::ISB
    );
    Some(Instruction {
        length: 4,
        falls_through: !is_control(word) || is_barrier_or_hint,
        writes: results | moved_base.unwrap_or(0),
        operand,
        result: result(&instruction, at),
    })
}

fn result(instruction: &a64::Instruction, at: u64) -> Option<(u8, Source)> {
    use a64::Operand::{ImmShift, Immediate, PCOffset, RegShift, Register, RegisterOrSP};
    const PAGE_BITS: u64 = !0xfff;
    let [target, first, second, _] = instruction.operands;
    let (size, written) = match target {
        Register(_, ZERO_OR_STACK) => return None,
        Register(size, number) | RegisterOrSP(size, number) => (size, number as u8),
        _ => return None,
    };
    let base = match first {
        Register(_, ZERO_OR_STACK) => Some(Base::Zero),
        Register(_, number) | RegisterOrSP(_, number) => Some(Base::Register(number as u8)),
        _ => None,
    };
    // `mov` is an `orr` with zero.
    let adds = instruction.opcode == Opcode::ADD
        || instruction.opcode == Opcode::ORR && base == Some(Base::Zero);
    let sum = match (instruction.opcode, size, first, second) {
        (Opcode::LDR | Opcode::LDUR, SizeCode::X, ..) => {
            return Some((written, Source::Loaded(Extend::Whole)));
        }
        (Opcode::LDR | Opcode::LDUR, ..) => {
            return Some((written, Source::Loaded(Extend::Unsigned32)));
        }
        (Opcode::LDRSW | Opcode::LDURSW, ..) => {
            return Some((written, Source::Loaded(Extend::Signed32)));
        }
        (_, SizeCode::W, ..) => return None,
        (Opcode::ADRP, _, PCOffset(distance), _) => Address::at(
            Base::File,
            (at & PAGE_BITS).cast_signed().wrapping_add(distance),
        ),
        (Opcode::ADD, _, _, Immediate(value)) => Address::at(base?, value.into()),
        (Opcode::ADD, _, _, ImmShift(value, shift)) => {
            Address::at(base?, i64::from(value) << shift)
        }
        (_, _, _, RegShift(ShiftStyle::LSL, shift, SizeCode::X, index))
            if adds && index != ZERO_OR_STACK =>
        {
            Address::indexed(base?, index as u8, Extend::Whole, shift)
        }
        _ => return None,
    };
    Some((written, Source::Computed(sum)))
}

/// A sample has no flags here, so only the branches that test a register tell anything.
pub fn conditions(jump: &[u8]) -> Option<Vec<Condition>> {
    let jump = parse(jump).filter(|jump| jump.opcode != Opcode::B)?;
    let (register, mask) = match jump.operands {
        [a64::Operand::Register(_, ZERO_OR_STACK), ..] => return Some(Vec::new()),
        [
            a64::Operand::Register(_, register),
            a64::Operand::Imm16(bit),
            ..,
        ] => (register, 1 << bit),
        [tested @ a64::Operand::Register(_, register), ..] => {
            (register, u64::MAX >> (64 - 8 * register_bytes(&tested)))
        }
        _ => return Some(Vec::new()),
    };
    let equal = matches!(jump.opcode, Opcode::CBZ | Opcode::TBZ);
    Some(vec![Condition {
        register: register as u8,
        mask,
        value: 0,
        equal,
    }])
}

/// Where the `bl` with which `code` starts goes.
pub fn callee(code: &[u8], at: u64) -> Option<u64> {
    match parse(code)
        .filter(|call| call.opcode == Opcode::BL)?
        .operands[0]
    {
        a64::Operand::PCOffset(distance) => Some(at.wrapping_add_signed(distance)),
        _ => None,
    }
}

/// The access of a function such as `__aarch64_ldadd8_relax`. After a few instructions that ask whether the CPU has
/// atomics, each is `cbz w16, loop; ATOMIC; ret`, and its loop leaves the address in the same register.
pub fn outlined_atomic(function: &[u8]) -> Option<Operand> {
    const TEST: u32 = 0x3400_0010;
    const DISTANCE: u32 = 0x00ff_ffe0;
    const RETURN: u32 = 0xd65f_03c0;
    let words = function.as_chunks::<4>().0;
    let test = words
        .iter()
        .position(|word| u32::from_le_bytes(*word) & !DISTANCE == TEST)?;
    let [atomic, last] = words[test + 1..].first_chunk()?;
    let starts_plainly = words[..test]
        .iter()
        .all(|word| decode(word, 0).is_some_and(|it| it.falls_through));
    let atomic =
        decode(atomic, 0).filter(|_| starts_plainly && u32::from_le_bytes(*last) == RETURN)?;
    let keeps_address = |address: Address| matches!(address.base, Base::Register(base) if atomic.adds_to(base) == Some(0));
    atomic
        .operand
        .filter(|it| it.direction == Direction::Update && it.address.is_some_and(keeps_address))
}

fn register_mask(operand: &a64::Operand) -> u64 {
    match *operand {
        a64::Operand::Register(_, ZERO_OR_STACK) => 0,
        a64::Operand::Register(_, number) | a64::Operand::RegisterOrSP(_, number) => 1 << number,
        a64::Operand::RegisterPair(_, number) => 0b11 << number,
        _ => 0,
    }
}

/// These name the register for their status first.
fn is_exclusive_store(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        STXR | STXRB | STXRH | STXP | STLXR | STLXRB | STLXRH | STLXP
    )
}

fn operand(instruction: &a64::Instruction) -> Option<Operand> {
    let (direction, fixed_width) = effect(instruction.opcode)?;
    let data = &instruction.operands[usize::from(is_exclusive_store(instruction.opcode))..];
    let width = fixed_width.unwrap_or_else(|| match (direction, data[0]) {
        // An atomic names the value that it gives and the one that it gets, for one word of memory.
        (Direction::Update, value) => register_bytes(&value),
        (_, a64::Operand::SIMDRegisterGroup(_, _, element, count))
            if replicates(instruction.opcode) =>
        {
            vector_bytes(element) * u16::from(count)
        }
        _ => data.iter().map(register_bytes).sum(),
    });
    let (address, write_back) = instruction.operands.iter().find_map(addressing).unzip();
    Some(Operand {
        direction,
        width,
        address,
        write_back: write_back.unwrap_or(0),
    })
}

fn replicates(opcode: Opcode) -> bool {
    matches!(
        opcode,
        Opcode::LD1R | Opcode::LD2R | Opcode::LD3R | Opcode::LD4R
    )
}

/// The direction, and the width unless it is that of the registers.
fn effect(opcode: Opcode) -> Option<(Direction, Option<u16>)> {
    use Direction::{Load, Store, Update};
    use Opcode::*;
    Some(match opcode {
        LDRB | LDRSB | LDURB | LDURSB | LDARB | LDLARB | LDAPRB | LDAPURB | LDAPURSB | LDXRB
        | LDAXRB => (Load, Some(1)),
        LDRH | LDRSH | LDURH | LDURSH | LDARH | LDLARH | LDAPRH | LDAPURH | LDAPURSH | LDXRH
        | LDAXRH => (Load, Some(2)),
        LDRSW | LDURSW | LDAPURSW => (Load, Some(4)),
        LDPSW => (Load, Some(8)),
        LDR | LDUR | LDAR | LDLAR | LDAPR | LDAPUR | LDXR | LDAXR | LDP | LDNP | LDXP | LDAXP => {
            (Load, None)
        }
        LD1 | LD2 | LD3 | LD4 | LD1R | LD2R | LD3R | LD4R => (Load, None),
        STRB | STURB | STLRB | STLLRB | STLURB | STXRB | STLXRB => (Store, Some(1)),
        STRH | STURH | STLRH | STLLRH | STLURH | STXRH | STLXRH => (Store, Some(2)),
        STR | STRW | STUR | STLR | STLLR | STLUR | STXR | STLXR | STP | STNP | STXP | STLXP => {
            (Store, None)
        }
        ST1 | ST2 | ST3 | ST4 => (Store, None),
        SWPB(_) | CASB(_) | LDADDB(_) | LDCLRB(_) | LDEORB(_) | LDSETB(_) => (Update, Some(1)),
        LDSMAXB(_) | LDSMINB(_) | LDUMAXB(_) | LDUMINB(_) => (Update, Some(1)),
        SWPH(_) | CASH(_) | LDADDH(_) | LDCLRH(_) | LDEORH(_) | LDSETH(_) => (Update, Some(2)),
        LDSMAXH(_) | LDSMINH(_) | LDUMAXH(_) | LDUMINH(_) => (Update, Some(2)),
        SWP(_) | CAS(_) | CASP(_) | LDADD(_) | LDCLR(_) | LDEOR(_) | LDSET(_) => (Update, None),
        LDSMAX(_) | LDSMIN(_) | LDUMAX(_) | LDUMIN(_) => (Update, None),
        _ => return None,
    })
}

fn register_bytes(operand: &a64::Operand) -> u16 {
    let scalar_bytes = |size| if size == SizeCode::X { 8 } else { 4 };
    match *operand {
        a64::Operand::Register(size, _) => scalar_bytes(size),
        a64::Operand::RegisterPair(size, _) => 2 * scalar_bytes(size),
        a64::Operand::SIMDRegister(size, _) => vector_bytes(size),
        a64::Operand::SIMDRegisterGroup(size, _, _, count)
        | a64::Operand::SIMDRegisterGroupLane(_, size, count, _) => {
            vector_bytes(size) * u16::from(count)
        }
        _ => 0,
    }
}

fn vector_bytes(size: SIMDSizeCode) -> u16 {
    match size {
        SIMDSizeCode::B => 1,
        SIMDSizeCode::H => 2,
        SIMDSizeCode::S => 4,
        SIMDSizeCode::D => 8,
        SIMDSizeCode::Q => 16,
    }
}

/// The address, and what is then added to its base.
fn addressing(operand: &a64::Operand) -> Option<(Address, i64)> {
    let at = |base: u16, offset: i32| Address::at(Base::Register(base as u8), offset.into());
    Some(match *operand {
        a64::Operand::RegPreIndex(base, offset, write_back) => {
            (at(base, offset), if write_back { offset.into() } else { 0 })
        }
        a64::Operand::RegPostIndex(base, step) => (at(base, 0), step.into()),
        a64::Operand::RegPostIndexReg(base, _)
        | a64::Operand::RegRegOffset(base, ZERO_OR_STACK, ..) => (at(base, 0), 0),
        a64::Operand::RegRegOffset(base, register, _, style, shift) => {
            let extend = match style {
                ShiftStyle::UXTW => Extend::Unsigned32,
                ShiftStyle::SXTW => Extend::Signed32,
                _ => Extend::Whole,
            };
            (
                Address::indexed(Base::Register(base as u8), register as u8, extend, shift),
                0,
            )
        }
        _ => return None,
    })
}
