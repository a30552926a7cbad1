//! Makes the report from a finished analysis.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::findings::findings;
use super::inconclusive::inconclusive;
use super::locate::Locator;
use super::risks::layout_risks;
use super::{LoadLocation, Loads, Report, Samples, plain};
use crate::analysis::Analysis;
use crate::conflict::{Callers, Resolution};
use crate::sample::Source;

const TOP_LOAD_LOCATIONS: usize = 3;

impl Report {
    pub(crate) fn new(mut analysis: Analysis, source: Source, resolution: Resolution) -> Self {
        analysis.conflicts.finish_window(&mut analysis.programs);
        let mut locator = Locator::new(&analysis.programs);
        let (findings, covered_lines) = findings(&analysis, &mut locator, source, resolution);
        let mut report = Self {
            source,
            line_size: analysis.line_size,
            seconds: analysis
                .span
                .map_or(0.0, |(first, last)| (last - first) as f64 / 1e9),
            samples: Samples {
                parallel: analysis.conflicts.concurrency().parallel_samples,
                ..analysis.samples
            },
            loads: loads(&analysis, &mut locator),
            layout_risks: layout_risks(&analysis, &mut locator, &findings, covered_lines),
            findings,
            inconclusive: None,
            // Some are known only once the names have been looked up.
            warnings: warnings(&analysis),
        };
        if !report.has_false_sharing() {
            report.inconclusive = inconclusive(&analysis, source, &report.layout_risks);
        }
        report
    }
}

fn loads(analysis: &Analysis, locator: &mut Locator) -> Vec<Loads> {
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    for (&(served, code), &samples) in &analysis.loads {
        by_place
            .entry(served)
            .or_default()
            .push((Reverse(samples), code));
    }
    let mut loads = Vec::new();
    for (served, mut instructions) in by_place {
        instructions.sort_unstable();
        let top = instructions
            .iter()
            .take(TOP_LOAD_LOCATIONS)
            .map(|&(Reverse(samples), code)| LoadLocation {
                samples,
                location: locator.locate(code, Callers::default()).clone(),
            });
        loads.push(Loads {
            served,
            top: top.collect(),
            samples: instructions.iter().map(|(samples, _)| samples.0).sum(),
        });
    }
    loads
}

fn warnings(analysis: &Analysis) -> Vec<String> {
    let Samples {
        taken,
        unreadable,
        address_lost,
        lost,
        ..
    } = analysis.samples;
    let mut warnings = Vec::new();
    if lost > 0 {
        warnings.push(format!("The kernel dropped {lost} samples."));
    }
    if unreadable > taken / 20 {
        warnings.push(format!(
            "{unreadable} of {taken} samples were left out: their code is 32-bit, in no readable file, \
             or a JIT compiler's, which takes a live process and the right to trace it."
        ));
    }
    if address_lost > taken / 5 {
        warnings.push(format!(
            "{address_lost} of {taken} samples were left out: the instruction had overwritten its own address."
        ));
    }
    warnings.extend(
        analysis
            .programs
            .warnings()
            .iter()
            .map(|warning| plain(warning)),
    );
    if analysis.conflicts.forgotten_lines > 0 {
        let count = analysis.conflicts.forgotten_lines;
        warnings.push(format!(
            "So many lines had conflicts that the weakest {count} were forgotten."
        ));
    }
    warnings
}
