//! How large the maps are, for a machine and a configuration.

use cpucache_ebpf::CACHE_SLOTS;

use crate::Error;

/// How many entries the maps have. A hash map's buckets take memory even while they are empty, and a collection walks
/// all of a ledger's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub cpus: u32,
    pub processes: u32,
    pub threads: u32,
    pub ledger: u32,
    pub ring_bytes: u32,
}

impl Sizes {
    /// For this machine, where `max_processes` may have series of their own.
    pub fn new(max_processes: usize) -> Result<Self, Error> {
        let cpus =
            aya::util::nr_cpus().map_err(|(_, error)| Error::kernel("count the CPUs")(error))?;
        Ok(Self::for_cpus(cpus as u32, max_processes))
    }

    fn for_cpus(cpus: u32, max_processes: usize) -> Self {
        // Beside those with series there are others, and a busy process takes a ledger entry for each weight.
        let wanted = max_processes.saturating_mul(4).min(32_768) as u32;
        let many_cpus = cpus.saturating_sub(16);
        let threads = (32_768 + 128 * many_cpus).min(131_072);
        Self {
            cpus,
            threads,
            processes: wanted.max(4096 * cpus).clamp(16_384, threads),
            ledger: wanted.max(1024 * cpus).clamp(2048, 16_384) + CACHE_SLOTS * many_cpus,
            // Reports come at a rate that grows with the CPUs, though seldom from all of many at once.
            ring_bytes: ((cpus << 18).min(1 << 20).max(cpus << 15))
                .next_power_of_two()
                .clamp(512 << 10, 8 << 20),
        }
    }

    /// The entries that a CPU may add to a ledger before it asks for a collection: half of what is left after every
    /// cache is written back, so that user space has time to collect.
    pub fn ledger_quota(&self) -> u32 {
        (self.ledger / self.cpus).saturating_sub(CACHE_SLOTS).max(2) / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_grow_with_the_machine_and_the_configuration() {
        let sizes = |cpus, max_processes| {
            let sizes = Sizes::for_cpus(cpus, max_processes);
            (sizes.processes, sizes.ledger)
        };
        assert_eq!(sizes(2, 0), (16_384, 2048));
        assert_eq!(sizes(2, 2000), (16_384, 8000));
        assert_eq!(sizes(2, usize::MAX), (32_768, 16_384));
        assert_eq!(sizes(16, 0), (32_768, 16_384));
        assert_eq!(sizes(256, 2000), (63_488, 31_744));
        let ring_kibibytes =
            [1, 2, 3, 32, 33, 4096].map(|cpus| Sizes::for_cpus(cpus, 0).ring_bytes >> 10);
        assert_eq!(ring_kibibytes, [512, 512, 1024, 1024, 2048, 8192]);
    }

    #[test]
    fn a_ledger_holds_every_cache_and_twice_each_cpus_quota() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..1000 {
            let sizes = Sizes::for_cpus(random.u32(1..=4096), random.usize(..20_000));
            assert!(sizes.cpus * (CACHE_SLOTS + 2 * sizes.ledger_quota()) <= sizes.ledger);
        }
    }
}
