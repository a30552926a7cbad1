//! The charges of one collection, as the kernel gave them.

use bytemuck::Zeroable;
use cpucache_ebpf::{Charge, LedgerKey};

pub struct Ledger {
    /// Each key, followed by its charge with room for the counters in use only.
    entries: Vec<u8>,
    charge_bytes: usize,
}

impl Ledger {
    pub(super) fn new(counters: usize) -> Self {
        Self {
            entries: Vec::new(),
            charge_bytes: Charge::size(counters),
        }
    }

    pub(super) fn push(&mut self, key: &[u8], charge: &[u8]) {
        self.entries.extend_from_slice(key);
        self.entries.extend_from_slice(charge);
    }

    pub fn for_each(&self, mut visit: impl FnMut(&LedgerKey, &Charge)) {
        let mut charge = Charge::zeroed();
        for entry in self
            .entries
            .chunks(size_of::<LedgerKey>() + self.charge_bytes)
        {
            let (key, value) = entry.split_at(size_of::<LedgerKey>());
            bytemuck::bytes_of_mut(&mut charge)[..value.len()].copy_from_slice(value);
            visit(&bytemuck::pod_read_unaligned(key), &charge);
        }
    }
}
