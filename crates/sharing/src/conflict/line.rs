//! What is remembered of one cache line, from the windows in which threads conflicted on it.

use std::rc::Rc;

use cpucache_symbols::{Global, Programs, Thread};
use foldhash::HashMap;

use super::bytes::Bytes;
use super::coincidence::Coincidences;
use super::pair::{self, Callers, Side, Site, Verdict};
use super::timeline::Timeline;

/// One window can be chance: a hand-over, or memory that was freed and reused.
const MIN_WINDOWS: u64 = 2;
const MAX_THREADS: usize = 256;
const MAX_PAIRS: usize = 256;
/// Of each thread, when every pair of samples is tried. No source takes many more in a window.
const MAX_SAMPLES_PAIRED: usize = 64;

/// The conflicts on one line in one window.
pub(super) struct Window<'a> {
    sites: &'a [Site],
    /// For each of `Verdict::BOTH`.
    strongest: [Option<([&'a Site; 2], Coincidences)>; 2],
}

impl<'a> Window<'a> {
    /// `sites` are the line's `samples`, merged. Absent if there is no conflict.
    pub fn new(sites: &'a [Site], samples: &[&Site], timeline: &mut Timeline) -> Option<Self> {
        let samples_of = |thread| {
            let own = samples.iter().filter(|it| it.moment.thread == thread);
            own.take(MAX_SAMPLES_PAIRED).collect::<Vec<_>>()
        };
        let strongest = Verdict::BOTH.map(|verdict| {
            let pair = pair::strongest(sites.iter(), verdict)?;
            let threads = pair.map(|site| site.moment.thread);
            let [ours, theirs] = threads.map(samples_of);
            let gaps = ours.iter().flat_map(|a| {
                let conflicting = theirs.iter().filter(move |b| a.conflicts(b, verdict));
                conflicting.map(|b| a.moment.time.abs_diff(b.moment.time))
            });
            let [a, b] = threads.map(|thread| timeline.times_of(thread));
            Some((pair, Coincidences::new(gaps, &a, &b)))
        });
        strongest
            .iter()
            .any(Option::is_some)
            .then_some(Self { sites, strongest })
    }
}

/// What speaks for one verdict on one line.
#[derive(Default)]
pub(crate) struct Evidence {
    pub score: u64,
    pub windows: u64,
    pub coincidences: Coincidences,
    /// What each pair scored in the windows in which it was the strongest, or the strongest in the user's code.
    pub pairs: HashMap<[Side; 2], u64>,
}

impl Evidence {
    fn credit(&mut self, [stronger, weaker]: [&Site; 2]) {
        let sides = [
            stronger.side.min(weaker.side),
            stronger.side.max(weaker.side),
        ];
        if self.pairs.len() < MAX_PAIRS || self.pairs.contains_key(&sides) {
            *self.pairs.entry(sides).or_default() += u64::from(weaker.samples);
        }
    }

    fn is_enough(&self) -> bool {
        self.windows >= MIN_WINDOWS && !self.coincidences.show_hand_over()
    }
}

#[derive(Default)]
pub(crate) struct SideCounts {
    pub samples: u64,
    /// The callers of most of its samples, if any have a majority.
    pub callers: Callers,
    /// The counter of the Boyer-Moore vote that finds them.
    lead: u64,
}

impl SideCounts {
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
pub(crate) struct ThreadCounts {
    pub name: Option<Rc<str>>,
    pub samples: u64,
    pub read: Bytes,
    pub written: Bytes,
}

#[derive(Default)]
pub(crate) struct Line {
    /// In the first process that was seen to use it.
    pub address: u64,
    /// The line's first byte, if it is among a module's variables.
    pub global: Option<Global>,
    pub samples: u64,
    pub snoops: u64,
    pub sides: HashMap<Side, SideCounts>,
    pub threads: HashMap<Thread, ThreadCounts>,
    /// For each of `Verdict::BOTH`.
    evidence: [Evidence; 2],
    last_window: Option<u64>,
}

impl Line {
    pub(super) fn add(&mut self, index: u64, window: &Window, programs: &mut Programs) {
        match self.last_window {
            // Samples that came too late must not make one window count twice.
            Some(last) if index <= last => return,
            Some(_) => {}
            None => {
                self.address = window.sites[0].line_address;
                self.global = window.sites[0].global_line(programs);
            }
        }
        self.last_window = Some(index);
        for (nth, verdict) in Verdict::BOTH.into_iter().enumerate() {
            let Some((pair @ [_, weaker], coincidences)) = window.strongest[nth] else {
                continue;
            };
            let evidence = &mut self.evidence[nth];
            evidence.score += u64::from(weaker.samples);
            evidence.windows += 1;
            evidence.coincidences += coincidences;
            evidence.credit(pair);
            if pair.iter().any(|site| site.is_system)
                && let Some(own) =
                    pair::strongest(window.sites.iter().filter(|site| !site.is_system), verdict)
            {
                evidence.credit(own);
            }
        }
        for site in window.sites {
            self.add_site(site, programs);
        }
    }

    fn add_site(&mut self, site: &Site, programs: &Programs) {
        self.samples += u64::from(site.samples);
        self.snoops += u64::from(site.snoops);
        self.sides.entry(site.side).or_default().add(site);
        let thread = site.moment.thread;
        if self.threads.len() < MAX_THREADS || self.threads.contains_key(&thread) {
            let counts = self.threads.entry(thread).or_default();
            counts.name = programs.thread_name(thread).or(counts.name.take());
            counts.samples += u64::from(site.samples);
            let bytes = if site.side.direction.stores() {
                &mut counts.written
            } else {
                &mut counts.read
            };
            bytes.extend(&Bytes::of(&site.side));
        }
    }

    /// Orders lines for keeping: by score, and then the most recent.
    pub(super) fn priority(&self) -> (u64, Option<u64>) {
        (
            self.evidence[0].score.max(self.evidence[1].score),
            self.last_window,
        )
    }

    pub fn verdicts(&self) -> impl Iterator<Item = (Verdict, &Evidence)> {
        Verdict::BOTH
            .into_iter()
            .zip(&self.evidence)
            .filter(|(verdict, evidence)| {
                evidence.is_enough()
                    && (*verdict == Verdict::TrueSharing || self.false_sharing_stands_out())
            })
    }

    /// Whether the bytes of both sides have each been used by more than one thread.
    pub fn changes_threads(&self, sides: &[Side; 2]) -> bool {
        sides.iter().all(|side| {
            let uses = |it: &&ThreadCounts| {
                it.read.contains(side.start) || it.written.contains(side.start)
            };
            self.threads.values().filter(uses).count() > 1
        })
    }

    /// When all threads use a lock and the fields beside it, one's access to this field and another's to that are
    /// disjoint, though padding would gain nothing. So false sharing must stand out from the true sharing of its line.
    fn false_sharing_stands_out(&self) -> bool {
        let [falsely, truly] = &self.evidence;
        let strongest = falsely
            .pairs
            .iter()
            .max_by_key(|(sides, score)| (**score, **sides));
        let needed = if strongest.is_some_and(|(sides, _)| self.changes_threads(sides)) {
            2 * truly.score
        } else {
            truly.score / 10
        };
        !truly.is_enough() || falsely.score >= needed
    }
}
