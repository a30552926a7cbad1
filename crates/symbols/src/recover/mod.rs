//! Recovers a memory access from the registers of an interrupted thread.
//!
//! An interrupt lands just after the instruction that stalled, so the accesses before it are tried first. If it stalled
//! on none, the access that it is about to make stands in.

mod run;
mod value;

use self::run::{Listing, Run};
pub(crate) use self::value::Interrupted;
use self::value::Value;
use crate::access::{Access, Direction, NoAccess};
use crate::decode::{Arch, Base, Condition};

/// How far either side of a sample to look for jumps to it. Also ample for an x86 decoder to fall into step.
const REACH: u64 = 4096;
/// How many instructions before and after the interrupt a sample may be charged to.
const CANDIDATES_BEFORE: usize = 3;
const CANDIDATES_AFTER: usize = 4;
/// An access this near the stack pointer, through it or the frame pointer, is to a local variable.
const FRAME_BYTES: u64 = 4096;
/// Android's allocator and memory tagging use a pointer's top byte, which arm64 ignores.
const ARM64_ADDRESS_BITS: u64 = u64::MAX >> 8;

#[derive(Debug)]
struct Candidate {
    offset: u64,
    direction: Direction,
    width: u16,
    address: Option<Value>,
    /// Whether it is the last instruction before the interrupt.
    is_last: bool,
    uses_stack_register: bool,
    /// The addresses of the stores of this width that follow a load. In `x += 1` the load takes the stall and the store
    /// is hardly ever sampled, so a load that is stored back counts as both.
    later_stores: Vec<Value>,
}

/// The accesses that a sample at one instruction may stand for, likeliest first.
#[derive(Debug)]
pub(crate) struct AccessCandidates {
    candidates: Box<[Candidate]>,
    /// How many of them come before the interrupt, and so depend on ruling out the `jumps`.
    executed: usize,
    jumps: Box<[Vec<Condition>]>,
}

impl AccessCandidates {
    /// `read` gives some bytes of the code by their offset and length, from offset `first` on.
    pub fn new(arch: Arch, read: impl Fn(u64, u64) -> Vec<u8>, first: u64, pc: u64) -> Self {
        let start = pc.saturating_sub(REACH).max(first);
        let run = Listing::new(arch, &read(start, 2 * REACH), start).run_through(pc);
        let mut candidates = Vec::from_iter(outlined_atomic(arch, read, pc));
        let before = run.executed.saturating_sub(CANDIDATES_BEFORE)..run.executed;
        candidates.extend(before.rev().filter_map(|nth| candidate(arch, &run, nth)));
        let executed = candidates.len();

        // A jump may have led to the interrupt, so what follows it must not rely on what comes before.
        let ahead = Run {
            instructions: run.instructions[run.executed..].to_vec(),
            executed: 0,
            jumps: Vec::new(),
        };
        let after = 0..ahead.instructions.len().min(CANDIDATES_AFTER);
        candidates.extend(after.filter_map(|nth| candidate(arch, &ahead, nth)));
        Self {
            candidates: candidates.into(),
            executed,
            jumps: run.jumps.into(),
        }
    }

    pub fn access(&self, thread: &Interrupted) -> Result<Access, NoAccess> {
        let may_be_taken = |jump: &Vec<Condition>| jump.iter().all(|it| it.may_hold(thread.state));
        let first = if self.jumps.iter().any(may_be_taken) {
            self.executed
        } else {
            0
        };
        let mut local = None;
        for candidate in &self.candidates[first..] {
            match candidate.access(thread) {
                // Local variables are seldom shared, and unoptimised code touches one at every step.
                Some(access) if access.on_stack => local = local.or(Some(access)),
                Some(access) => return Ok(access),
                // The stall belongs to this instruction. Charging a neighbour would overrate the neighbour.
                None if candidate.is_last => {
                    let pc = thread.file_start.wrapping_add(candidate.offset);
                    return Err(NoAccess::AddressLost { pc });
                }
                None => {}
            }
        }
        local.ok_or(NoAccess::NotMemory)
    }
}

impl Candidate {
    fn access(&self, thread: &Interrupted) -> Option<Access> {
        let address = self.address.as_ref()?.evaluate(thread)?;
        let is_stored_back = self
            .later_stores
            .iter()
            .any(|it| it.evaluate(thread) == Some(address));
        let is_near_stack = thread
            .stack_pointer()
            .is_some_and(|it| it.abs_diff(address) < FRAME_BYTES);
        Some(Access {
            pc: thread.file_start.wrapping_add(self.offset),
            address: match thread.arch {
                Arch::Arm64 => address & ARM64_ADDRESS_BITS,
                Arch::X86_64 => address,
            },
            direction: if is_stored_back {
                Direction::Update
            } else {
                self.direction
            },
            width: self.width,
            executed: self.is_last,
            on_stack: self.uses_stack_register && is_near_stack,
        })
    }
}

fn candidate(arch: Arch, run: &Run, nth: usize) -> Option<Candidate> {
    let (offset, instruction) = &run.instructions[nth];
    let operand = instruction.operand?;
    let mut later_stores = Vec::new();
    if operand.direction == Direction::Load {
        for (later, (_, instruction)) in run.instructions.iter().enumerate().skip(nth + 1) {
            if instruction
                .operand
                .is_some_and(|it| it.direction.stores() && it.width == operand.width)
            {
                later_stores.extend(Value::accessed_by(run, later));
            }
        }
    }
    let registers = arch.registers();
    let stack_bases = [registers.stack, registers.frame].map(Base::Register);
    Some(Candidate {
        offset: *offset,
        direction: operand.direction,
        width: operand.width,
        address: Value::accessed_by(run, nth),
        is_last: nth + 1 == run.executed,
        uses_stack_register: operand
            .address
            .is_some_and(|it| stack_bases.contains(&it.base)),
        later_stores,
    })
}

fn outlined_atomic(arch: Arch, read: impl Fn(u64, u64) -> Vec<u8>, pc: u64) -> Option<Candidate> {
    let (call, operand) = arch.outlined_atomic(read, pc)?;
    let Base::Register(pointer) = operand.address?.base else {
        return None;
    };
    Some(Candidate {
        offset: call,
        direction: operand.direction,
        width: operand.width,
        address: Some(Value::Register(pointer)),
        is_last: true,
        uses_stack_register: false,
        later_stores: Vec::new(),
    })
}

#[cfg(test)]
mod tests;
