//! What the eBPF programs share with user space.
#![no_std]

/// How much of a command line selectors see.
pub const MAX_CMDLINE_BYTES: usize = 32 * 1024;
