//! One CPU's PMU, as its model-specific registers and `rdpmc` show it.

use crate::activity::Activity;
use crate::events;
use crate::model::{Core, Lie};

// Bits of an event select register.
const USER: u64 = 1 << 16;
const KERNEL: u64 = 1 << 17;
const INTERRUPT: u64 = 1 << 20;
const ENABLE: u64 = 1 << 22;

pub const COUNTER_BITS: u32 = 48;
const LARGEST_COUNT: u64 = (1 << COUNTER_BITS) - 1;
/// Counters are numbered by their bit in the global control register, where the fixed ones start here.
const FIRST_FIXED: usize = 32;
/// Instructions, cycles, reference cycles, and pipeline slots, of which the model has one a cycle.
const FIXED_EVENTS: [u64; 4] = [0xc0, 0x3c, 0x3c, 0x3c];
const FULL_WIDTH_WRITES: u64 = 1 << 13;

#[derive(Clone, Copy)]
enum Register {
    Select(usize),
    Count(usize),
    /// A count whose writes are 32 bits, sign-extended.
    LegacyCount(usize),
    FixedControl,
    GlobalControl,
    Status,
    ClearStatus,
    Capabilities,
}

#[derive(Clone, Copy, Default)]
struct Counter {
    select: u64,
    weights: Activity,
    count: u64,
}

pub struct Pmu {
    core: Core,
    lie: Option<Lie>,
    counters: [Counter; FIRST_FIXED + FIXED_EVENTS.len()],
    fixed_control: u64,
    global_control: u64,
    status: u64,
    is_interrupt_pending: bool,
    /// What user space and the kernel have done that the counters do not hold yet.
    pub user: Activity,
    pub kernel: Activity,
    /// No counter can overflow until this many cycles have passed. The caller counts it down.
    pub cycles_until_check: i64,
    pub reads: u32,
    pub writes: u32,
}

impl Pmu {
    pub fn new(core: Core, lie: Option<Lie>) -> Self {
        Self {
            core,
            lie,
            counters: [Counter::default(); _],
            fixed_control: 0,
            // Zen 2 has no such register, and the others start with the general counters on.
            global_control: (1 << core.general_counters()) - 1,
            status: 0,
            is_interrupt_pending: false,
            user: Activity::default(),
            kernel: Activity::default(),
            cycles_until_check: 0,
            reads: 0,
            writes: 0,
        }
    }

    /// `None` if the register is not the PMU's.
    pub fn read_msr(&mut self, address: u32) -> Option<u64> {
        let register = self.register_at(address)?;
        Some(self.read(register))
    }

    /// `None` if there is no such counter.
    pub fn rdpmc(&mut self, index: u32) -> Option<u64> {
        const FIXED: u32 = 1 << 30;
        let counter = if index < self.core.general_counters() {
            index as usize
        } else if index ^ FIXED < self.core.fixed_counters() {
            FIRST_FIXED + (index ^ FIXED) as usize
        } else {
            return None;
        };
        Some(self.read(Register::Count(counter)))
    }

    /// Tells whether the register is the PMU's.
    pub fn write_msr(&mut self, address: u32, value: u64) -> bool {
        let Some(register) = self.register_at(address) else {
            return false;
        };
        self.writes = self.writes.wrapping_add(1);
        self.advance();
        match register {
            Register::Select(counter) => self.select(counter, value),
            Register::Count(counter) => self.counters[counter].count = value & LARGEST_COUNT,
            Register::LegacyCount(counter) => {
                self.counters[counter].count = value as i32 as u64 & LARGEST_COUNT;
            }
            Register::FixedControl => self.control_fixed_counters(value),
            Register::GlobalControl => self.global_control = value,
            Register::ClearStatus => self.status &= !value,
            Register::Status | Register::Capabilities => {}
        }
        self.cycles_until_check = 0;
        true
    }

    /// Tells whether an overflow interrupt is due, which the caller must then raise.
    pub fn take_interrupt(&mut self) -> bool {
        self.advance();
        std::mem::take(&mut self.is_interrupt_pending)
    }

    fn register_at(&self, address: u32) -> Option<Register> {
        let general = self.core.general_counters();
        let offset =
            |first: u32, count: u32| (address.checked_sub(first)).filter(|offset| *offset < count);
        let index = |first, count| offset(first, count).map(|offset| offset as usize);
        if self.core.is_amd() {
            let has_global_registers = self.core == Core::Zen4;
            return match address {
                0xc000_0300 if has_global_registers => Some(Register::Status),
                0xc000_0301 if has_global_registers => Some(Register::GlobalControl),
                0xc000_0302 if has_global_registers => Some(Register::ClearStatus),
                // Selects and counts alternate.
                _ => index(0xc001_0200, 2 * general).map(|index| match index % 2 {
                    0 => Register::Select(index / 2),
                    _ => Register::Count(index / 2),
                }),
            };
        }
        match address {
            0x345 => Some(Register::Capabilities),
            0x38d => Some(Register::FixedControl),
            0x38e => Some(Register::Status),
            0x38f => Some(Register::GlobalControl),
            0x390 => Some(Register::ClearStatus),
            0x309..0x310 => index(0x309, self.core.fixed_counters())
                .map(|index| Register::Count(FIRST_FIXED + index)),
            0xc1..0xd0 => index(0xc1, general).map(Register::LegacyCount),
            0x186..0x190 => index(0x186, general).map(Register::Select),
            _ => index(0x4c1, general).map(Register::Count),
        }
    }

    fn read(&mut self, register: Register) -> u64 {
        self.reads = self.reads.wrapping_add(1);
        self.advance();
        if self.is_interrupt_pending {
            self.cycles_until_check = 0;
        }
        match register {
            Register::Select(counter) => self.counters[counter].select,
            Register::Count(counter) | Register::LegacyCount(counter) => {
                self.counters[counter].count
            }
            Register::FixedControl => self.fixed_control,
            Register::GlobalControl => self.global_control,
            Register::Status => self.status,
            Register::ClearStatus => 0,
            Register::Capabilities => FULL_WIDTH_WRITES,
        }
    }

    fn select(&mut self, counter: usize, select: u64) {
        self.counters[counter].select = select;
        self.counters[counter].weights = events::decode(self.core, self.lie, select);
    }

    /// Each fixed counter has four bits: the kernel, user space, any thread, and interrupt.
    fn control_fixed_counters(&mut self, control: u64) {
        self.fixed_control = control;
        for (index, event) in FIXED_EVENTS.into_iter().enumerate() {
            let mut select = event | ENABLE;
            for (bit, flag) in [(1, KERNEL), (2, USER), (8, INTERRUPT)] {
                if control >> (4 * index) & bit != 0 {
                    select |= flag;
                }
            }
            self.select(FIRST_FIXED + index, select);
        }
    }

    /// Moves the activity into the counters that run.
    fn advance(&mut self) {
        /// A load or a store takes a cycle at least, but one instruction can make several, and a prefetch.
        const MOST_EVENTS_PER_CYCLE: u64 = 4;
        /// Bounds the cost of a counter that stays close to its overflow, and so also the skid of a sample.
        const FEWEST_CYCLES_BETWEEN_CHECKS: u64 = 64;

        let user = std::mem::take(&mut self.user);
        let kernel = std::mem::take(&mut self.kernel);
        let mut nearest_overflow = LARGEST_COUNT;
        for (index, counter) in self.counters.iter_mut().enumerate() {
            if self.global_control >> index & 1 == 0 || counter.select & ENABLE == 0 {
                continue;
            }
            for (mode, activity) in [(USER, &user), (KERNEL, &kernel)] {
                if counter.select & mode != 0 {
                    counter.count += activity.weighted_sum(&counter.weights);
                }
            }
            if counter.count > LARGEST_COUNT {
                counter.count &= LARGEST_COUNT;
                self.status |= 1 << index;
                self.is_interrupt_pending |= counter.select & INTERRUPT != 0;
            }
            nearest_overflow = nearest_overflow.min(LARGEST_COUNT - counter.count);
        }
        self.cycles_until_check =
            (nearest_overflow / MOST_EVENTS_PER_CYCLE).max(FEWEST_CYCLES_BETWEEN_CHECKS) as i64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTRUCTIONS: u64 = 0xc0 | ENABLE;

    #[test]
    fn a_counter_counts_only_in_its_modes_and_while_enabled() {
        let mut pmu = Pmu::new(Core::IceLake, None);
        pmu.write_msr(0x187, INSTRUCTIONS | USER);
        pmu.write_msr(0x38d, 0b11);
        for global_control in [1 << 32 | 0b10, 0] {
            pmu.write_msr(0x38f, global_control);
            pmu.user.instructions += 5;
            pmu.kernel.instructions += 20;
        }
        assert_eq!(pmu.rdpmc(1), Some(5));
        assert_eq!(pmu.rdpmc(1 << 30), Some(25));
        assert_eq!(pmu.rdpmc(8), None);
        assert_eq!(pmu.read_msr(0xc001_0201), None);
    }

    #[test]
    fn an_overflow_interrupts_once_and_sets_the_status() {
        let mut pmu = Pmu::new(Core::Zen4, None);
        pmu.write_msr(0xc001_0203, -10_i64 as u64);
        pmu.write_msr(0xc001_0202, INSTRUCTIONS | USER | INTERRUPT);
        let interrupts = [9, 4, 1].map(|instructions| {
            pmu.user.instructions += instructions;
            pmu.take_interrupt()
        });
        assert_eq!(interrupts, [false, true, false]);
        assert_eq!(pmu.read_msr(0xc001_0203), Some(4));
        assert_eq!(pmu.read_msr(0xc000_0300), Some(0b10));
    }
}
