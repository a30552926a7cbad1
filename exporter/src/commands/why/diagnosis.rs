//! From the evidence to the causes that it supports. Nothing here measures or prints.

use serde::Serialize;

use super::evidence::Evidence;

/// A cause is named if it takes this share of the time on a CPU, or for run-queue waits of the time awake.
const NOTABLE_SHARE: f64 = 0.2;
/// With fewer threads awake on average, the subject is mostly waiting for something else.
const MOSTLY_ASLEEP: f64 = 0.05;
/// With less CPU time there are too few samples to judge by.
const MIN_CPU_SECONDS: f64 = 0.05;
/// In a thousand instructions. At some 200 cycles for an LLC miss and 40 for an L2 miss, either costs a tenth of the
/// time of code that otherwise retires an instruction in two cycles.
const MANY_LLC_MISSES: f64 = 1.0;
const MANY_L2_MISSES: f64 = 5.0;
/// Code that always hits spends much of its time at loads too, so the timer must find more than a counter would.
const NOTABLE_LOAD_STORE_SHARE: f64 = 0.5;
/// First touches cannot explain misses once each resident line has missed this often.
const REPEATED_MISSES: f64 = 4.0;
/// What a miss costs where stalls cannot be counted, in instructions.
const INSTRUCTIONS_PER_LLC_MISS: f64 = 200.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    WorkingSetTooLarge,
    FalseSharing,
    TrueSharing,
    NoisyNeighbour,
    TooFewCpus,
    NotTheCache,
    /// The evidence neither shows nor rules out the cache.
    Unknown,
}

/// Whether a counter showed the cause itself, or only something that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Measured,
    Suspected,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    pub cause: Cause,
    pub certainty: Certainty,
    /// The share of the time awake that it takes, where that is known.
    pub share: Option<f64>,
    /// The step from the evidence to the cause.
    pub reasoning: String,
}

/// The likeliest first. Never empty.
pub fn diagnose(evidence: &Evidence) -> Vec<Diagnosis> {
    if evidence.awake_threads() < MOSTLY_ASLEEP && evidence.seconds >= 1.0 {
        let reasoning =
            "It was asleep nearly all the time: idle, or waiting for I/O, a lock or a timer.";
        return vec![verdict(Cause::NotTheCache, Certainty::Measured, reasoning)];
    }
    if evidence.cpu_seconds < MIN_CPU_SECONDS {
        let reasoning = "It ran for too short a time to tell.";
        return vec![verdict(Cause::Unknown, Certainty::Suspected, reasoning)];
    }
    let mut causes = sharing(evidence);
    let contended: f64 = causes.iter().filter_map(|it| it.share).sum();
    // A contended line stalls its loads and misses the caches too, so it explains a stall of about its own size.
    causes
        .extend(memory(evidence).filter(|it| contended == 0.0 || it.share > Some(2.0 * contended)));
    if causes.is_empty() {
        causes.push(no_cache_cause(evidence));
    }
    causes.extend(too_few_cpus(evidence));
    causes.sort_by(|a, b| b.share.unwrap_or(0.0).total_cmp(&a.share.unwrap_or(0.0)));
    causes
}

fn verdict(cause: Cause, certainty: Certainty, reasoning: &str) -> Diagnosis {
    Diagnosis {
        cause,
        certainty,
        share: None,
        reasoning: reasoning.into(),
    }
}

/// A cause that takes a share of the time on a CPU.
fn on_cpu(evidence: &Evidence, share: f64, diagnosis: Diagnosis) -> Diagnosis {
    Diagnosis {
        share: Some(share * evidence.running_share()),
        ..diagnosis
    }
}

fn too_few_cpus(evidence: &Evidence) -> Option<Diagnosis> {
    let share = evidence.time?.waiting_for_cpu;
    let reasoning = "Its threads were ready to run, and had no CPU.";
    (share >= NOTABLE_SHARE).then(|| Diagnosis {
        share: Some(share),
        ..verdict(Cause::TooFewCpus, Certainty::Measured, reasoning)
    })
}

fn sharing(evidence: &Evidence) -> Vec<Diagnosis> {
    let Some(sharing) = &evidence.sharing else {
        return Vec::new();
    };
    let certainty = if sharing.saw_snoops {
        Certainty::Measured
    } else {
        Certainty::Suspected
    };
    let kinds = [
        (
            Cause::FalseSharing,
            sharing.false_share,
            "Threads on different CPUs use different bytes of one cache line at once, and one writes.",
        ),
        (
            Cause::TrueSharing,
            sharing.true_share,
            "Threads on different CPUs use the same bytes at once, and one writes.",
        ),
    ];
    kinds
        .into_iter()
        .filter(|&(_, share, _)| share >= NOTABLE_SHARE)
        .map(|(cause, share, reasoning)| {
            on_cpu(evidence, share, verdict(cause, certainty, reasoning))
        })
        .collect()
}

/// Whether all of the subject's memory would fit in the last-level cache.
fn fits_in_llc(evidence: &Evidence) -> Option<bool> {
    Some(evidence.resident_bytes? <= evidence.llc_bytes?)
}

fn memory(evidence: &Evidence) -> Option<Diagnosis> {
    let Some(llc_rate) = evidence.llc_misses_per_thousand_instructions else {
        return memory_by_timer(evidence);
    };
    // Without a count of stalls: cost / (cost + 1), where cost is the misses' time for each instruction's.
    let cost = llc_rate / 1000.0 * INSTRUCTIONS_PER_LLC_MISS;
    let stalled = evidence.memory_stall_share.unwrap_or(cost / (cost + 1.0));
    if stalled < NOTABLE_SHARE {
        return None;
    }
    let (cause, reasoning) = if llc_rate >= MANY_LLC_MISSES {
        why_llc_misses(evidence)
    } else if evidence.l2_misses_per_thousand_instructions >= Some(MANY_L2_MISSES) {
        let reasoning = "It waits for data that fits in the last-level cache, but not in L2.";
        (Cause::WorkingSetTooLarge, reasoning)
    } else {
        return None;
    };
    Some(on_cpu(
        evidence,
        stalled,
        verdict(cause, Certainty::Suspected, reasoning),
    ))
}

fn why_llc_misses(evidence: &Evidence) -> (Cause, &'static str) {
    let neighbours = evidence.neighbours.iter().flatten();
    let interference: f64 = neighbours.map(|it| it.interference_share).sum();
    let missed_bytes = evidence.llc_misses.unwrap_or(0.0) * evidence.line_bytes as f64;
    let repeated = missed_bytes >= REPEATED_MISSES * evidence.resident_bytes.unwrap_or(0) as f64;
    if interference >= NOTABLE_SHARE {
        let reasoning = "Its misses rise and fall with another process's use of the same cache.";
        (Cause::NoisyNeighbour, reasoning)
    } else if fits_in_llc(evidence) == Some(true) && repeated {
        let reasoning = "All its memory would fit in the last-level cache, yet it keeps missing: something evicts it.";
        (Cause::NoisyNeighbour, reasoning)
    } else {
        let reasoning = "It waits for memory, for data that the last-level cache does not keep.";
        (Cause::WorkingSetTooLarge, reasoning)
    }
}

fn memory_by_timer(evidence: &Evidence) -> Option<Diagnosis> {
    let share = evidence.load_store_share?;
    let reasoning =
        "Most of its time is at loads and stores, and its memory exceeds the last-level cache.";
    let diagnosis = verdict(Cause::WorkingSetTooLarge, Certainty::Suspected, reasoning);
    (share >= NOTABLE_LOAD_STORE_SHARE && fits_in_llc(evidence) == Some(false))
        .then(|| on_cpu(evidence, share, diagnosis))
}

fn no_cache_cause(evidence: &Evidence) -> Diagnosis {
    if evidence.llc_misses_per_thousand_instructions.is_some() {
        let reasoning = "On a CPU, it spends little time waiting for loads that missed.";
        return verdict(Cause::NotTheCache, Certainty::Measured, reasoning);
    }
    let undecoded = evidence.undecoded_share.unwrap_or(0.0);
    let (cause, reasoning) = match evidence.load_store_share {
        Some(share) if share + undecoded < NOTABLE_LOAD_STORE_SHARE => (
            Cause::NotTheCache,
            "Most of its time on a CPU is not at its own loads and stores.",
        ),
        Some(share) if share >= NOTABLE_LOAD_STORE_SHARE => (
            Cause::Unknown,
            "Most of its time is at loads and stores, but they may all be hits.",
        ),
        Some(_) => (Cause::Unknown, "Much of its code could not be read."),
        None => (Cause::Unknown, "Its misses could not be counted."),
    };
    verdict(cause, Certainty::Suspected, reasoning)
}

#[cfg(test)]
mod tests {
    use super::super::evidence::{Neighbour, Sharing};
    use super::Cause::*;
    use super::*;
    use crate::commands::time_split::TimeSplit;

    const MIB: u64 = 1 << 20;

    /// A busy program with 1 GiB, on a machine without a PMU.
    fn timed(load_store_share: f64) -> Evidence {
        Evidence {
            seconds: 10.0,
            cpu_seconds: 10.0,
            time: TimeSplit::new(10.0, 0.0, None),
            load_store_share: Some(load_store_share),
            resident_bytes: Some(1024 * MIB),
            llc_bytes: Some(32 * MIB),
            line_bytes: 64,
            sharing: Some(Sharing::default()),
            ..Evidence::default()
        }
    }

    /// The same with a PMU, and ten billion instructions.
    fn counted(stalled: f64, l2_rate: f64, llc_rate: f64) -> Evidence {
        Evidence {
            load_store_share: None,
            memory_stall_share: Some(stalled),
            llc_misses: Some(llc_rate * 1e7),
            llc_misses_per_thousand_instructions: Some(llc_rate),
            l2_misses_per_thousand_instructions: Some(l2_rate),
            ..timed(0.0)
        }
    }

    fn small(evidence: Evidence) -> Evidence {
        Evidence {
            resident_bytes: Some(8 * MIB),
            ..evidence
        }
    }

    fn shared(false_share: f64, true_share: f64, evidence: Evidence) -> Evidence {
        let sharing = Sharing {
            false_share,
            true_share,
            saw_snoops: false,
        };
        Evidence {
            sharing: Some(sharing),
            ..evidence
        }
    }

    fn causes(evidence: Evidence) -> Vec<Cause> {
        diagnose(&evidence).iter().map(|it| it.cause).collect()
    }

    #[test]
    fn stalls_need_misses_to_be_blamed_on_the_cache() {
        assert_eq!(causes(counted(0.7, 30.0, 20.0)), [WorkingSetTooLarge]);
        assert_eq!(causes(small(counted(0.5, 30.0, 0.0))), [WorkingSetTooLarge]);
        assert_eq!(causes(counted(0.7, 0.1, 0.0)), [NotTheCache]);
        assert_eq!(causes(counted(0.05, 30.0, 20.0)), [NotTheCache]);
    }

    #[test]
    fn a_neighbour_is_blamed_for_misses_that_follow_it_or_that_nothing_else_explains() {
        assert_eq!(causes(small(counted(0.7, 30.0, 20.0))), [NoisyNeighbour]);
        let first_touches = Evidence {
            llc_misses: Some(130_000.0),
            ..small(counted(0.7, 30.0, 20.0))
        };
        assert_eq!(causes(first_touches), [WorkingSetTooLarge]);

        let beside = |interference_share| Evidence {
            neighbours: Some(vec![Neighbour {
                interference_share,
                llc_fill_bytes: 1 << 40,
                ..Neighbour::default()
            }]),
            ..counted(0.7, 30.0, 20.0)
        };
        assert_eq!(causes(beside(0.4)), [NoisyNeighbour]);
        assert_eq!(causes(beside(0.0)), [WorkingSetTooLarge]);
    }

    #[test]
    fn sharing_explains_its_own_stalls_but_not_far_larger_ones() {
        assert_eq!(causes(shared(0.8, 0.0, timed(0.9))), [FalseSharing]);
        assert_eq!(
            causes(shared(0.0, 0.5, counted(0.8, 30.0, 20.0))),
            [TrueSharing]
        );
        assert_eq!(
            causes(shared(0.25, 0.0, counted(0.9, 30.0, 20.0))),
            [WorkingSetTooLarge, FalseSharing]
        );
        assert_eq!(causes(shared(0.02, 0.0, timed(0.1))), [NotTheCache]);
    }

    #[test]
    fn the_timer_never_claims_a_measurement_and_admits_what_it_cannot_tell() {
        let unreadable = Evidence {
            undecoded_share: Some(0.9),
            ..timed(0.0)
        };
        for (evidence, cause) in [
            (timed(0.9), WorkingSetTooLarge),
            (timed(0.1), NotTheCache),
            (small(timed(0.9)), Unknown),
            (unreadable, Unknown),
        ] {
            let first = &diagnose(&evidence)[0];
            assert_eq!(
                (first.cause, first.certainty),
                (cause, Certainty::Suspected)
            );
        }
    }

    #[test]
    fn causes_are_ranked_by_their_share_of_the_time_awake() {
        let waiting = |in_run_queue, evidence| Evidence {
            time: TimeSplit::new(10.0, in_run_queue, None),
            ..evidence
        };
        let missing = || counted(0.8, 30.0, 20.0);
        assert_eq!(
            causes(waiting(30.0, missing())),
            [TooFewCpus, WorkingSetTooLarge]
        );
        assert_eq!(
            causes(waiting(4.0, missing())),
            [WorkingSetTooLarge, TooFewCpus]
        );
        assert_eq!(causes(waiting(4.0, timed(0.0))), [TooFewCpus, NotTheCache]);
    }

    #[test]
    fn a_sleeper_is_not_slowed_by_the_cache_and_a_brief_run_is_not_judged() {
        let ran = |cpu_seconds, seconds| Evidence {
            cpu_seconds,
            seconds,
            ..counted(0.9, 30.0, 20.0)
        };
        assert_eq!(causes(ran(0.1, 10.0)), [NotTheCache]);
        assert_eq!(causes(ran(0.002, 0.03)), [Unknown]);
    }
}
