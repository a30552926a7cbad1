//! Recovers a memory access from the registers of an interrupted thread.
//!
//! An interrupt lands just after the instruction that stalled, so the accesses before it are tried first. If it stalled
//! on none, the access that it is about to make stands in.

mod run;

use self::run::{Listing, Run};
use super::State;
use super::decode::{Address, Arch, Condition, Instruction, Operand};
use crate::sample::{Access, Direction};

/// How far either side of a sample to look for jumps to it. Also ample for an x86 decoder to fall into step.
const REACH: u64 = 4096;
/// An access this near the stack pointer, through it or the frame pointer, is to a local variable.
const FRAME_BYTES: u64 = 4096;
/// Android's allocator and memory tagging use a pointer's top byte, which arm64 ignores.
const ARM64_ADDRESS_BITS: u64 = u64::MAX >> 8;

#[derive(Debug)]
struct Candidate {
    at: u64,
    direction: Direction,
    width: u16,
    /// From the registers as they are at the interrupt.
    address: Address,
}

/// The accesses that a sample at one instruction may stand for, likeliest first.
#[derive(Debug, Default)]
pub(super) struct Recipe {
    candidates: Box<[Candidate]>,
    /// How many of them come before the interrupt, and so depend on ruling out the `jumps`.
    executed: usize,
    jumps: Box<[Vec<Condition>]>,
}

impl Recipe {
    /// `read` gives some bytes of the code's file, by their offset and length.
    pub fn new(arch: Arch, read: impl Fn(u64, u64) -> Vec<u8>, pc: u64) -> Self {
        let start = pc.saturating_sub(REACH);
        let Run {
            instructions: run,
            executed,
            jumps,
        } = Listing::new(arch, &read(start, 2 * REACH), start).run_through(pc);
        let mut candidates = Vec::new();
        if let Some((
            at,
            Operand {
                direction,
                width,
                address: Some(address),
                ..
            },
        )) = arch.outlined_atomic(read, pc)
        {
            candidates.push(Candidate {
                at,
                direction,
                width,
                address,
            });
        }
        let mut changed = 0;
        for (nth, (_, instruction)) in run[..executed].iter().enumerate().rev() {
            changed |= instruction.writes;
            if let Some(operand) = instruction.operand {
                match operand
                    .address
                    .filter(|address| address.reads() & changed == 0)
                {
                    Some(address) => {
                        let displacement = address.displacement.wrapping_sub(operand.write_back);
                        candidates.push(candidate(
                            &run[nth..],
                            operand,
                            Address {
                                displacement,
                                ..address
                            },
                        ));
                    }
                    // The stall belongs to an address that is lost. Charging a neighbour would overrate it.
                    None if nth + 1 == executed && jumps.is_empty() => return Self::default(),
                    None => {}
                }
            }
            changed |= all_writes(instruction);
        }
        let earlier = candidates.len();
        changed = 0;
        for (nth, (_, instruction)) in run.iter().enumerate().skip(executed) {
            if let Some(
                operand @ Operand {
                    address: Some(address),
                    ..
                },
            ) = instruction.operand
                && address.reads() & changed == 0
            {
                candidates.push(candidate(&run[nth..], operand, address));
            }
            changed |= all_writes(instruction);
        }
        Self {
            candidates: candidates.into(),
            executed: earlier,
            jumps: jumps.into(),
        }
    }

    /// `file_start` is the address at which the thread's process has the file's first byte.
    pub fn access(&self, arch: Arch, state: &State, file_start: u64) -> Option<Access> {
        let registers = arch.registers();
        let stack = state.register(registers.stack);
        let may_have_jumped = self
            .jumps
            .iter()
            .any(|jump| jump.iter().all(|condition| condition.may_hold(state)));
        let candidates = &self.candidates[if may_have_jumped { self.executed } else { 0 }..];
        let evaluated = candidates
            .iter()
            .filter_map(|it| Some((it, it.address.evaluate(state, file_start)?)));
        // Local variables are seldom shared, and unoptimised code touches one at every step.
        let (chosen, address) = evaluated.min_by_key(|(candidate, address)| {
            candidate.address.base_mask() & (1 << registers.stack | 1 << registers.frame) != 0
                && stack.is_some_and(|stack| stack.abs_diff(*address) < FRAME_BYTES)
        })?;
        Some(Access {
            pc: file_start.wrapping_add(chosen.at),
            address: if arch == Arch::Arm64 {
                address & ARM64_ADDRESS_BITS
            } else {
                address
            },
            direction: chosen.direction,
            width: Some(chosen.width),
            served: None,
        })
    }
}

fn all_writes(instruction: &Instruction) -> u64 {
    let moved = instruction
        .operand
        .filter(|operand| operand.write_back != 0)
        .and_then(|operand| operand.address);
    instruction.writes | moved.map_or(0, |address| address.base_mask())
}

/// `run` starts with the operand's instruction. In `x += 1` the load takes the stall and the store is hardly ever
/// sampled, so a load that is stored back counts as both.
fn candidate(run: &[(u64, Instruction)], operand: Operand, address: Address) -> Candidate {
    let intact = run
        .windows(2)
        .take_while(|pair| all_writes(&pair[0].1) & address.reads() == 0);
    let stored_back = intact.filter_map(|pair| pair[1].1.operand).any(|later| {
        later.direction.stores() && (later.address, later.width) == (operand.address, operand.width)
    });
    let direction = if operand.direction.loads() && stored_back {
        Direction::Update
    } else {
        operand.direction
    };
    Candidate {
        at: run[0].0,
        direction,
        width: operand.width,
        address,
    }
}

#[cfg(test)]
mod tests;
