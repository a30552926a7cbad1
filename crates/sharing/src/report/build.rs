//! Turns the tallies into a report: ranks the lines, picks each one's pair, and names its code.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use cpucache_symbols::CodeId;
use foldhash::{HashMap, HashMapExt};

use super::locate::locate;
use super::{
    Address, Finding, LoadLocation, Loads, Location, Report, Samples, Side, ThreadUse, Verdict,
    plain,
};
use crate::analysis::Analysis;
use crate::conflict::{self, Callers, Line, Tally};
use crate::source::Source;

const TOP_LOAD_LOCATIONS: usize = 3;
/// How many of a line's strongest pairs are looked up, in search of one in the user's code.
const PAIRS_CONSIDERED: usize = 16;

impl Report {
    pub(crate) fn new(mut analysis: Analysis, source: Source) -> Self {
        analysis.conflicts.retire(&mut analysis.programs);
        let mut builder = Builder {
            located: HashMap::new(),
            analysis: &analysis,
        };
        Self {
            source,
            line_size: analysis.line_size,
            seconds: analysis
                .span
                .map_or(0.0, |(first, last)| (last - first) as f64 / 1e9),
            samples: analysis.samples,
            loads: builder.loads(),
            findings: builder.findings(source),
            warnings: warnings(&analysis),
        }
    }
}

struct Builder<'a> {
    analysis: &'a Analysis,
    located: HashMap<(CodeId, Callers), Location>,
}

impl Builder<'_> {
    fn locate(&mut self, code: CodeId, callers: Callers) -> &Location {
        self.located
            .entry((code, callers))
            .or_insert_with(|| locate(&self.analysis.programs, code, &callers))
    }

    fn loads(&mut self) -> Vec<Loads> {
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for (&(served, code), &samples) in &self.analysis.loads {
            by_place
                .entry(served)
                .or_default()
                .push((Reverse(samples), code));
        }
        let summarise =
            |(served, mut instructions): (_, Vec<(Reverse<u64>, CodeId)>)| {
                instructions.sort_unstable();
                let top = instructions.iter().take(TOP_LOAD_LOCATIONS).map(
                    |&(Reverse(samples), code)| LoadLocation {
                        samples,
                        location: self.locate(code, Callers::default()).clone(),
                    },
                );
                Loads {
                    served,
                    top: top.collect(),
                    samples: instructions.iter().map(|(samples, _)| samples.0).sum(),
                }
            };
        by_place.into_iter().map(summarise).collect()
    }

    fn findings(&mut self, source: Source) -> Vec<Finding> {
        let lines = self.analysis.conflicts.lines.iter();
        let mut ranked: Vec<_> = lines
            .flat_map(|(memory, line)| line.verdicts().map(move |it| (memory, line, it)))
            .collect();
        ranked.sort_by_key(|&(memory, line, (verdict, tally))| {
            (Reverse((tally.score, line.snoops)), verdict, memory)
        });
        let mut ranks = BTreeMap::new();
        let describe = |(_, line, (verdict, tally)): (_, &Line, (Verdict, &Tally))| {
            let sides = self.strongest_pair(line, tally)?;
            let threads = threads(line, self.analysis.line_size);
            Some(Finding {
                verdict,
                rank: *ranks
                    .entry(verdict)
                    .and_modify(|rank| *rank += 1)
                    .or_insert(1),
                cache_line: Address(line.address),
                score: tally.score,
                windows: tally.windows,
                samples: line.samples,
                share: line.samples as f64 / self.analysis.samples.taken as f64,
                snoops: (source != Source::Timer).then_some(line.snoops),
                fix: fix(verdict, &sides, &threads, self.analysis.line_size),
                sides,
                threads,
            })
        };
        ranked.into_iter().filter_map(describe).collect()
    }

    fn strongest_pair(&mut self, line: &Line, tally: &Tally) -> Option<[Side; 2]> {
        let mut pairs: Vec<_> = tally
            .pairs
            .iter()
            .map(|(sides, score)| (Reverse(*score), *sides))
            .collect();
        pairs.sort_unstable();
        let mut is_system =
            |side: &&conflict::Side| self.locate(side.code, line.sides[*side].callers).is_system;
        let pairs = pairs
            .into_iter()
            .take(PAIRS_CONSIDERED)
            .map(|(_, sides)| sides);
        let mut sides = pairs.min_by_key(|sides| sides.iter().filter(&mut is_system).count())?;
        sides.sort_by_key(|side| !side.direction.stores());
        Some(sides.map(|side| Side {
            direction: side.direction,
            offset: side.start,
            width: side.width_is_known.then_some(side.end - side.start),
            samples: line.sides[&side].samples,
            variable: line.global.and_then(|global| {
                self.analysis
                    .programs
                    .variable(global.plus(side.start.into()))
            }),
            location: self.locate(side.code, line.sides[&side].callers).clone(),
        }))
    }
}

fn threads(line: &Line, line_size: u16) -> Vec<ThreadUse> {
    let uses = line.threads.iter().map(|(thread, tally)| ThreadUse {
        pid: thread.pid,
        tid: thread.tid,
        name: tally.name.as_deref().map(str::to_owned),
        samples: tally.samples,
        read: ranges((0..line_size).filter(|&byte| tally.read.contains(byte))),
        written: ranges((0..line_size).filter(|&byte| tally.written.contains(byte))),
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

fn fix(verdict: Verdict, [a, b]: &[Side; 2], threads: &[ThreadUse], line_size: u16) -> String {
    let (a_frame, b_frame) = (&a.location.frame, &b.location.frame);
    let align = match a_frame
        .file
        .as_deref()
        .and_then(|file| file.rsplit_once('.'))
    {
        Some((_, "rs")) => format!("#[repr(align({line_size}))]"),
        Some((_, "go")) => "a cpu.CacheLinePad field".to_owned(),
        _ => format!("alignas({line_size})"),
    };
    let same_code = a_frame.address == b_frame.address
        || a_frame.line.is_some() && (&a_frame.file, a_frame.line) == (&b_frame.file, b_frame.line);
    let is_written = |offset| {
        threads
            .iter()
            .flat_map(|thread| &thread.written)
            .any(|bytes| bytes.contains(offset))
    };
    let both_written =
        b.direction.stores() || verdict == Verdict::FalseSharing && is_written(&b.offset);
    match (verdict, both_written) {
        (Verdict::FalseSharing, false) => {
            format!("Move what is only read away from what is written, with {align} on each.")
        }
        (Verdict::FalseSharing, true) if same_code => {
            format!("Give each thread's element its own line, with {align} on its type.")
        }
        (Verdict::FalseSharing, true) => format!("Put the two on different lines, with {align} on each."),
        (Verdict::TrueSharing, false) => {
            "Padding will not help. Write less often, or let each reader keep a copy.".to_owned()
        }
        (Verdict::TrueSharing, true) => {
            "Padding will not help. Split the data or its lock between threads, or batch the updates.".to_owned()
        }
    }
}

fn warnings(analysis: &Analysis) -> Vec<String> {
    let Samples {
        taken,
        with_address,
        unreadable,
        lost,
    } = analysis.samples;
    let mut warnings = Vec::new();
    if taken == 0 {
        warnings.push("There were no samples: the program hardly ran in user space.".to_owned());
    }
    if with_address > 0 && !analysis.saw_stores {
        warnings.push("No store was sampled, and every finding needs one.".to_owned());
    }
    if analysis.saw_two_threads && !analysis.saw_two_cpus {
        warnings.push(
            "All the threads ran on one CPU, and false sharing shows only on two or more."
                .to_owned(),
        );
    }
    if lost > 0 {
        warnings.push(format!("The kernel dropped {lost} samples."));
    }
    if unreadable > taken / 20 {
        warnings.push(format!(
            "{unreadable} of {taken} samples were left out: their code is a JIT compiler's, 32-bit, or in no readable file."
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
