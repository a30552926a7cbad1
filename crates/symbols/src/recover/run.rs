//! Which instructions ran just before an interrupt, and which follow it.

use crate::access::Direction;
use crate::decode::{Arch, Condition, Instruction};

/// Enough for one statement of unoptimised code.
const LOOK_BACK: usize = 12;
const LOOK_AHEAD: usize = 16;

/// Consecutive instructions, each with its offset.
pub(super) struct Run {
    pub instructions: Vec<(u64, Instruction)>,
    /// How many of them come before the interrupt.
    pub executed: usize,
    /// For each jump that may have led to the interrupted instruction, what would then hold. The instructions before it
    /// ran only if the registers rule out every one.
    pub jumps: Vec<Vec<Condition>>,
}

/// The code around an interrupt.
pub(super) struct Listing<'a> {
    arch: Arch,
    code: &'a [u8],
    start: u64,
    offsets: Vec<u64>,
    /// From and to.
    jumps: Vec<(u64, u64)>,
}

impl<'a> Listing<'a> {
    pub fn new(arch: Arch, code: &'a [u8], start: u64) -> Self {
        let (mut offsets, mut jumps) = (Vec::new(), Vec::new());
        arch.sweep(code, start, |at, target| {
            offsets.push(at);
            jumps.extend(target.map(|target| (at, target)));
        });
        Self {
            arch,
            code,
            start,
            offsets,
            jumps,
        }
    }

    pub fn run_through(&self, pc: u64) -> Run {
        let mut instructions = Vec::new();
        let mut next = pc;
        while let Some(previous) = self
            .falling_into(next)
            .filter(|_| instructions.len() < LOOK_BACK)
        {
            if next != pc && self.jumps_to(next).next().is_some() {
                break;
            }
            next = previous.0;
            instructions.insert(0, previous);
        }
        let executed = instructions.len();
        let jumps = self
            .jumps_to(pc)
            .filter_map(|from| match self.conditions(from) {
                None if instructions
                    .last()
                    .is_some_and(|previous| self.only_enters_loop(from, previous)) =>
                {
                    None
                }
                conditions => Some(conditions.unwrap_or_default()),
            });
        let jumps = jumps.collect();

        let mut next = Some(pc);
        while let Some((at, instruction)) = next.and_then(|at| Some((at, self.decode(at)?))) {
            let goes_on =
                instruction.falls_through && instructions.len() + 1 < executed + LOOK_AHEAD;
            next = goes_on.then(|| at + u64::from(instruction.length));
            instructions.push((at, instruction));
        }
        Run {
            instructions,
            executed,
            jumps,
        }
    }

    fn bytes(&self, at: u64) -> &'a [u8] {
        self.code
            .get(at.wrapping_sub(self.start) as usize..)
            .unwrap_or_default()
    }

    fn decode(&self, at: u64) -> Option<Instruction> {
        self.arch.decode(self.bytes(at), at)
    }

    fn falling_into(&self, next: u64) -> Option<(u64, Instruction)> {
        let at = *self.offsets[..self.offsets.partition_point(|&at| at < next)].last()?;
        Some((
            at,
            self.decode(at)
                .filter(|it| it.falls_through && at + u64::from(it.length) == next)?,
        ))
    }

    fn jumps_to(&self, target: u64) -> impl Iterator<Item = u64> {
        self.jumps
            .iter()
            .filter(move |(_, to)| *to == target)
            .map(|(from, _)| *from)
    }

    fn conditions(&self, jump: u64) -> Option<Vec<Condition>> {
        let comparison = self
            .falling_into(jump)
            .filter(|_| self.jumps_to(jump).next().is_none());
        self.arch
            .conditions(comparison.map(|(at, _)| self.bytes(at)), self.bytes(jump))
    }

    /// Compilers put a loop's end before its start, and jump into the middle once. An atomic at the end of such a loop
    /// would never be seen, so the one arrival by that jump is taken for another turn.
    fn only_enters_loop(&self, jump: u64, (at, previous): &(u64, Instruction)) -> bool {
        previous
            .operand
            .is_some_and(|operand| operand.direction == Direction::Update)
            && self
                .jumps
                .iter()
                .any(|(from, to)| from > at && (jump + 1..=*at).contains(to))
    }
}
