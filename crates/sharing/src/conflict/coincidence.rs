//! Tells contention from a hand-over.
//!
//! A goroutine or a task that moves between threads takes its data along, so two threads use one line within a window.
//! They never use it at the same instant, though, and a line that moves that seldom costs nothing. Threads that contend
//! are found on the line at one instant as often as chance predicts:
//!
//! ```text
//! observed = the conflicting pairs of A's and B's samples on the line that are close in time
//! expected = all those conflicting pairs × the share that is close in time among all pairs of A's and B's samples
//! ```

use std::ops::AddAssign;

/// What counts as close. The shortest shows the quickest hand-overs, and the longer ones need fewer samples.
const GAPS_NANOSECONDS: [u64; 3] = [20_000, 100_000, 550_000];

/// How close two CPUs' samples come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Resolution {
    /// Every gap occurs.
    Fine,
    /// Timers with one period keep their distance, as in `perf record`.
    Coarse,
}

/// For each of the gaps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Coincidences {
    observed: [f64; 3],
    expected: [f64; 3],
}

impl Coincidences {
    /// `conflicting` has the gap of each conflicting pair. `a` and `b` are the times of all the two threads' samples in
    /// the window, in order.
    pub(super) fn new(conflicting: impl Iterator<Item = u64>, a: &[u64], b: &[u64]) -> Self {
        let (mut observed, mut pairs) = ([0.0; 3], 0.0);
        for gap in conflicting {
            pairs += 1.0;
            for (count, limit) in observed.iter_mut().zip(GAPS_NANOSECONDS) {
                *count += f64::from(gap <= limit);
            }
        }
        let all_pairs = (a.len() * b.len()) as f64;
        let expected = GAPS_NANOSECONDS.map(|gap| pairs * close_pairs(a, b, gap) / all_pairs);
        Self { observed, expected }
    }

    /// Whether there are far too few. Under contention, a count this low has a Poisson probability below 0.3%.
    pub fn show_hand_over(&self) -> bool {
        let mut counts = self.observed.iter().zip(self.expected);
        counts.any(|(&observed, expected)| observed <= expected / 3.0 - 2.0)
    }

    /// Whether the threads were seen on the line together, and about as often as they should be.
    pub fn show_contention(&self, resolution: Resolution) -> bool {
        let is_as_expected = |gap: usize| self.observed[gap] >= (self.expected[gap] / 2.0).max(2.0);
        match resolution {
            Resolution::Fine => is_as_expected(1) && !self.short_gaps_are_rare(),
            Resolution::Coarse => is_as_expected(2),
        }
    }

    /// When a task moves to a thread that was idle, all of both threads' samples are on its line, and the expected count
    /// is the observed one. But the gaps of threads that run at once are spread evenly, and these are not. The fixed margin is
    /// wider than for [`show_hand_over`](Self::show_hand_over), since close samples come several in a row.
    fn short_gaps_are_rare(&self) -> bool {
        let [.., longest] = GAPS_NANOSECONDS;
        let [.., within_longest] = self.observed;
        let mut counts = self.observed.iter().zip(GAPS_NANOSECONDS);
        counts.any(|(&observed, gap)| {
            observed <= within_longest * gap as f64 / longest as f64 / 2.0 - 7.0
        })
    }
}

impl AddAssign for Coincidences {
    fn add_assign(&mut self, other: Self) {
        for gap in 0..GAPS_NANOSECONDS.len() {
            self.observed[gap] += other.observed[gap];
            self.expected[gap] += other.expected[gap];
        }
    }
}

/// How many pairs of a time from each list are at most `gap` apart.
fn close_pairs(ours: &[u64], theirs: &[u64], gap: u64) -> f64 {
    let (mut first, mut after, mut pairs) = (0, 0, 0);
    for &time in ours {
        while theirs
            .get(first)
            .is_some_and(|&it| it < time.saturating_sub(gap))
        {
            first += 1;
        }
        while theirs
            .get(after)
            .is_some_and(|&it| it <= time.saturating_add(gap))
        {
            after += 1;
        }
        pairs += after - first;
    }
    pairs as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn close_pairs_counts_as_trying_every_pair_does() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..1000 {
            let [ours, theirs] = [(); 2].map(|()| {
                let mut times: Vec<_> =
                    (0..random.usize(..12)).map(|_| random.u64(..100)).collect();
                times.sort_unstable();
                times
            });
            let gap = random.u64(..30);
            let gaps = ours
                .iter()
                .flat_map(|a| theirs.iter().map(|b| a.abs_diff(*b)));
            assert_eq!(
                close_pairs(&ours, &theirs, gap),
                gaps.filter(|&it| it <= gap).count() as f64
            );
        }
    }
}
