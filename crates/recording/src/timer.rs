//! The sampling event that every machine has.

use cpucache_pmu::sample::{Code, Fields, Options, Rate, Trigger};
use cpucache_symbols::X86_FLAGS;

/// A timer on each thread's CPU time, with all that is needed to follow its process, unwind its stack and recover the
/// access that it was making.
pub fn timer(period_nanoseconds: u64, stack_bytes: u16) -> (Trigger, Options) {
    let trigger = Trigger {
        name: "cpu-clock".into(),
        ..Trigger::new(Code::CPU_CLOCK, Rate::Period(period_nanoseconds))
    };
    let usual = Options::default();
    let options = Options {
        fields: usual.fields | Fields::USER_REGISTERS | Fields::USER_STACK,
        user_registers: usual.user_registers | 1 << X86_FLAGS,
        user_stack_bytes: stack_bytes,
        side_band: true,
        ..usual
    };
    (trigger, options)
}
