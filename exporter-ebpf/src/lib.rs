//! The compiled eBPF programs of cpucache, and the types that they share with user space.
//!
//! This crate is an internal part of `cpucache-sampler` and has no stable interface.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod budget;
mod cpu;
mod layout;
mod ledger;
mod report;

pub use budget::{Admission, Budget, SHARE_BITS};
pub use cpu::{Baseline, Cpu, Flush, MEMOS_PER_CPU, Memo, Run, Statistics, Wiring};
pub use layout::{Layout, Offsets, PREEMPT_DISABLE, PREEMPT_ENABLE, Shared};
pub use ledger::{Charge, Count, LINES_PER_CPU, Line, MAX_COUNTERS, Owner, Process};
pub use report::{Change, MAX_CMDLINE_BYTES, Report, Text, TextKind};

/// The programs as an ELF object, which serves x86-64 and arm64 alike. `scripts/build-ebpf` makes it.
#[cfg(not(target_arch = "bpf"))]
pub const OBJECT: &[u8] = include_bytes!("../programs.o");
