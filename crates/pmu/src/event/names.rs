//! The names that mean the same on every machine, each with a description and a unit.

use std::sync::LazyLock;

use Rate::{Constant, Occasional, Unknown};
use Source::{Catalogue, Hardware, HardwareCache, Software};

use cpucache_text::same_word;

use crate::machine::Machine;
use crate::sys::abi;

/// What an event with a portable name counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// The usual spelling.
    pub name: String,
    /// Other names for it.
    pub aliases: &'static [&'static str],
    /// What one count is, in the plural.
    pub unit: &'static str,
    /// What it counts.
    pub about: String,
    pub(crate) source: Source,
    pub(crate) rate: Rate,
}

/// Where an event's encoding comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Hardware(u32),
    HardwareCache(u32),
    Software(u32),
    Catalogue,
}

/// How surely an event happens on a machine that is at work, which decides whether its zero can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rate {
    /// It may never happen.
    Unknown,
    /// It happens before long, as a cache miss does.
    Occasional,
    /// No program runs without it.
    Constant,
}

/// The unit of an event that counts cache lines and is shown in bytes.
const BYTES: &str = "bytes";

type Row = (
    &'static [&'static str],
    Source,
    Rate,
    &'static str,
    &'static str,
);

#[rustfmt::skip]
const NAMES: &[Row] = &[
    (&["l1_access"], Catalogue, Constant, "reads", "Reads that reached the L1 data cache"),
    (&["l1_miss"], Catalogue, Occasional, "reads", "Reads that missed the L1 data cache"),
    (&["l2_access"], Catalogue, Occasional, "reads", "Data reads that reached L2"),
    (&["l2_miss"], Catalogue, Occasional, "reads", "Data reads that missed L2"),
    (&["llc_access"], Catalogue, Occasional, "reads", "Data reads that reached the last-level cache"),
    (&["llc_miss"], Catalogue, Occasional, "reads", "Data reads that missed the last-level cache"),
    (&["llc_fill"], Catalogue, Occasional, BYTES, "Data brought in from memory by loads, stores and prefetches"),
    (&["memory_stall"], Catalogue, Occasional, "cycles", "Cycles in which the core waited for a load"),
    (&["cycles", "cpu-cycles"], Hardware(abi::PERF_COUNT_HW_CPU_CYCLES), Constant, "cycles", "CPU cycles"),
    (&["instructions", "InstrRetired"], Hardware(abi::PERF_COUNT_HW_INSTRUCTIONS), Constant,
        "instructions", "Retired instructions"),
    (&["cache-references"], Hardware(abi::PERF_COUNT_HW_CACHE_REFERENCES), Occasional,
        "accesses", "Accesses to the LLC on Intel, L2 on AMD, L1 on Arm"),
    (&["cache-misses"], Hardware(abi::PERF_COUNT_HW_CACHE_MISSES), Occasional,
        "misses", "Misses in the LLC on Intel, L2 on AMD, L1 on Arm"),
    (&["branch-instructions", "branches"], Hardware(abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS), Constant,
        "instructions", "Retired branches"),
    (&["branch-misses"], Hardware(abi::PERF_COUNT_HW_BRANCH_MISSES), Occasional, "misses", "Mispredicted branches"),
    (&["bus-cycles"], Hardware(abi::PERF_COUNT_HW_BUS_CYCLES), Constant, "cycles", "Cycles of the bus clock"),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], Hardware(abi::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
        Occasional, "cycles", "Cycles spent waiting for instructions"),
    (&["stalled-cycles-backend", "idle-cycles-backend"], Hardware(abi::PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
        Occasional, "cycles", "Cycles spent waiting for data or execution units"),
    (&["ref-cycles"], Hardware(abi::PERF_COUNT_HW_REF_CPU_CYCLES), Constant,
        "cycles", "Cycles at the nominal frequency"),
    (&["L1Accesses"], Catalogue, Constant, "accesses", "Reads and writes of the L1 data cache"),
    (&["L2Accesses"], Catalogue, Occasional, "accesses", "Accesses to L2; on x86, instruction fetches too"),
    (&["L3Accesses"], Catalogue, Occasional, "accesses", "Accesses to L3; on AMD, misses in L2"),
    (&["BusReads"], Catalogue, Occasional, "beats", "Beats of data read over the core's bus"),
    (&["BusWrites"], Catalogue, Occasional, "beats", "Beats of data written over the core's bus"),
    (&["MemReads"], Catalogue, Constant, "accesses", "Loads"),
    (&["MemWrites"], Catalogue, Constant, "accesses", "Stores"),
    (&["ASESpec"], Catalogue, Unknown, "operations", "SIMD operations; on Intel, retired floating-point ones"),
    (&["VFPSpec"], Catalogue, Unknown, "operations", "Scalar floating-point operations; on Intel, retired ones"),
    (&["CryptoSpec"], Catalogue, Unknown, "operations", "Cryptographic operations"),
    (&["cpu-clock"], Software(abi::PERF_COUNT_SW_CPU_CLOCK), Unknown,
        "nanoseconds", "Time on a CPU, by the CPU's clock"),
    (&["task-clock"], Software(abi::PERF_COUNT_SW_TASK_CLOCK), Unknown,
        "nanoseconds", "Time on a CPU, by the task's clock"),
    (&["page-faults", "faults"], Software(abi::PERF_COUNT_SW_PAGE_FAULTS), Unknown, "faults", "Page faults"),
    (&["minor-faults"], Software(abi::PERF_COUNT_SW_PAGE_FAULTS_MIN), Unknown,
        "faults", "Page faults served from memory"),
    (&["major-faults"], Software(abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ), Unknown,
        "faults", "Page faults that waited for storage"),
    (&["context-switches", "cs"], Software(abi::PERF_COUNT_SW_CONTEXT_SWITCHES), Unknown,
        "switches", "Times that a thread left a CPU"),
    (&["cgroup-switches"], Software(abi::PERF_COUNT_SW_CGROUP_SWITCHES), Unknown,
        "switches", "Context switches to another cgroup"),
    (&["cpu-migrations", "migrations"], Software(abi::PERF_COUNT_SW_CPU_MIGRATIONS), Unknown,
        "migrations", "Moves to another CPU"),
    (&["alignment-faults"], Software(abi::PERF_COUNT_SW_ALIGNMENT_FAULTS), Unknown,
        "faults", "Unaligned accesses that the kernel fixed"),
    (&["emulation-faults"], Software(abi::PERF_COUNT_SW_EMULATION_FAULTS), Unknown,
        "faults", "Instructions that the kernel emulated"),
];

/// The generic caches and operations, in the order of the kernel's ids.
const CACHES: [(&str, &str); 7] = [
    ("L1-dcache", "L1 data cache"),
    ("L1-icache", "L1 instruction cache"),
    ("LLC", "last-level cache"),
    ("dTLB", "data TLB"),
    ("iTLB", "instruction TLB"),
    ("branch", "branch predictor"),
    ("node", "local NUMA node"),
];
const OPERATIONS: [(&str, &str); 3] = [
    ("load", "loads"),
    ("store", "stores"),
    ("prefetch", "prefetches"),
];

/// The bit of a generic cache event that selects misses.
pub(crate) const MISS: u32 = abi::PERF_COUNT_HW_CACHE_RESULT_MISS << 16;

/// Every portable name.
pub fn descriptions() -> &'static [Description] {
    static ALL: LazyLock<Vec<Description>> = LazyLock::new(|| {
        let listed = NAMES
            .iter()
            .map(|&(names, source, rate, unit, about)| Description {
                name: names[0].into(),
                aliases: &names[1..],
                unit,
                about: about.into(),
                source,
                rate,
            });
        listed.chain(generic_cache_events()).collect()
    });
    &ALL
}

/// What a portable name stands for, however it is spelt, and with or without `:u` or `:k`.
pub fn describe(name: &str) -> Option<&'static Description> {
    let (name, _) = super::split_modifier(name);
    descriptions()
        .iter()
        .find(|description| description.spellings().any(|known| same_word(known, name)))
}

impl Description {
    /// Whether the catalogue chooses its event for each CPU. Otherwise the kernel does.
    pub fn differs_by_cpu(&self) -> bool {
        self.source == Catalogue
    }

    /// What one count is worth in [`Description::unit`].
    pub(super) fn scale(&self, machine: &Machine) -> u64 {
        match self.unit {
            BYTES => machine.line_size() as u64,
            _ => 1,
        }
    }

    pub(crate) fn spellings(&self) -> impl Iterator<Item = &str> {
        [self.name.as_str()]
            .into_iter()
            .chain(self.aliases.iter().copied())
    }
}

fn generic_cache_events() -> Vec<Description> {
    let mut events = Vec::new();
    for (cache_id, (cache, long_name)) in (0..).zip(CACHES) {
        for (operation_id, (operation, plural)) in (0..).zip(OPERATIONS) {
            let rate = if operation == "load" && matches!(cache, "L1-dcache" | "LLC") {
                Occasional
            } else {
                Unknown
            };
            for (name, unit, verb, result) in [
                (format!("{cache}-{plural}"), "accesses", "reached", 0),
                (
                    format!("{cache}-{operation}-misses"),
                    "misses",
                    "missed",
                    MISS,
                ),
            ] {
                let about = format!("The kernel's choice for {plural} that {verb} the {long_name}");
                let source = HardwareCache(cache_id | operation_id << 8 | result);
                events.push(Description {
                    name,
                    aliases: &[],
                    unit,
                    about,
                    source,
                    rate,
                });
            }
        }
    }
    events
}
