//! Layouts that would be false sharing if their threads ran at the same time.

use std::cmp::Reverse;

use cpucache_symbols::Memory;
use foldhash::{HashMap, HashSet};

use super::fix::fix;
use super::locate::{Locator, SourcePair};
use super::{Address, Finding, LayoutRisk, Verdict};
use crate::analysis::Analysis;
use crate::conflict::Writer;

/// Leaves out the cache lines and the pairs of source lines that the findings have.
pub(super) fn layout_risks(
    analysis: &Analysis,
    locator: &mut Locator,
    findings: &[Finding],
    covered_lines: Vec<Memory>,
) -> Vec<LayoutRisk> {
    let covered_lines = HashSet::from_iter(covered_lines);
    let covered_pairs: HashSet<_> = findings
        .iter()
        .map(|it| SourcePair::of(&it.sides))
        .collect();
    let samples = |[a, b]: [&Writer; 2]| a.samples + b.samples;
    let mut lines = Vec::new();
    for (memory, line) in &analysis.conflicts.writers.lines {
        if let Some(writers) = line
            .separate_writers()
            .filter(|_| !covered_lines.contains(memory))
        {
            lines.push((memory, line, writers));
        }
    }
    lines.sort_by_key(|&(memory, _, writers)| (Reverse(samples(writers)), memory));

    let mut risks = HashMap::default();
    for (_, line, writers @ [a, b]) in lines {
        let mut sides =
            writers.map(|it| locator.describe(it.side, it.callers, it.samples, line.global));
        sides.sort_by_key(|side| side.offset);
        let pair = SourcePair::of(&sides);
        if covered_pairs.contains(&pair) {
            continue;
        }
        let risk = risks.entry(pair).or_insert_with(|| LayoutRisk {
            cache_line: Address(line.address),
            cache_lines: 0,
            samples: 0,
            share: 0.0,
            parallel_samples: 0,
            fix: fix(Verdict::FalseSharing, &sides, &[], analysis.line_size),
            sides,
        });
        risk.cache_lines += 1;
        risk.samples += samples(writers);
        risk.share = risk.samples as f64 / analysis.samples.taken as f64;
        risk.parallel_samples += a.parallel_samples.min(b.parallel_samples);
    }
    let mut risks: Vec<_> = risks.into_values().collect();
    risks.sort_by_key(|risk| (Reverse(risk.samples), risk.cache_line));
    risks
}
