//! What an instruction does to memory and to registers, in terms common to x86-64 and arm64.
//!
//! Registers go by the kernel's numbers (`asm/perf_regs.h`), and code by its offset in its file.

mod arm64;
mod x86;

use crate::access::Direction;
use crate::state::ThreadState;

/// The kernel's number for the flags register of x86-64, which samples must include. On arm64 this is x9.
pub const X86_FLAGS: u8 = 9;
pub(crate) const MAX_INSTRUCTION: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arch {
    X86_64,
    Arm64,
}

pub(crate) struct Registers {
    pub pc: u8,
    pub stack: u8,
    pub frame: u8,
    /// Holds the return address in a function that has not saved it.
    pub link: Option<u8>,
}

impl Arch {
    /// That of the processes on this machine.
    pub const HOST: Option<Self> = if cfg!(target_arch = "x86_64") {
        Some(Self::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Self::Arm64)
    } else {
        None
    };

    pub fn registers(self) -> Registers {
        match self {
            Self::X86_64 => Registers {
                pc: 8,
                stack: 7,
                frame: 6,
                link: None,
            },
            Self::Arm64 => Registers {
                pc: 32,
                stack: 31,
                frame: 29,
                link: Some(30),
            },
        }
    }

    /// Decodes the instruction with which `code` starts, at offset `at`.
    pub(crate) fn decode(self, code: &[u8], at: u64) -> Option<Instruction> {
        match self {
            Self::X86_64 => x86::decode(code, at),
            Self::Arm64 => arm64::decode(code, at),
        }
    }

    /// Some of what holds whenever the branch with which `jump` starts is taken, or `None` if it always is.
    /// `comparison` starts with the instruction that surely ran before it.
    pub(crate) fn conditions(
        self,
        comparison: Option<&[u8]>,
        jump: &[u8],
    ) -> Option<Vec<Condition>> {
        match self {
            Self::X86_64 => x86::conditions(comparison, jump),
            Self::Arm64 => arm64::conditions(jump),
        }
    }

    /// The atomic that the call just before `pc` made, if the compiler moved that out of line, as it does on arm64 by
    /// default. Also gives the call's offset.
    pub(crate) fn outlined_atomic(
        self,
        read: impl Fn(u64, u64) -> Vec<u8>,
        pc: u64,
    ) -> Option<(u64, Operand)> {
        const FUNCTION_BYTES: u64 = 24;
        let call = pc.checked_sub(4).filter(|_| self == Self::Arm64)?;
        Some((
            call,
            arm64::outlined_atomic(&read(arm64::callee(&read(call, 4), call)?, FUNCTION_BYTES))?,
        ))
    }

    /// Calls `visit` with the offset of each instruction, and its target if it is a direct jump or call.
    /// `code` may start inside an instruction: an x86 decoder falls into step within a few.
    pub(crate) fn sweep(self, code: &[u8], at: u64, visit: impl FnMut(u64, Option<u64>)) {
        match self {
            Self::X86_64 => x86::sweep(code, at, visit),
            Self::Arm64 => arm64::sweep(code, at, visit),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Instruction {
    pub length: u8,
    /// Whether the next instruction always follows it.
    pub falls_through: bool,
    /// The registers that it gives a new value, as a mask. Its operand's `write_back` is not among them.
    pub writes: u64,
    pub operand: Option<Operand>,
    /// The register that it sets and where the value comes from, for the instructions that build addresses.
    pub result: Option<(u8, Source)>,
}

impl Instruction {
    /// The constant that it adds to a register: 0 if it leaves the register alone, and `None` if it does more.
    pub fn adds_to(&self, register: u8) -> Option<i64> {
        let is_based_on_it = |address: &Address| address.base == Base::Register(register);
        if self.writes >> register & 1 == 0 {
            let operand = self
                .operand
                .filter(|it| it.address.as_ref().is_some_and(is_based_on_it));
            return Some(operand.map_or(0, |operand| operand.write_back));
        }
        match self.result? {
            (written, Source::Computed(sum))
                if written == register && is_based_on_it(&sum) && sum.index.is_none() =>
            {
                Some(sum.displacement)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// A copy, a constant, a sum or a shift, each of which can be written as an address.
    Computed(Address),
    /// The instruction's operand.
    Loaded(Extend),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Operand {
    pub direction: Direction,
    pub width: u16,
    /// Absent if the sampled registers cannot give it, as for thread-local storage and gathers.
    pub address: Option<Address>,
    /// What the instruction adds to the base register.
    pub write_back: i64,
}

/// The address of an operand, from the registers as they are before its instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Address {
    pub base: Base,
    pub index: Option<Index>,
    pub displacement: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Base {
    Zero,
    Register(u8),
    /// The address at which the code's file starts.
    File,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Index {
    pub register: u8,
    pub extend: Extend,
    pub shift: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extend {
    Whole,
    Unsigned32,
    Signed32,
}

/// That some bits of a register have a value, or that they have any other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Condition {
    register: u8,
    mask: u64,
    value: u64,
    equal: bool,
}

impl Condition {
    pub fn may_hold(&self, state: &ThreadState) -> bool {
        state
            .register(self.register)
            .is_none_or(|bits| ((bits ^ self.value) & self.mask == 0) == self.equal)
    }
}

impl Extend {
    pub fn apply(self, value: u64) -> u64 {
        match self {
            Self::Whole => value,
            Self::Unsigned32 => u64::from(value as u32),
            Self::Signed32 => i64::from(value as i32).cast_unsigned(),
        }
    }
}

impl Address {
    fn at(base: Base, displacement: i64) -> Self {
        Self {
            base,
            index: None,
            displacement,
        }
    }

    fn indexed(base: Base, register: u8, extend: Extend, shift: u8) -> Self {
        Self {
            base,
            index: Some(Index {
                register,
                extend,
                shift,
            }),
            displacement: 0,
        }
    }
}
