//! Works out what a register held at a nearby instruction, from the registers as they are at an interrupt.
//!
//! Unoptimised code loads a pointer before each use, and often overwrites it with what it points to:
//! `mov rax, [rbp-8]; mov rax, [rax+8]`. The second address is in no register, but it is `[rbp-8] + 8`.

use super::run::Run;
use crate::decode::{Address, Arch, Base, Extend, Instruction, Source};
use crate::state::ThreadState;

/// How many instructions deep a value is traced. It also bounds a formula's size.
const MAX_DEPTH: u8 = 8;
/// On x86-64, a function that calls no other keeps its variables in these bytes below the stack pointer.
const RED_ZONE_BYTES: u64 = 128;

/// A formula over a thread's state at an interrupt.
#[derive(Debug)]
pub(super) enum Value {
    Constant(i64),
    FileStart,
    Register(u8),
    Sum(Box<Value>, Box<Value>),
    /// Extended, then shifted left.
    Scaled(Box<Value>, Extend, u8),
    /// The word at this address.
    Loaded(Box<Value>),
}

/// What a [`Value`] is evaluated with.
pub(crate) struct Interrupted<'a> {
    pub arch: Arch,
    pub state: &'a ThreadState,
    /// The address at which the thread's process has the first byte of the code's file.
    pub file_start: u64,
    /// Reads a word of the live process, if that word does not change.
    pub stable_word: &'a dyn Fn(u64) -> Option<u64>,
}

impl Interrupted<'_> {
    pub(super) fn stack_pointer(&self) -> Option<u64> {
        self.state.register(self.arch.registers().stack)
    }

    fn word(&self, address: u64) -> Option<u64> {
        let stack = self.stack_pointer()?;
        if let Some(copied) = self.state.stack_word(address.wrapping_sub(stack)) {
            return Some(copied);
        }
        // A sample's copy leaves out the red zone. The live one is the same function's only if the saved frame pointer
        // and the return address above it are still there.
        if stack.wrapping_sub(address) <= RED_ZONE_BYTES {
            let live = [0, 8].map(|offset| (self.stable_word)(stack.wrapping_add(offset)));
            let word = (self.stable_word)(address);
            return word.filter(|_| live == [0, 8].map(|offset| self.state.stack_word(offset)));
        }
        (self.stable_word)(address)
    }
}

impl Value {
    pub fn evaluate(&self, thread: &Interrupted) -> Option<u64> {
        match self {
            Self::Constant(value) => Some(value.cast_unsigned()),
            Self::FileStart => Some(thread.file_start),
            Self::Register(register) => thread.state.register(*register),
            Self::Sum(a, b) => Some(a.evaluate(thread)?.wrapping_add(b.evaluate(thread)?)),
            Self::Scaled(value, extend, shift) => {
                Some(extend.apply(value.evaluate(thread)?) << shift)
            }
            Self::Loaded(address) => thread.word(address.evaluate(thread)?),
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (value, Self::Constant(0)) | (Self::Constant(0), value) => value,
            (a, b) => Self::Sum(Box::new(a), Box::new(b)),
        }
    }

    /// The address that the run's `nth` instruction accesses.
    pub fn accessed_by(run: &Run, nth: usize) -> Option<Self> {
        address_before(
            run,
            nth,
            run.instructions[nth].1.operand?.address?,
            MAX_DEPTH,
        )
    }
}

fn address_before(run: &Run, nth: usize, address: Address, depth: u8) -> Option<Value> {
    let mut value = match address.base {
        Base::Zero => Value::Constant(0),
        Base::File => Value::FileStart,
        Base::Register(register) => register_before(run, nth, register, depth)?,
    };
    if let Some(index) = address.index {
        let unscaled = register_before(run, nth, index.register, depth)?;
        value = value.plus(Value::Scaled(Box::new(unscaled), index.extend, index.shift));
    }
    Some(value.plus(Value::Constant(address.displacement)))
}

/// What a register holds just before the run's `nth` instruction.
fn register_before(run: &Run, nth: usize, register: u8, depth: u8) -> Option<Value> {
    let added: Option<i64> = between(run, nth).try_fold(0_i64, |sum, instruction| {
        Some(sum.wrapping_add(instruction.adds_to(register)?))
    });
    if let Some(added) = added {
        let difference = if nth < run.executed {
            added.wrapping_neg()
        } else {
            added
        };
        return Some(Value::Register(register).plus(Value::Constant(difference)));
    }

    let depth = depth.checked_sub(1)?;
    let writer = run.instructions[..nth]
        .iter()
        .rposition(|(_, it)| it.adds_to(register) != Some(0))?;
    let instruction = &run.instructions[writer].1;
    let (_, source) = instruction
        .result
        .filter(|(written, _)| *written == register)?;
    match source {
        Source::Computed(sum) => address_before(run, writer, sum, depth),
        Source::Loaded(extend) => {
            let address = instruction.operand?.address?;
            let is_overwritten = between(run, writer)
                .filter_map(|other| other.operand)
                .any(|other| other.direction.stores() && other.address == Some(address));
            if is_overwritten {
                return None;
            }
            let word = Value::Loaded(Box::new(address_before(run, writer, address, depth)?));
            Some(Value::Scaled(Box::new(word), extend, 0))
        }
    }
}

/// The instructions that separate the moment before the `nth` from the interrupt.
fn between(run: &Run, nth: usize) -> impl Iterator<Item = &Instruction> {
    let range = nth.min(run.executed)..nth.max(run.executed);
    run.instructions[range]
        .iter()
        .map(|(_, instruction)| instruction)
}
