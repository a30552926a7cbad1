//! What is remembered of one cache line, from the windows in which threads conflicted on it.

use std::rc::Rc;

use cpucache_symbols::{Global, Programs, Thread};
use foldhash::HashMap;

use super::pair::{self, Callers, Side, Site, Verdict};

/// One window can be chance: a hand-over, or memory that was freed and reused.
const MIN_WINDOWS: u64 = 2;
const MAX_THREADS: usize = 256;
const MAX_PAIRS: usize = 256;

/// The conflicts among one window's sites.
pub(super) struct Window<'a> {
    sites: &'a [Site],
    /// For each of `Verdict::BOTH`.
    strongest: [Option<[&'a Site; 2]>; 2],
}

impl<'a> Window<'a> {
    pub fn judge(sites: &'a [Site]) -> Option<Self> {
        let strongest = Verdict::BOTH.map(|verdict| pair::strongest(sites.iter(), verdict));
        strongest
            .iter()
            .any(Option::is_some)
            .then_some(Self { sites, strongest })
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    pub score: u64,
    pub windows: u64,
    /// What each pair scored in the windows in which it was the strongest, or the strongest in the user's code.
    pub pairs: HashMap<[Side; 2], u64>,
}

impl Tally {
    fn credit(&mut self, [stronger, weaker]: [&Site; 2]) {
        let sides = [
            stronger.side.min(weaker.side),
            stronger.side.max(weaker.side),
        ];
        if self.pairs.len() < MAX_PAIRS || self.pairs.contains_key(&sides) {
            *self.pairs.entry(sides).or_default() += u64::from(weaker.samples);
        }
    }
}

#[derive(Default)]
pub(crate) struct SideTally {
    pub samples: u64,
    /// The callers of most of its samples, if any have a majority.
    pub callers: Callers,
    lead: u64,
}

impl SideTally {
    fn add(&mut self, site: &Site) {
        let samples = u64::from(site.samples);
        self.samples += samples;
        if self.callers == site.callers {
            self.lead += samples;
        } else {
            if samples > self.lead {
                self.callers = site.callers;
            }
            self.lead = self.lead.abs_diff(samples);
        }
    }
}

#[derive(Default)]
pub(crate) struct ThreadTally {
    pub name: Option<Rc<str>>,
    pub samples: u64,
    pub read: Bytes,
    pub written: Bytes,
}

/// A set of a line's bytes.
#[derive(Default)]
pub(crate) struct Bytes([u128; 2]);

impl Bytes {
    fn insert(&mut self, side: &Side) {
        for (half, base) in self.0.iter_mut().zip([0, 128]) {
            let from = |byte: u16| u128::MAX.unbounded_shl(byte.saturating_sub(base).into());
            *half |= from(side.start) & !from(side.end);
        }
    }

    pub fn contains(&self, byte: u16) -> bool {
        self.0[usize::from(byte / 128)] >> (byte % 128) & 1 == 1
    }
}

#[derive(Default)]
pub(crate) struct Line {
    /// In the first process that was seen to use it.
    pub address: u64,
    /// The line's first byte, if it is among a module's variables.
    pub global: Option<Global>,
    pub samples: u64,
    pub snoops: u64,
    pub sides: HashMap<Side, SideTally>,
    pub threads: HashMap<Thread, ThreadTally>,
    /// For each of `Verdict::BOTH`.
    tallies: [Tally; 2],
    last_window: Option<u64>,
}

impl Line {
    pub(super) fn add(&mut self, index: u64, window: &Window, programs: &mut Programs) {
        match self.last_window {
            // Samples that came too late must not make one window count twice.
            Some(last) if index <= last => return,
            Some(_) => {}
            None => self.locate(&window.sites[0], programs),
        }
        self.last_window = Some(index);
        for ((verdict, tally), pair) in Verdict::BOTH
            .into_iter()
            .zip(&mut self.tallies)
            .zip(window.strongest)
        {
            let Some(pair @ [_, weaker]) = pair else {
                continue;
            };
            tally.score += u64::from(weaker.samples);
            tally.windows += 1;
            tally.credit(pair);
            if pair.iter().any(|site| site.is_system)
                && let Some(own) =
                    pair::strongest(window.sites.iter().filter(|site| !site.is_system), verdict)
            {
                tally.credit(own);
            }
        }
        window
            .sites
            .iter()
            .for_each(|site| self.add_site(site, programs));
    }

    fn locate(&mut self, site: &Site, programs: &mut Programs) {
        self.address = site.line_address;
        let start = site.side.start;
        let global = programs.global(site.thread.pid, self.address + u64::from(start));
        self.global = global.map(|global| global.plus(-i64::from(start)));
    }

    fn add_site(&mut self, site: &Site, programs: &Programs) {
        self.samples += u64::from(site.samples);
        self.snoops += u64::from(site.snoops);
        self.sides.entry(site.side).or_default().add(site);
        if self.threads.len() < MAX_THREADS || self.threads.contains_key(&site.thread) {
            let thread = self.threads.entry(site.thread).or_default();
            let name = programs.thread_name(site.thread);
            thread.name = name.or(thread.name.take());
            thread.samples += u64::from(site.samples);
            if site.side.direction.stores() {
                &mut thread.written
            } else {
                &mut thread.read
            }
            .insert(&site.side);
        }
    }

    /// Orders lines for keeping: by score, and then the most recent.
    pub(super) fn worth(&self) -> (u64, Option<u64>) {
        (
            self.tallies[0].score.max(self.tallies[1].score),
            self.last_window,
        )
    }

    pub fn verdicts(&self) -> impl Iterator<Item = (Verdict, &Tally)> {
        Verdict::BOTH
            .into_iter()
            .zip(&self.tallies)
            .filter(|(verdict, tally)| {
                tally.windows >= MIN_WINDOWS
                    && (*verdict == Verdict::TrueSharing || !self.false_sharing_is_an_echo())
            })
    }

    /// When all threads use a lock and the fields beside it, one's access to this field and another's to that are
    /// disjoint, though padding would gain nothing. False sharing must stand out from the true sharing of its line.
    fn false_sharing_is_an_echo(&self) -> bool {
        let [falsely, truly] = &self.tallies;
        let all_use = |side: &Side| {
            let uses = |thread: &&ThreadTally| {
                thread.read.contains(side.start) || thread.written.contains(side.start)
            };
            self.threads.values().filter(uses).count() > 1
        };
        let strongest = falsely
            .pairs
            .iter()
            .max_by_key(|(sides, score)| (**score, **sides));
        let needed = if strongest.is_some_and(|(sides, _)| sides.iter().all(all_use)) {
            2 * truly.score
        } else {
            truly.score / 10
        };
        truly.windows >= MIN_WINDOWS && falsely.score < needed
    }
}
