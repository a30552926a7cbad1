//! What each event code counts.
//!
//! Codes and meanings are from the vendors' event files in Linux's `tools/perf/pmu-events/arch/x86`. They must never be
//! taken from cpucache's catalogue, which they are here to check. A code that is not listed counts nothing.

use crate::activity::Level::{L1, L2, Llc, Memory};
use crate::activity::Request::{Load, Prefetch, Store};
use crate::activity::{Activity, Level, Request};
use crate::model::{Core, Lie};

const DEMAND: &[Request] = &[Load, Store];
const ANY: &[Request] = &[Load, Store, Prefetch];
const L1_MISS: &[Level] = &[L2, Llc, Memory];
const L2_MISS: &[Level] = &[Llc, Memory];

/// The fields of an event select register that choose the event.
#[derive(Clone, Copy)]
struct Code {
    event: u64,
    umask: u64,
    cmask: u64,
}

/// The weights of an event, under construction.
#[derive(Clone, Copy, Default)]
struct Weights(Activity);

impl Weights {
    fn requests(mut self, requests: &[Request], levels: &[Level]) -> Self {
        for &request in requests {
            for &level in levels {
                self.0.requests[request as usize][level as usize] = 1;
            }
        }
        self
    }

    fn stalls(mut self, levels: &[Level]) -> Self {
        for &level in levels {
            self.0.requests[Load as usize][level as usize] = level.latency();
        }
        self
    }

    /// For an event in which each bit of the umask adds some requests.
    fn by_bits(self, umask: u64, bits: &[(u64, &[Request], &[Level])]) -> Self {
        bits.iter()
            .filter(|(bit, ..)| umask & bit != 0)
            .fold(self, |sum, (_, requests, levels)| {
                sum.requests(requests, levels)
            })
    }
}

/// What the event in a select register counts, as weights for [`Activity::weighted_sum`].
pub fn decode(core: Core, lie: Option<Lie>, select: u64) -> Activity {
    const EDGE_OR_INVERT: u64 = 1 << 18 | 1 << 23;
    if select & EDGE_OR_INVERT != 0 {
        return Activity::default();
    }
    let high_bits = if core.is_amd() { select >> 32 & 0xf } else { 0 };
    let code = Code {
        event: high_bits << 8 | select & 0xff,
        umask: select >> 8 & 0xff,
        cmask: select >> 24 & 0xff,
    };
    if let Some(weights) = pipeline_event(core, code) {
        return weights;
    }
    let Weights(mut weights) = match core {
        Core::Skylake | Core::IceLake | Core::GoldenCove => intel_core_event(core, code),
        Core::Gracemont => gracemont_event(code),
        Core::Zen2 | Core::Zen4 => zen_event(core, code),
    };
    for by_level in &mut weights.requests {
        match lie {
            Some(Lie::Zeros) => *by_level = [0; 4],
            Some(Lie::Level) => {
                let from_memory = by_level[Memory as usize];
                by_level[L2 as usize..].fill(from_memory);
            }
            None => {}
        }
    }
    weights
}

/// Instructions, branches and cycles. An instruction takes one cycle, and the reference clock is the core's.
fn pipeline_event(core: Core, code: Code) -> Option<Activity> {
    let mut weights = Activity::default();
    match (core.is_amd(), code.event, code.umask, code.cmask) {
        (_, 0xc0, 0 | 1, 0) => weights.instructions = 1,
        (false, 0xc4, 0, 0) | (true, 0xc2, 0, 0) => weights.branches = 1,
        (false, 0x3c, 0 | 1, 0) | (true, 0x76, 0, 0) => {
            weights = Weights::default().stalls(L1_MISS).0;
            weights.instructions = 1;
        }
        _ => return None,
    }
    Some(weights)
}

/// The events that Intel's two kinds of core share.
fn intel_event(code: Code) -> Weights {
    let none = Weights::default();
    match (code.event, code.umask, code.cmask) {
        // LONGEST_LAT_CACHE.REFERENCE and MISS
        (0x2e, 0x4f, 0) => none.requests(ANY, L2_MISS),
        (0x2e, 0x41, 0) => none.requests(ANY, &[Memory]),
        // MEM_INST_RETIRED or MEM_UOPS_RETIRED: ALL_LOADS, ALL_STORES and ANY
        (0xd0, 0x81..=0x83, 0) => none.by_bits(
            code.umask,
            &[(1, &[Load], &Level::ALL), (2, &[Store], &Level::ALL)],
        ),
        // MEM_LOAD_RETIRED or MEM_LOAD_UOPS_RETIRED: L1_HIT, L2_HIT, L3_HIT, L1_MISS and L2_MISS
        (0xd1, umask, 0) => none.by_bits(
            umask,
            &[
                (0x01, &[Load], &[L1]),
                (0x02, &[Load], &[L2]),
                (0x04, &[Load], &[Llc]),
                (0x08, &[Load], L1_MISS),
                (0x10, &[Load], L2_MISS),
            ],
        ),
        _ => none,
    }
}

fn intel_core_event(core: Core, code: Code) -> Weights {
    let none = Weights::default();
    let is_golden_cove = core == Core::GoldenCove;
    match (code.event, code.umask, code.cmask) {
        // MEM_LOAD_RETIRED.L3_MISS
        (0xd1, umask, 0) => intel_event(code).by_bits(umask, &[(0x20, &[Load], &[Memory])]),
        // MEM_LOAD_L3_MISS_RETIRED.LOCAL_DRAM
        (0xd3, 0x01, 0) => none.requests(&[Load], &[Memory]),
        // L1D.REPLACEMENT
        (0x51, 0x01, 0) => none.requests(DEMAND, L1_MISS),
        // L2_RQSTS.REFERENCES and MISS
        (0x24, 0xff, 0) => none.requests(ANY, L1_MISS),
        (0x24, 0x3f, 0) => none.requests(ANY, L2_MISS),
        // CYCLE_ACTIVITY.STALLS_TOTAL, STALLS_L1D_MISS, STALLS_L2_MISS and STALLS_L3_MISS
        (0xa3, 0x04, 4) | (0xa3, 0x0c, 12) => none.stalls(L1_MISS),
        (0xa3, 0x05, 5) => none.stalls(L2_MISS),
        (0xa3, 0x06, 6) => none.stalls(&[Memory]),
        // CYCLE_ACTIVITY.STALLS_MEM_ANY, which Golden Cove lacks
        (0xa3, 0x14, 20) if !is_golden_cove => none.stalls(L1_MISS),
        // EXE_ACTIVITY.BOUND_ON_LOADS, and MEMORY_ACTIVITY.STALLS_L1D_MISS, STALLS_L2_MISS and STALLS_L3_MISS
        (0xa6, 0x21, 5) | (0x47, 0x03, 3) if is_golden_cove => none.stalls(L1_MISS),
        (0x47, 0x05, 5) if is_golden_cove => none.stalls(L2_MISS),
        (0x47, 0x09, 9) if is_golden_cove => none.stalls(&[Memory]),
        _ => intel_event(code),
    }
}

fn gracemont_event(code: Code) -> Weights {
    let none = Weights::default();
    match (code.event, code.umask, code.cmask) {
        // MEM_LOAD_UOPS_RETIRED.DRAM_HIT
        (0xd1, umask, 0) => intel_event(code).by_bits(umask, &[(0x80, &[Load], &[Memory])]),
        // MEM_LOAD_UOPS_RETIRED_MISC.L3_MISS
        (0xd2, 0x20, 0) => none.requests(&[Load], &[Memory]),
        // L2_REQUEST.ALL
        (0x24, 0x00, 0) => none.requests(ANY, L1_MISS),
        // MEM_BOUND_STALLS.LOAD, LOAD_L2_HIT, LOAD_LLC_HIT and LOAD_DRAM_HIT
        (0x34, 0x07, 0) => none.stalls(L1_MISS),
        (0x34, 0x01, 0) => none.stalls(&[L2]),
        (0x34, 0x02, 0) => none.stalls(&[Llc]),
        (0x34, 0x04, 0) => none.stalls(&[Memory]),
        _ => intel_event(code),
    }
}

fn zen_event(core: Core, code: Code) -> Weights {
    /// Fills of L1 from the local L2, the local L3 and local memory. No line ever comes from farther away.
    const FILLS: &[(u64, &[Request], &[Level])] = &[
        (0x01, DEMAND, &[L2]),
        (0x02, DEMAND, &[Llc]),
        (0x08, DEMAND, &[Memory]),
    ];
    let none = Weights::default();
    let is_zen4 = core == Core::Zen4;
    match (code.event, code.umask, code.cmask) {
        // ls_dispatch.ld_dispatch and store_dispatch
        (0x29, umask, 0) => none.by_bits(
            umask,
            &[(1, &[Load], &Level::ALL), (2, &[Store], &Level::ALL)],
        ),
        // ls_dc_accesses
        (0x40, 0x00, 0) => none.requests(DEMAND, &Level::ALL),
        // ls_refills_from_sys or ls_dmnd_fills_from_sys
        (0x43, umask, 0) => none.by_bits(umask, FILLS),
        // ls_any_fills_from_sys adds L1's prefetches, of which the model has none. L2's do not fill L1.
        (0x44, umask, 0) if is_zen4 => none.by_bits(umask, FILLS),
        // l2_request_g1.rd_blk_l, rd_blk_x and l2_hw_pf
        (0x60, umask, 0) => none.by_bits(
            umask,
            &[
                (0x80, &[Load], L1_MISS),
                (0x40, &[Store], L1_MISS),
                (0x02, &[Prefetch], L1_MISS),
            ],
        ),
        // l2_cache_req_stat.ls_rd_blk_c, ls_rd_blk_x and ls_rd_blk_l_hit_x
        (0x64, umask, 0) => none.by_bits(
            umask,
            &[
                (0x08, DEMAND, L2_MISS),
                (0x10, &[Store], &[L2]),
                (0x40, &[Load], &[L2]),
            ],
        ),
        // l2_pf_hit_l2, l2_pf_miss_l2_hit_l3 and l2_pf_miss_l2_l3, of which bit 0 is l2_stream
        (0x70, umask, 0) => none.by_bits(umask, &[(1, &[Prefetch], &[L2])]),
        (0x71, umask, 0) => none.by_bits(umask, &[(1, &[Prefetch], &[Llc])]),
        (0x72, umask, 0) => none.by_bits(umask, &[(1, &[Prefetch], &[Memory])]),
        // ex_no_retire.load_not_complete and not_complete
        (0xd6, 0xa2 | 0x02, 0) if is_zen4 => none.stalls(L1_MISS),
        _ => none,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Loads from each level, with a decimal digit of their own, and then stores and prefetches from memory.
    const ACTIVITY: Activity = Activity {
        instructions: 7,
        branches: 0,
        requests: [[1, 10, 100, 1000], [0, 0, 0, 10_000], [0, 0, 0, 100_000]],
    };
    const STALLS: u64 = 10 * 10 + 100 * 40 + 1000 * 200;

    #[test]
    fn a_code_counts_only_what_its_own_core_says() {
        for (core, select, expected) in [
            (Core::Skylake, 0x20d1, 1000),
            (Core::Gracemont, 0x20d1, 0),
            (Core::IceLake, 0x412e, 111_000),
            (Core::IceLake, 0x003c, 7 + STALLS),
            (Core::IceLake, 0x1400_14a3, STALLS),
            (Core::IceLake, 0x14a3, 0),
            (Core::GoldenCove, 0x1400_14a3, 0),
            (Core::GoldenCove, 0x0500_21a6, STALLS),
            (Core::Zen4, 0x4844, 11_000),
            (Core::Zen4, 0xff72, 100_000),
            (Core::Zen4, 0x1_0000_ff72, 0),
            (Core::Zen2, 0xa2d6, 0),
        ] {
            let count = ACTIVITY.weighted_sum(&decode(core, None, select));
            assert_eq!(count, expected, "{select:#x} on {core:?}");
        }
    }

    #[test]
    fn a_lie_spares_cycles() {
        let count = |lie, select| ACTIVITY.weighted_sum(&decode(Core::IceLake, Some(lie), select));
        assert_eq!(count(Lie::Zeros, 0x20d1), 0);
        assert_eq!(count(Lie::Level, 0x20d1), 1110);
        assert_eq!(count(Lie::Zeros, 0x3c), 7 + STALLS);
    }
}
