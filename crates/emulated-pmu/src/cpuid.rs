//! Adds the PMU and the caches to what QEMU answers to `cpuid`.

use crate::cache::{self, LINE_BYTES};
use crate::model::{Core, Model};
use crate::registers::{COUNTER_BITS, Pmu};

/// A leaf of the plugin's own: how often this CPU has read (eax) and written (ebx) a PMU register.
const REGISTER_ACCESSES: u32 = 0x4000_0f00;

/// Takes and gives eax, ebx, ecx and edx.
pub fn amend(
    model: &Model,
    cpu: u32,
    pmu: &Pmu,
    (leaf, subleaf): (u32, u32),
    answer: [u32; 4],
) -> [u32; 4] {
    const PERF_CAPABILITIES: u32 = 1 << 15;
    const HYBRID: u32 = 1 << 15;
    const TOPOLOGY_LEAVES: u32 = 1 << 22;
    const SIX_COUNTERS: u32 = 1 << 23;
    const PERFMON_V2: u32 = 1;

    let [eax, ebx, ecx, edx] = answer;
    let core = model.core(cpu);
    match (core.is_amd(), leaf) {
        (_, REGISTER_ACCESSES) => [pmu.reads, pmu.writes, 0, 0],
        (false, 4) | (true, 0x8000_001d) => describe_cache(model, subleaf),
        (false, 1) => [eax, ebx, ecx | PERF_CAPABILITIES, edx],
        (false, 7) if subleaf == 0 && model.is_hybrid() => [eax, ebx, ecx, edx | HYBRID],
        // A hybrid CPU lists only the counters that both kinds of core have.
        (false, 0xa) => describe_intel_pmu(model.core(1)),
        (false, 0x1a) if model.is_hybrid() => {
            let core_type = if core == Core::Gracemont { 0x20 } else { 0x40 };
            [core_type << 24 | 1, 0, 0, 0]
        }
        (true, 0x8000_0001) => [eax, ebx, ecx | TOPOLOGY_LEAVES | SIX_COUNTERS, edx],
        // The APIC id and the core's id.
        (true, 0x8000_001e) => [cpu, cpu, 0, 0],
        (true, 0x8000_0022) if core == Core::Zen4 => [PERFMON_V2, core.general_counters(), 0, 0],
        _ => answer,
    }
}

fn describe_cache(model: &Model, subleaf: u32) -> [u32; 4] {
    const DATA: u32 = 1;
    const INSTRUCTIONS: u32 = 2;
    const UNIFIED: u32 = 3;
    const SELF_INITIALISING: u32 = 1 << 8;
    let (kind, level, cpus, (sets, ways)) = match subleaf {
        0 => (DATA, 1, 1, cache::L1::SETS_AND_WAYS),
        1 => (INSTRUCTIONS, 1, 1, cache::L1::SETS_AND_WAYS),
        2 => (UNIFIED, 2, 1, cache::L2::SETS_AND_WAYS),
        3 => (UNIFIED, 3, model.cpus_per_llc, cache::Llc::SETS_AND_WAYS),
        _ => return [0; 4],
    };
    [
        kind | level << 5 | SELF_INITIALISING | (cpus - 1) << 14,
        (LINE_BYTES as u32 - 1) | (ways - 1) << 22,
        sets - 1,
        0,
    ]
}

fn describe_intel_pmu(core: Core) -> [u32; 4] {
    const ARCHITECTURAL_EVENTS: u32 = 7;
    let fixed = core.fixed_counters();
    let (version, fixed_mask) = match core {
        Core::Skylake => (4, 0),
        _ => (5, (1 << fixed) - 1),
    };
    [
        version | core.general_counters() << 8 | COUNTER_BITS << 16 | ARCHITECTURAL_EVENTS << 24,
        0,
        fixed_mask,
        fixed | COUNTER_BITS << 5,
    ]
}
