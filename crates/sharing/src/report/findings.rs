//! Turns the lines with conflicts into findings: one for each pair of source lines.

use std::cmp::Reverse;
use std::ops::Range;

use cpucache_symbols::Memory;
use foldhash::HashMap;

use super::fix::fix;
use super::locate::{Locator, SourcePair};
use super::{Address, Finding, Side, ThreadUse, Verdict};
use crate::analysis::Analysis;
use crate::conflict::{self, Coincidences, Evidence, Line, Resolution};
use crate::sample::Source;

/// How many of a line's strongest pairs are looked up, in search of one in the user's code.
const PAIRS_CONSIDERED: usize = 16;

/// The cache lines on which one pair of source lines conflicts.
struct Group<'a> {
    verdict: Verdict,
    /// The line with the highest score, and its sides.
    strongest: &'a Line,
    sides: [Side; 2],
    lines: Vec<Memory>,
    score: u64,
    windows: u64,
    samples: u64,
    snoops: u64,
    coincidences: Coincidences,
    /// The part of the score from lines whose bytes have been used by several threads, which a hand-over could explain.
    doubtful_score: u64,
}

impl Group<'_> {
    fn is_contended(&self, resolution: Resolution) -> bool {
        let needs_proof = 2 * self.doubtful_score > self.score;
        !self.coincidences.show_hand_over()
            && (!needs_proof || self.coincidences.show_contention(resolution))
    }
}

/// The findings, worst first, and all the cache lines that they cover.
pub(super) fn findings(
    analysis: &Analysis,
    locator: &mut Locator,
    source: Source,
    resolution: Resolution,
) -> (Vec<Finding>, Vec<Memory>) {
    let mut groups = groups(analysis, locator);
    groups.retain(|group| group.is_contended(resolution));
    groups.sort_by_key(|group| {
        (
            Reverse((group.score, group.snoops)),
            group.verdict,
            group.lines[0],
        )
    });
    let (mut findings, mut covered, mut ranks) = (Vec::new(), Vec::new(), HashMap::default());
    for group in groups {
        let rank = ranks.entry(group.verdict).or_insert(0);
        *rank += 1;
        let threads = threads(group.strongest, analysis.line_size);
        findings.push(Finding {
            verdict: group.verdict,
            rank: *rank,
            cache_line: Address(group.strongest.address),
            cache_lines: group.lines.len(),
            score: group.score,
            windows: group.windows,
            samples: group.samples,
            share: group.samples as f64 / analysis.samples.taken as f64,
            snoops: (source != Source::Timer).then_some(group.snoops),
            fix: fix(group.verdict, &group.sides, &threads, analysis.line_size),
            sides: group.sides,
            threads,
        });
        covered.extend(group.lines);
    }
    (findings, covered)
}

fn groups<'a>(analysis: &'a Analysis, locator: &mut Locator) -> Vec<Group<'a>> {
    let mut candidates = Vec::new();
    for (&memory, line) in &analysis.conflicts.lines {
        candidates.extend(
            line.verdicts()
                .map(|(verdict, evidence)| (memory, line, verdict, evidence)),
        );
    }
    candidates.sort_by_key(|&(memory, line, _, evidence)| {
        (Reverse((evidence.score, line.snoops)), memory)
    });

    let mut groups = HashMap::default();
    for (memory, line, verdict, evidence) in candidates {
        let Some(pair) = strongest_pair(line, evidence, locator) else {
            continue;
        };
        let sides = pair.map(|side| {
            let counts = &line.sides[&side];
            locator.describe(side, counts.callers, counts.samples, line.global)
        });
        let group = groups
            .entry((verdict, SourcePair::of(&sides)))
            .or_insert(Group {
                verdict,
                strongest: line,
                sides,
                lines: Vec::new(),
                score: 0,
                windows: 0,
                samples: 0,
                snoops: 0,
                coincidences: Coincidences::default(),
                doubtful_score: 0,
            });
        group.lines.push(memory);
        group.score += evidence.score;
        group.windows += evidence.windows;
        group.samples += line.samples;
        group.snoops += line.snoops;
        group.coincidences += evidence.coincidences;
        if verdict == Verdict::TrueSharing || line.changes_threads(&pair) {
            group.doubtful_score += evidence.score;
        }
    }
    groups.into_values().collect()
}

/// The store comes first.
fn strongest_pair(
    line: &Line,
    evidence: &Evidence,
    locator: &mut Locator,
) -> Option<[conflict::Side; 2]> {
    let mut pairs: Vec<_> = evidence
        .pairs
        .iter()
        .map(|(sides, score)| (Reverse(*score), *sides))
        .collect();
    pairs.sort_unstable();
    let mut is_system = |side: &&conflict::Side| {
        locator
            .locate(side.code, line.sides[*side].callers)
            .is_system
    };
    let pairs = pairs
        .into_iter()
        .take(PAIRS_CONSIDERED)
        .map(|(_, sides)| sides);
    let mut sides = pairs.min_by_key(|sides| sides.iter().filter(&mut is_system).count())?;
    sides.sort_by_key(|side| !side.direction.stores());
    Some(sides)
}

fn threads(line: &Line, line_size: u16) -> Vec<ThreadUse> {
    let uses = line.threads.iter().map(|(thread, counts)| ThreadUse {
        pid: thread.pid,
        tid: thread.tid,
        name: counts.name.as_deref().map(str::to_owned),
        samples: counts.samples,
        read: ranges((0..line_size).filter(|&byte| counts.read.contains(byte))),
        written: ranges((0..line_size).filter(|&byte| counts.written.contains(byte))),
    });
    let mut uses: Vec<_> = uses.collect();
    uses.sort_by_key(|thread| (Reverse(thread.samples), thread.pid, thread.tid));
    uses
}

fn ranges(bytes: impl Iterator<Item = u16>) -> Vec<Range<u16>> {
    let mut ranges: Vec<Range<u16>> = Vec::new();
    for byte in bytes {
        match ranges.last_mut() {
            Some(last) if last.end == byte => last.end += 1,
            _ => ranges.push(byte..byte + 1),
        }
    }
    ranges
}
