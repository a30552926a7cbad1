//! The ceiling on what reading counters may cost a CPU: it decides at each change of owner whether they are read.
//!
//! Below the budget every run is counted. Above it:
//!
//! - Short runs are sampled. They come in cycles of `weight` windows, and one window in each cycle, drawn at random,
//!   is counted. A run's chance is thus `1 / weight` whatever it does, so no rhythm can bias the estimate.
//! - Every long run is counted, since a few of them can hold most of the events. A run's length is known at its end,
//!   so the counters are read then, and the expected events of the runs skipped before it are taken off.
//! - An owner that has just had a long run is counted in its next runs too, which needs no such subtraction.
//!
//! Runs that nobody is charged for are treated like any others, since their events are among the skipped ones too.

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
/// No shorter run is long. The limit doubles for as long as long runs take too much of the budget.
const MIN_LONG_NS: u64 = 16_000;
const MAX_DOUBLINGS: u32 = 16;
/// The runs after a long one in which its owner is counted for certain.
const FOLLOW_UP_RUNS: u8 = 2;
/// What a long run costs with its follow-up runs, which share some reads.
const READS_PER_LONG_RUN: u64 = 4;
/// Owners are told apart by a hash with this many values.
const OWNER_HASHES: usize = 64;

/// One CPU's budget.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Budget {
    /// The current run: one like it in `weight` is counted, whether it is, and its owner's hash.
    weight: u32,
    is_counted: u32,
    owner_hash: u32,
    /// Short runs that have ended since the last read.
    skipped_runs: u32,
    /// A run is long from `MIN_LONG_NS << doublings` on.
    doublings: u32,
    /// In this epoch: reads, long runs, and runs that would be long at half the limit.
    reads: u32,
    long_runs: u32,
    half_long_runs: u32,
    epoch_start: u64,
    /// What this epoch has spent, and what it may.
    spent: u64,
    allowance: u64,
    /// Earlier spending that time has not yet paid for: a token bucket, counted from full.
    debt: u64,
    /// A moving average of the time that a read takes.
    read_ns: u64,
    random: u64,
    /// A brief process has few runs, so it needs a larger share of them counted than one that switches all day.
    young: Class,
    old: Class,
    /// By owner hash.
    follow_ups: [u8; OWNER_HASHES],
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

/// A run that is about to start.
#[derive(Clone, Copy, Debug)]
pub struct NextRun {
    /// Whether its process has had few runs so far.
    pub is_young: bool,
    /// Any hash of its owner.
    pub owner_hash: u32,
}

/// What to do between two runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    /// Of runs like the one that has ended, one in this many is counted.
    pub weight: u32,
    /// Whether and why the counters are read.
    pub read: Read,
    /// The skipped runs whose events that read includes.
    pub skipped_runs: u32,
}

/// Why the counters are read between two runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// They are not.
    No,
    /// The run that has ended is counted.
    Charge,
    /// Only for a baseline. The events since the last read are those of the skipped runs.
    Baseline,
}

impl Budget {
    /// Whether the epoch is over, so that [`Budget::plan`] must come before the next run.
    #[inline(always)]
    pub fn is_due(&self, now: u64) -> bool {
        now.wrapping_sub(self.epoch_start) >= EPOCH_NS
            || self.spent > self.allowance + self.allowance / 2
    }

    /// Chooses the next epoch's weights from this one's demand. A `share` of zero is no limit.
    ///
    /// ```text
    /// debt      += spent - share × elapsed
    /// allowance  = share × (EPOCH + SAVINGS) - debt
    /// demand     = runs × reads per run × time per read, scaled to one epoch
    /// weight     = demand / allowance, rounded up
    /// ```
    #[inline(always)]
    pub fn plan(&mut self, now: u64, share: u32) {
        let worth = |ns: u64| (ns * u64::from(share)) >> SHARE_BITS;
        let elapsed = now.wrapping_sub(self.epoch_start).min(2 * SAVINGS_NS);
        // The bucket does not refill while throttled, or the savings would be spent again in bursts.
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
        if let Some(read_ns) = self.spent.checked_div(self.reads.into()) {
            self.read_ns = (self.read_ns + read_ns) / (1 + u64::from(self.read_ns != 0));
        }
        let read_ns = self.read_ns;
        let cost = |reads: u64| divide((reads * read_ns).min(elapsed) * EPOCH_NS, elapsed);

        // Long runs may take a third of the budget.
        let long = cost(u64::from(self.long_runs) * READS_PER_LONG_RUN);
        let half_long = cost(u64::from(self.half_long_runs) * READS_PER_LONG_RUN);
        let for_long = worth(EPOCH_NS / 3);
        if long > for_long {
            self.doublings = (self.doublings + 1).min(MAX_DOUBLINGS);
        } else if half_long < for_long / 2 {
            self.doublings = self.doublings.saturating_sub(1);
        }

        // Young processes have first claim on three quarters of the allowance.
        let (young, old) = (cost(self.young.runs.into()), cost(self.old.runs.into()));
        let young_weight = weight(young, self.allowance - old.min(self.allowance / 4));
        let left = self
            .allowance
            .saturating_sub(divide(young, young_weight.into()));
        let old_weight = if old <= left {
            1
        } else {
            // Once exactness is out of reach, the last quarter of the budget would buy little accuracy.
            let for_short = (left.min(worth(EPOCH_NS)) / 4 * 3).saturating_sub(long.min(for_long));
            weight(old + old / u64::from(WINDOW_RUNS), for_short)
        };
        self.young.begin_epoch(young_weight);
        self.old.begin_epoch(old_weight);
        self.epoch_start = now;
        self.spent = 0;
        self.reads = 0;
        self.long_runs = 0;
        self.half_long_runs = 0;
    }

    /// Ends the current run, which lasted `length_ns` without its read, and starts the next.
    #[inline(always)]
    pub fn switch(&mut self, now: u64, length_ns: u64, next: NextRun) -> Boundary {
        let long_ns = MIN_LONG_NS << self.doublings;
        let is_long = length_ns >= long_ns;
        self.half_long_runs += u32::from(length_ns >= long_ns / 2);
        self.long_runs += u32::from(is_long);
        if is_long {
            self.follow_ups[self.owner_hash as usize % OWNER_HASHES] = FOLLOW_UP_RUNS;
            self.weight = 1;
            self.is_counted = 1;
        }
        let mut boundary = Boundary {
            weight: self.weight.max(1),
            read: Read::Charge,
            skipped_runs: self.skipped_runs,
        };
        let was_counted = self.is_counted != 0;
        self.admit(now, next);
        self.skipped_runs = 0;
        if was_counted {
            return boundary;
        }
        boundary.read = Read::Baseline;
        boundary.skipped_runs += 1;
        if self.is_counted == 0 {
            boundary.read = Read::No;
            self.skipped_runs = boundary.skipped_runs;
        }
        boundary
    }

    #[inline(always)]
    fn admit(&mut self, now: u64, next: NextRun) {
        self.owner_hash = next.owner_hash;
        self.weight = 1;
        self.is_counted = 1;
        let class = if next.is_young {
            &mut self.young
        } else {
            &mut self.old
        };
        class.runs += 1;
        let follow_ups = &mut self.follow_ups[next.owner_hash as usize % OWNER_HASHES];
        if *follow_ups > 0 {
            *follow_ups -= 1;
            return;
        }
        if class.weight <= 1 {
            return;
        }
        if class.left == 0 {
            self.random = (self.random ^ now)
                .wrapping_mul(0x5851_f42d_4c95_7f2d)
                .wrapping_add(1);
            class.window = (((self.random >> 32) * u64::from(class.weight)) >> 32) as u32;
            class.left = class.weight * WINDOW_RUNS;
        }
        class.left -= 1;
        self.weight = class.weight;
        self.is_counted = (class.left / WINDOW_RUNS == class.window).into();
    }

    /// Notes a read, and what it took.
    #[inline(always)]
    pub fn spend(&mut self, ns: u64) {
        self.spent += ns.min(MAX_READ_NS);
        self.reads += 1;
        self.skipped_runs = 0;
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
            self.weight = weight;
            self.left = 0;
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

    /// Plays runs of the given lengths for ten seconds. Returns the share spent, and each run's end.
    fn play(share: u32, mut run: impl FnMut(usize) -> (u64, bool)) -> (f64, Vec<Boundary>) {
        let (mut budget, mut ends) = (Budget::zeroed(), Vec::new());
        let (start, mut spent, mut length_ns) = (7 * SAVINGS_NS, 0, 0);
        let mut now = start;
        while now < start + 10 * SAVINGS_NS {
            let (next_ns, is_young) = run(ends.len());
            if budget.is_due(now) {
                budget.plan(now, share);
            }
            let next = NextRun {
                is_young,
                owner_hash: ends.len() as u32 % 2,
            };
            let boundary = budget.switch(now, length_ns, next);
            if boundary.read != Read::No {
                budget.spend(READ_NS);
                spent += READ_NS;
                now += READ_NS;
            }
            ends.push(boundary);
            length_ns = next_ns;
            now += length_ns;
        }
        ends.remove(0);
        (spent as f64 / (now - start) as f64, ends)
    }

    fn is_counted(end: &Boundary) -> bool {
        end.read == Read::Charge
    }

    fn is_exact(end: &Boundary) -> bool {
        is_counted(end) && end.skipped_runs == 0
    }

    #[test]
    fn nothing_is_skipped_below_the_budget_or_without_one() {
        let bursts = |index| (if index % 5000 == 0 { 400_000_000 } else { 2000 }, false);
        assert!(
            play(TWO_PERCENT, |_| (70_000, false))
                .1
                .iter()
                .all(is_exact)
        );
        assert!(play(TWO_PERCENT, bursts).1.iter().all(is_exact));
        assert!(play(0, |_| (10_000, false)).1.iter().all(is_exact));
    }

    #[test]
    fn spending_stays_within_the_budget_whatever_the_rhythm() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..12 {
            let length = random.u64(5000..40_000);
            let burst = 1 << random.usize(2..14);
            let pause = random.u64(..burst as u64 * 10_000);
            let (share, _) = play(TWO_PERCENT, |i| {
                (if i % burst == 0 { pause } else { length }, i % 97 == 0)
            });
            // Ten seconds' budget, and the one second saved up before.
            assert!(
                (0.008..0.0225).contains(&share),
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
        let (_, ends) = play(TWO_PERCENT, |index| {
            (if index < 500_000 { 4000 } else { 70_000 }, false)
        });
        assert!(ends[510_000..].iter().all(is_exact));
    }

    #[test]
    fn weighted_counts_are_unbiased_for_every_phase_of_a_period() {
        let (_, ends) = play(TWO_PERCENT, |_| (8000, false));
        for period in [2, 4, 8] {
            let of_phase = || ends.iter().step_by(period);
            let counted = of_phase().filter(|end| is_counted(end));
            let estimate: u32 = counted.map(|end| end.weight).sum();
            let error = f64::from(estimate) / of_phase().count() as f64 - 1.0;
            assert!(error.abs() < 0.02, "{error} with period {period}");
        }
    }

    #[test]
    fn young_processes_and_long_runs_are_counted_in_full_beside_a_storm() {
        let (_, ends) = play(TWO_PERCENT, |index| (8000, index % 100 == 0));
        assert!(ends.iter().step_by(100).all(is_exact));
        let (_, ends) = play(TWO_PERCENT, |index| {
            (if index % 1000 == 0 { 100_000 } else { 4000 }, false)
        });
        assert!(ends.iter().step_by(1000).all(is_counted));
    }

    #[test]
    fn weights_are_the_least_that_fit() {
        let weights =
            [0, 100, 101, 300, 401, 601, 900, 1201, u64::MAX].map(|demand| weight(demand, 99));
        assert_eq!(weights, [1, 1, 2, 3, 6, 8, 12, 16, MAX_WEIGHT]);
    }
}
