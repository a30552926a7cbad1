//! A QEMU plugin that gives an x86-64 guest an Intel or AMD PMU, fed by a model of three cache levels.
//!
//! The guest's own perf driver finds the PMU, schedules events on it and takes its overflow interrupts.
//! `docs/emulated-pmu.md` describes the model and its limits.
//!
//! ```text
//! instructions, loads and stores -> cache -> Activity -> events -> registers -> rdmsr, rdpmc, NMI
//! ```

// The plugin has x86-64 assembly, and its guests need an x86-64 host anyway.
#![cfg(target_arch = "x86_64")]

mod activity;
mod cache;
mod clflush;
mod cpuid;
mod events;
mod model;
mod plugin;
mod qemu;
mod registers;
