//! Finds the strongest conflict on one line in one window, in time linear in the number of threads.

use cpucache_symbols::{CodeId, Direction, Global, Programs};
use serde::Serialize;

use super::timeline::Moment;

/// Enough to get out of an unoptimised standard library's layers.
pub(crate) const MAX_CALLERS: usize = 6;

/// The calls that led to an instruction, innermost first.
pub(crate) type Callers = [Option<CodeId>; MAX_CALLERS];

/// Whether the threads that contend for a line want the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// They do not, so moving the data apart ends the contention.
    FalseSharing,
    /// They do.
    TrueSharing,
}

impl Verdict {
    pub(crate) const BOTH: [Self; 2] = [Self::FalseSharing, Self::TrueSharing];
}

/// One instruction's use of some bytes of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Side {
    pub start: u16,
    /// One past `start` if the width is unknown.
    pub end: u16,
    pub width_is_known: bool,
    pub direction: Direction,
    pub code: CodeId,
}

impl Side {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

/// The samples of one side by one thread on one CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub side: Side,
    /// The time is that of any one of the samples.
    pub moment: Moment,
    /// The line's address in that thread's process.
    pub line_address: u64,
    pub callers: Callers,
    pub is_system: bool,
    pub samples: u32,
    pub snoops: u32,
}

impl Site {
    /// Where the line's first byte is among a module's variables, if the side's bytes are.
    pub(super) fn global_line(&self, programs: &mut Programs) -> Option<Global> {
        let start = self.side.start;
        let global =
            programs.global(self.moment.thread.pid, self.line_address + u64::from(start))?;
        Some(global.plus(-i64::from(start)))
    }

    pub(super) fn conflicts(&self, other: &Self, verdict: Verdict) -> bool {
        self.side.overlaps(&other.side) == (verdict == Verdict::TrueSharing)
            && self.moment.thread != other.moment.thread
            && !self.moment.same_cpu(&other.moment)
            && (self.side.direction.stores() || other.side.direction.stores())
    }
}

/// Sites with the same bytes and direction differ, as partners, only in thread and CPU. Keep at most two with one thread
/// and two with one CPU: a newcomer then rules out at most four, so five stand for any number.
const WITNESSES: usize = 5;

/// The conflicting pair whose smaller count is largest, that site last. `sites` are in falling order of count, so it is
/// the first site that conflicts with an earlier one.
pub(super) fn strongest<'a>(
    sites: impl Iterator<Item = &'a Site>,
    verdict: Verdict,
) -> Option<[&'a Site; 2]> {
    let shape = |site: &Site| (site.side.start, site.side.end, site.side.direction.stores());
    let mut witnesses: Vec<&Site> = Vec::new();
    for site in sites {
        let (mut alike, mut same_thread, mut same_cpu, mut same_both) = (0, 0, 0, false);
        for &earlier in &witnesses {
            if earlier.conflicts(site, verdict) {
                return Some([earlier, site]);
            }
            if shape(earlier) == shape(site) {
                alike += 1;
                same_thread += usize::from(earlier.moment.thread == site.moment.thread);
                same_cpu += usize::from(earlier.moment.same_cpu(&site.moment));
                same_both |= earlier.moment.thread == site.moment.thread
                    && earlier.moment.same_cpu(&site.moment);
            }
        }
        if alike < WITNESSES && same_thread < 2 && same_cpu < 2 && !same_both {
            witnesses.push(site);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    fn random_site(random: &mut fastrand::Rng, threads: u32, cpus: u32) -> Site {
        let (start, width) = (random.u16(..3) * 4, random.choice([4, 8]).unwrap());
        let direction = if random.u8(..8) == 0 {
            Direction::Store
        } else {
            Direction::Load
        };
        Site {
            side: Side {
                start,
                end: start + width,
                width_is_known: true,
                direction,
                code: CodeId::default(),
            },
            moment: Moment {
                time: 0,
                thread: cpucache_symbols::Thread {
                    pid: 1,
                    tid: random.u32(..threads),
                },
                cpu: (cpus > 0).then(|| random.u32(..cpus)),
            },
            line_address: 0,
            callers: Callers::default(),
            is_system: false,
            samples: random.u32(1..1000),
            snoops: 0,
        }
    }

    #[test]
    fn scores_as_trying_every_pair_does() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let (count, threads, cpus) = (random.usize(..30), random.u32(1..7), random.u32(0..7));
            let mut sites: Vec<_> = (0..count)
                .map(|_| random_site(&mut random, threads, cpus))
                .collect();
            sites.sort_by_key(|site| Reverse(site.samples));
            for verdict in Verdict::BOTH {
                let pairs = sites.iter().flat_map(|a| sites.iter().map(move |b| (a, b)));
                let expected = pairs
                    .filter(|(a, b)| a.conflicts(b, verdict))
                    .map(|(a, b)| a.samples.min(b.samples))
                    .max();
                assert_eq!(
                    strongest(sites.iter(), verdict).map(|[_, weaker]| weaker.samples),
                    expected
                );
            }
        }
    }
}
