//! Tests that need a machine of their own: they take CPUs offline, change sysctls and step the clock.
//! `tests/system/guests/run` runs them in QEMU, one at a time.

mod guest;
mod identity;
mod limits;
mod machine;
mod pmu;
mod privileges;
#[path = "../cli/support/mod.rs"]
mod support;
