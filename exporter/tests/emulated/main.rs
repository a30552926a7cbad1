//! Tests that need a PMU whose right answers are known. `tests/system/emulated/run` runs them in QEMU, one at a time.
//!
//! Each test is ignored, and starts by naming its machines with [`machine::runs_on`].

mod chase;
mod machine;
mod perf;
#[path = "../cli/support/mod.rs"]
mod support;

mod commands;
mod cost;
mod emulator;
mod events;
mod fork;
mod host_tests;
mod hotspots;
mod interference;
mod serve;
mod turns;
mod verify;
