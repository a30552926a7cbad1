//! The compiled eBPF programs of cpucache, and the types that they share with user space.
//!
//! This crate is an internal part of `cpucache-sampler` and has no stable interface.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

mod atomic;
mod budget;
mod counter;
mod cpu;
mod layout;
mod ledger;
mod owner;
mod report;

pub use atomic::SharedU64;
pub use budget::{Boundary, Budget, NextRun, Read, SHARE_BITS};
pub use counter::{CounterFlags, CounterState, MAX_COUNTERS, Reading, WHOLE};
pub use cpu::{Cpu, Flush, Guarded, Losses, Run, Statistics};
pub use layout::{
    Config, Layout, Offsets, OptionalOffsets, PREEMPT_DISABLE, PREEMPT_ENABLE, PidNamespace,
};
pub use ledger::{CACHE_SLOTS, Charge, Count, LedgerKey, Name, TaskCounts, Usage};
pub use owner::{Owner, Process, Thread};
pub use report::{Change, MAX_CGROUP_LEVELS, MAX_CMDLINE_BYTES, ProcessReport, Text, TextKind};

/// The programs as an ELF object, which serves x86-64 and arm64 alike. `scripts/build-ebpf` makes it.
#[cfg(not(target_arch = "bpf"))]
pub const OBJECT: &[u8] = include_bytes!("../programs.o");
