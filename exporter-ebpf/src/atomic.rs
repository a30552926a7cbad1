//! Integers in a map that several CPUs read and write.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;

/// Each access is one plain load or store, and orders nothing, like the kernel's `READ_ONCE` and `WRITE_ONCE`. LLVM
/// has no atomic load or store for the instructions that Linux 5.10 knows.
#[repr(transparent)]
#[derive(Debug, Default)]
pub struct SharedU64(UnsafeCell<u64>);

// SAFETY: no reference to the word is ever made, and every access is a single instruction.
unsafe impl Sync for SharedU64 {}

impl SharedU64 {
    /// Loads the value.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the value is in a cell, and an aligned word is never torn.
        unsafe { self.as_ptr().read_volatile() }
    }

    /// Stores a value.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: likewise.
        unsafe { self.as_ptr().write_volatile(value) }
    }

    /// The address, for an atomic instruction.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut u64 {
        self.0.get()
    }
}
