//! Groups samples by cache line and window of time, and remembers each line on which threads conflict.

mod bytes;
mod coincidence;
mod line;
mod pair;
mod timeline;
mod writers;

use std::cmp::Reverse;

use cpucache_symbols::{Memory, Programs};
use foldhash::HashMap;

pub(crate) use self::coincidence::{Coincidences, Resolution};
pub(crate) use self::line::{Evidence, Line};
pub use self::pair::Verdict;
pub(crate) use self::pair::{Callers, MAX_CALLERS, Side, Site};
use self::timeline::Timeline;
pub(crate) use self::timeline::{Concurrency, Moment};
pub(crate) use self::writers::{Writer, Writers};

pub(crate) const WINDOW_NANOSECONDS: u64 = 5_000_000;

/// Past this many lines with a conflict, the weaker half is forgotten.
const MAX_LINES: usize = 8192;

struct Pending {
    line: Memory,
    sample: Site,
    place_in_timeline: usize,
}

#[derive(Default)]
pub(crate) struct Conflicts {
    window: u64,
    timeline: Timeline,
    /// The current window's accesses.
    pending: Vec<Pending>,
    pub lines: HashMap<Memory, Line>,
    pub forgotten_lines: u64,
    pub writers: Writers,
}

impl Conflicts {
    /// Notes that a thread was sampled, and returns what its accesses are to be [added](Self::add) with.
    pub fn advance(&mut self, moment: Moment, programs: &mut Programs) -> usize {
        if moment.time / WINDOW_NANOSECONDS != self.window {
            self.finish_window(programs);
            self.window = moment.time / WINDOW_NANOSECONDS;
        }
        self.timeline.add(moment)
    }

    pub fn add(&mut self, line: Memory, sample: Site, place_in_timeline: usize) {
        self.pending.push(Pending {
            line,
            sample,
            place_in_timeline,
        });
    }

    pub fn concurrency(&self) -> &Concurrency {
        &self.timeline.concurrency
    }

    pub fn finish_window(&mut self, programs: &mut Programs) {
        for store in self
            .pending
            .iter()
            .filter(|it| it.sample.side.direction.stores())
        {
            let is_parallel = self.timeline.is_parallel(store.place_in_timeline);
            self.writers
                .add(store.line, &store.sample, is_parallel, programs);
        }

        // Sorting small keys, and not the samples, moves a quarter of the bytes.
        let mut order: Vec<(Memory, usize)> =
            self.pending.iter().map(|it| it.line).zip(0..).collect();
        order.sort_unstable();
        let (mut samples, mut sites) = (Vec::new(), Vec::new());
        for on_line in order.chunk_by(|a, b| a.0 == b.0).filter(|it| it.len() > 1) {
            samples.clear();
            samples.extend(on_line.iter().map(|&(_, nth)| &self.pending[nth].sample));
            merge(&samples, &mut sites);
            if let Some(window) = line::Window::new(&sites, &samples, &mut self.timeline) {
                if self.lines.len() >= MAX_LINES {
                    self.forgotten_lines += forget_weaker_half(&mut self.lines, Line::priority);
                }
                self.lines
                    .entry(on_line[0].0)
                    .or_default()
                    .add(self.window, &window, programs);
            }
        }
        self.pending.clear();
        self.timeline.finish_window();
    }
}

/// Returns how many were forgotten.
fn forget_weaker_half<T, K: Ord>(
    lines: &mut HashMap<Memory, T>,
    priority: impl Fn(&T) -> K,
) -> u64 {
    let mut ranked: Vec<_> = lines
        .iter()
        .map(|(memory, line)| (priority(line), *memory))
        .collect();
    let (weaker, ..) = ranked.select_nth_unstable(lines.len() / 2);
    for (_, memory) in &*weaker {
        lines.remove(memory);
    }
    weaker.len() as u64
}

/// Fills `sites` with one for each side, thread and CPU, the most sampled first.
fn merge(samples: &[&Site], sites: &mut Vec<Site>) {
    let key = |site: &Site| (site.moment.thread, site.side, site.moment.cpu);
    sites.clear();
    sites.extend(samples.iter().copied());
    sites.sort_unstable_by_key(key);
    sites.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        if same {
            kept.samples += next.samples;
            kept.snoops += next.snoops;
        }
        same
    });
    sites.sort_by_key(|site| Reverse(site.samples));
}
