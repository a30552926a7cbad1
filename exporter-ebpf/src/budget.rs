//! The ceiling on what reading counters may cost a CPU.
//!
//! Below the budget every run is counted. Above it, runs are taken in cycles of `weight` windows, and one window in
//! each cycle, drawn at random, is counted. A run's chance is thus `1 / weight` whatever it goes on to do, so no
//! rhythm in the workload can bias the estimate.

use bytemuck::{Pod, Zeroable};

/// A share of a CPU is a fraction of `1 << SHARE_BITS`.
pub const SHARE_BITS: u32 = 20;

/// Unspent budget is saved for this long, so a burst that fits the budget of a second stays exact.
const SAVINGS_NS: u64 = 1_000_000_000;
/// How often the weights are chosen again.
const EPOCH_NS: u64 = 20_000_000;
/// A window of n runs takes n + 1 reads. Longer ones would cost less, and sample less evenly.
const WINDOW_RUNS: u32 = 4;
const MAX_WEIGHT: u32 = 1024;
/// A read that takes longer was held up by the hypervisor, which skipping reads would not cure.
const MAX_READ_NS: u64 = 200_000;

/// One CPU's budget.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Budget {
    epoch_start: u64,
    /// What this epoch has spent, and was planned to.
    spent: u64,
    allowance: u64,
    /// Earlier spending that time has not yet paid for.
    debt: u64,
    counted_runs: u64,
    run_cost: u64,
    random: u64,
    /// A brief process has few runs, so it needs a larger share of them counted than one that switches all day.
    young: Class,
    old: Class,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
struct Class {
    runs: u32,
    weight: u32,
    /// Runs left in this cycle, and the number of its counted window.
    left: u32,
    window: u32,
}

/// The decision on one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    /// One run in this many is counted.
    pub weight: u32,
    /// Whether this one is.
    pub counted: bool,
}

impl Budget {
    /// Whether the epoch is over, so that [`Budget::plan`] must come before the next run.
    #[inline(always)]
    pub fn is_due(&self, now: u64) -> bool {
        now.wrapping_sub(self.epoch_start) >= EPOCH_NS
            || self.spent > self.allowance + self.allowance / 2
    }

    /// Chooses the next epoch's weights from this one's demand. A `share` of zero is no limit.
    #[inline(always)]
    pub fn plan(&mut self, now: u64, share: u32) {
        let worth = |ns: u64| (ns * u64::from(share)) >> SHARE_BITS;
        let elapsed = now.wrapping_sub(self.epoch_start).min(2 * SAVINGS_NS);
        // A storm saves nothing up, or it would spend in bursts what it leaves.
        let least_debt = if self.old.weight > 1 {
            self.debt.min(worth(SAVINGS_NS))
        } else {
            0
        };
        self.debt = (self.debt + self.spent)
            .saturating_sub(worth(elapsed))
            .max(least_debt)
            .min(2 * worth(SAVINGS_NS));
        self.allowance = match share {
            0 => SAVINGS_NS,
            _ => worth(EPOCH_NS + SAVINGS_NS)
                .saturating_sub(self.debt)
                .max(worth(EPOCH_NS / 2))
                .max(4),
        };
        if let Some(cost) = self.spent.checked_div(self.counted_runs) {
            self.run_cost = if self.run_cost == 0 {
                cost
            } else {
                (self.run_cost + cost) / 2
            };
        }
        let demand = |class: &Class| {
            divide(
                (u64::from(class.runs) * self.run_cost).min(elapsed) * EPOCH_NS,
                elapsed,
            )
        };
        let (young, old) = (demand(&self.young), demand(&self.old));
        let young_weight = weight(young, self.allowance - old.min(self.allowance / 4));
        let left = self
            .allowance
            .saturating_sub(divide(young, young_weight.into()));
        // Once exactness is out of reach, the last quarter of the budget would buy little accuracy.
        let old_weight = weight(
            old,
            if old <= left {
                left
            } else {
                left.min(worth(EPOCH_NS)) / 4 * 3
            },
        );
        self.young.begin_epoch(young_weight);
        self.old.begin_epoch(old_weight);
        (self.epoch_start, self.spent, self.counted_runs) = (now, 0, 0);
    }

    /// Decides on a run that is about to start.
    #[inline(always)]
    pub fn admit(&mut self, now: u64, young: bool) -> Admission {
        let class = if young {
            &mut self.young
        } else {
            &mut self.old
        };
        class.runs += 1;
        let weight = class.weight;
        if weight <= 1 {
            self.counted_runs += 1;
            return Admission {
                weight: 1,
                counted: true,
            };
        }
        if class.left == 0 {
            self.random = (self.random ^ now)
                .wrapping_mul(0x5851_f42d_4c95_7f2d)
                .wrapping_add(1);
            class.window = (((self.random >> 32) * u64::from(weight)) >> 32) as u32;
            class.left = weight * WINDOW_RUNS;
        }
        class.left -= 1;
        let counted = class.left / WINDOW_RUNS == class.window;
        self.counted_runs += u64::from(counted);
        Admission { weight, counted }
    }

    /// Notes what a read took.
    #[inline(always)]
    pub fn spend(&mut self, ns: u64) {
        self.spent += ns.min(MAX_READ_NS);
    }

    /// Whether some runs go uncounted.
    #[inline(always)]
    pub fn is_skipping(&self) -> bool {
        self.young.weight | self.old.weight > 1
    }
}

impl Class {
    #[inline(always)]
    fn begin_epoch(&mut self, weight: u32) {
        if weight != self.weight {
            (self.weight, self.left) = (weight, 0);
        }
        self.runs = 0;
    }
}

/// The verifier refuses a program with a path to a panic.
#[inline(always)]
fn divide(dividend: u64, divisor: u64) -> u64 {
    dividend.checked_div(divisor).unwrap_or(0)
}

/// The least of 1, 2, 3, 4, 6, 8, 12 and so on that fits the demand into the allowance. Each weight in use takes a
/// ledger entry, so there are few. It has no loop and few branches, for the verifier's sake.
#[inline(always)]
fn weight(demand: u64, allowance: u64) -> u32 {
    let below =
        divide(demand.saturating_sub(1), allowance + 1).min(u64::from(MAX_WEIGHT - 1)) as u32;
    let mut low_bits = below >> 2;
    low_bits |= low_bits >> 1;
    low_bits |= low_bits >> 2;
    low_bits |= low_bits >> 4;
    (below | low_bits) + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_PERCENT: u32 = (1 << SHARE_BITS) / 50;
    const READ_NS: u64 = 1300;

    /// Plays runs of the given lengths for ten seconds. Returns the share spent and each decision.
    fn play(share: u32, mut run: impl FnMut(usize) -> (u64, bool)) -> (f64, Vec<Admission>) {
        let (mut budget, mut decisions) = (Budget::default(), Vec::<Admission>::new());
        let (start, mut spent) = (7 * SAVINGS_NS, 0);
        let mut now = start;
        while now < start + 10 * SAVINGS_NS {
            let (length, young) = run(decisions.len());
            if budget.is_due(now) {
                budget.plan(now, share);
            }
            let decision = budget.admit(now, young);
            if decision.counted || decisions.last().is_some_and(|last| last.counted) {
                budget.spend(READ_NS);
                (spent, now) = (spent + READ_NS, now + READ_NS);
            }
            decisions.push(decision);
            now += length;
        }
        (spent as f64 / (now - start) as f64, decisions)
    }

    #[test]
    fn nothing_is_skipped_below_the_budget_or_without_one() {
        let bursts = |index| (if index % 5000 == 0 { 400_000_000 } else { 2000 }, false);
        assert!(
            play(TWO_PERCENT, |_| (70_000, false))
                .1
                .iter()
                .all(|run| run.counted)
        );
        assert!(play(TWO_PERCENT, bursts).1.iter().all(|run| run.counted));
        assert!(play(0, |_| (10_000, false)).1.iter().all(|run| run.counted));
    }

    #[test]
    fn spending_stays_within_the_budget_whatever_the_rhythm() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..6 {
            let (length, burst, pause) = (
                random.u64(5000..20_000),
                random.usize(500..20_000),
                random.u64(..9_000_000),
            );
            let (share, _) = play(TWO_PERCENT, |i| {
                (if i % burst == 0 { pause } else { length }, i % 97 == 0)
            });
            // Ten seconds' budget, and the one second saved up before.
            assert!(
                (0.01..0.0225).contains(&share),
                "{share} with {length} {burst} {pause}"
            );
        }
    }

    #[test]
    fn a_steady_storm_takes_three_quarters_at_most_and_the_calm_after_it_is_exact() {
        for length in [2000, 5000, 8000, 20_000, 40_000] {
            let (share, _) = play(TWO_PERCENT, |_| (length, false));
            assert!((0.009..0.0175).contains(&share), "{share} with {length}");
        }
        let (_, decisions) = play(TWO_PERCENT, |index| {
            (if index < 500_000 { 4000 } else { 70_000 }, false)
        });
        assert!(decisions[510_000..].iter().all(|run| run.counted));
    }

    #[test]
    fn weighted_counts_are_unbiased_for_every_phase_of_a_period() {
        let (_, decisions) = play(TWO_PERCENT, |_| (8000, false));
        for period in [2, 4, 8] {
            let of_phase = || decisions.iter().step_by(period);
            let estimate: u32 = of_phase()
                .filter(|run| run.counted)
                .map(|run| run.weight)
                .sum();
            let error = f64::from(estimate) / of_phase().count() as f64 - 1.0;
            assert!(error.abs() < 0.02, "{error} with period {period}");
        }
    }

    #[test]
    fn young_processes_are_counted_in_full_beside_a_storm() {
        let (_, decisions) = play(TWO_PERCENT, |index| (8000, index % 100 == 0));
        assert!(decisions.iter().step_by(100).all(|run| run.counted));
    }

    #[test]
    fn weights_are_the_least_that_fit() {
        let weights =
            [0, 100, 101, 300, 401, 601, 900, 1201, u64::MAX].map(|demand| weight(demand, 99));
        assert_eq!(weights, [1, 1, 2, 3, 6, 8, 12, 16, MAX_WEIGHT]);
    }
}
