//! Groups samples by cache line and window of time, and keeps a tally for each line on which threads conflict.

mod line;
mod pair;

use std::cmp::Reverse;

use cpucache_symbols::{Memory, Programs};
use foldhash::{HashMap, HashMapExt};

pub(crate) use self::line::{Line, Tally};
pub use self::pair::Verdict;
pub(crate) use self::pair::{Callers, MAX_CALLERS, Side, Site};

pub(crate) const WINDOW_NANOSECONDS: u64 = 5_000_000;

/// Past this many lines with a conflict, the weaker half is forgotten.
const MAX_LINES: usize = 8192;

pub(crate) struct Conflicts {
    window: u64,
    /// The current window's samples, each with its line.
    pending: Vec<(Memory, Site)>,
    pub lines: HashMap<Memory, Line>,
    pub forgotten_lines: u64,
}

impl Conflicts {
    pub fn new() -> Self {
        Self {
            window: 0,
            pending: Vec::new(),
            lines: HashMap::new(),
            forgotten_lines: 0,
        }
    }

    /// Retires the current window if `time` is not in it.
    pub fn advance(&mut self, time: u64, programs: &mut Programs) {
        if time / WINDOW_NANOSECONDS != self.window {
            self.retire(programs);
            self.window = time / WINDOW_NANOSECONDS;
        }
    }

    pub fn add(&mut self, line: Memory, sample: Site) {
        self.pending.push((line, sample));
    }

    pub fn retire(&mut self, programs: &mut Programs) {
        let mut pending = std::mem::take(&mut self.pending);
        // Sorting small keys, and not the samples, moves a quarter of the bytes.
        let mut order: Vec<(Memory, usize)> =
            pending.iter().map(|(line, _)| *line).zip(0..).collect();
        order.sort_unstable();
        let mut sites = Vec::new();
        for samples in order
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|samples| samples.len() > 1)
        {
            sites.clear();
            sites.extend(samples.iter().map(|&(_, nth)| pending[nth].1));
            merge(&mut sites);
            if let Some(window) = line::Window::judge(&sites) {
                self.make_room();
                self.lines
                    .entry(samples[0].0)
                    .or_default()
                    .add(self.window, &window, programs);
            }
        }
        pending.clear();
        self.pending = pending;
    }

    fn make_room(&mut self) {
        if self.lines.len() >= MAX_LINES {
            let mut ranked: Vec<_> = self
                .lines
                .iter()
                .map(|(memory, line)| (line.worth(), *memory))
                .collect();
            for (_, memory) in ranked.select_nth_unstable(MAX_LINES / 2).0 {
                self.lines.remove(memory);
                self.forgotten_lines += 1;
            }
        }
    }
}

/// Leaves one site for each side, thread and CPU, the most sampled first.
fn merge(sites: &mut Vec<Site>) {
    let key = |site: &Site| (site.thread, site.side, site.cpu);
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
