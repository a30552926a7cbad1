//! The report as a person reads it.

use std::fmt::{self, Display, Formatter};

use super::{Address, Finding, Frame, LayoutRisk, Loads, Report, Side, ThreadUse, Verdict, plain};
use crate::conflict::WINDOW_NANOSECONDS;
use crate::sample::{Direction, Place};

const FINDINGS_SHOWN: usize = 10;
const RISKS_SHOWN: usize = 3;
const THREADS_SHOWN: usize = 8;
/// A longer line is drawn with several bytes to a cell.
const PICTURE_CELLS: u16 = 64;

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "Source: {}. {}", self.source, self.source.evidence())?;
        let (taken, usable) = (
            counted(self.samples.taken, "sample"),
            self.samples.with_address,
        );
        writeln!(
            out,
            "{taken} in {:.1} s, {usable} with an address. Lines are {} bytes.",
            self.seconds, self.line_size
        )?;
        write_loads(out, &self.loads)?;
        for finding in self.findings.iter().take(FINDINGS_SHOWN) {
            write_finding(out, finding, self.line_size)?;
        }
        if let Some(others @ 1..) = self.findings.len().checked_sub(FINDINGS_SHOWN) {
            writeln!(out, "\nAnd {others} more, which --format and --json list.")?;
        }
        for risk in self.layout_risks.iter().take(RISKS_SHOWN) {
            write_risk(out, risk)?;
        }
        if let Some(others @ 1..) = self.layout_risks.len().checked_sub(RISKS_SHOWN) {
            writeln!(out, "\nAnd {others} more, which --json lists.")?;
        }
        match &self.inconclusive {
            Some(inconclusive) => writeln!(out, "\nInconclusive. {}", inconclusive.message),
            None if self.findings.is_empty() => writeln!(out, "\nNo findings."),
            None => Ok(()),
        }
    }
}

fn cache_lines(first: Address, count: usize) -> String {
    match count {
        1 => format!("cache line {first}"),
        _ => format!("cache line {first} and {} more", count - 1),
    }
}

fn write_risk(out: &mut Formatter, risk: &LayoutRisk) -> fmt::Result {
    writeln!(
        out,
        "\nLayout risk: {}",
        cache_lines(risk.cache_line, risk.cache_lines)
    )?;
    let percent = 100.0 * risk.share;
    writeln!(
        out,
        "  {percent:.1}% of all samples; different threads write it, but were not seen to at the same time\n"
    )?;
    for side in &risk.sides {
        write_side(out, side)?;
    }
    writeln!(out, "\n  Try: {}", risk.fix)
}

fn write_loads(out: &mut Formatter, loads: &[Loads]) -> fmt::Result {
    let total: u64 = loads.iter().map(|loads| loads.samples).sum();
    if total > 0 {
        writeln!(out, "\nLoads were served by:")?;
    }
    for Loads {
        served,
        samples,
        top,
    } in loads
    {
        let place = match served.place {
            Place::L1 => "L1",
            Place::FillBuffer => "a miss in progress",
            Place::L2 => "L2",
            Place::Llc => "LLC",
            Place::PeerCache => "a peer's cache",
            Place::RemoteCache => "a remote cache",
            Place::LocalMemory => "local memory",
            Place::RemoteMemory => "remote memory",
            Place::Uncached => "uncached memory",
        };
        let place = format!("{place}{}", if served.modified { ", modified" } else { "" });
        writeln!(
            out,
            "  {place:<26}{samples:>9} {:5.1}%",
            100.0 * *samples as f64 / total as f64
        )?;
        for load in top {
            writeln!(out, "{:>37}        {}", load.samples, load.location.frame)?;
        }
    }
    Ok(())
}

fn write_finding(out: &mut Formatter, finding: &Finding, line_size: u16) -> fmt::Result {
    let verdict = if finding.verdict == Verdict::FalseSharing {
        "False"
    } else {
        "True"
    };
    writeln!(
        out,
        "\n{verdict} sharing #{}: {}",
        finding.rank,
        cache_lines(finding.cache_line, finding.cache_lines)
    )?;
    let (percent, milliseconds) = (100.0 * finding.share, WINDOW_NANOSECONDS / 1_000_000);
    write!(
        out,
        "  {percent:.1}% of all samples; score {} in {} windows of {milliseconds} ms",
        finding.score, finding.windows
    )?;
    if let Some(snoops) = finding.snoops {
        write!(out, "; {} served by another core", counted(snoops, "load"))?;
    }
    writeln!(out, "\n")?;
    finding
        .sides
        .iter()
        .try_for_each(|side| write_side(out, side))?;
    write_picture(out, &finding.threads, line_size)?;
    writeln!(out, "\n  Try: {}", finding.fix)
}

fn write_side(out: &mut Formatter, side: &Side) -> fmt::Result {
    writeln!(out, "  {}", side.location.frame)?;
    let verb = match side.direction {
        Direction::Load => "reads",
        Direction::Store => "writes",
        Direction::Update => "updates",
    };
    let bytes = side
        .width
        .map(|width| format!(" {}", counted(width.into(), "byte")))
        .unwrap_or_default();
    write!(out, "    {verb}{bytes} at +{:#x}", side.offset)?;
    if let Some(variable) = &side.variable {
        write!(out, " ({}+{:#x})", plain(&variable.name), variable.offset)?;
    }
    if let Some(library) = side
        .location
        .through
        .iter()
        .rev()
        .find_map(|frame| frame.function.as_ref())
    {
        write!(out, " in {}", plain(library))?;
    }
    writeln!(out, ", {}", counted(side.samples, "sample"))
}

fn write_picture(out: &mut Formatter, threads: &[ThreadUse], line_size: u16) -> fmt::Result {
    let cell = line_size.div_ceil(PICTURE_CELLS);
    let groups = (0..line_size).step_by(usize::from(8 * cell));
    let ruler: String = groups
        .clone()
        .map(|start| format!("{:<9}", format!("+{start:#x}")))
        .collect();
    writeln!(out, "\n  {ruler} W written, r read")?;
    let mut shown: Vec<_> = threads.iter().take(THREADS_SHOWN).collect();
    shown.sort_by_key(|thread| {
        (
            thread
                .written
                .iter()
                .chain(&thread.read)
                .map(|bytes| bytes.start)
                .min(),
            thread.tid,
        )
    });
    for thread in shown {
        let mark = |start: u16| {
            let touches =
                |bytes: &std::ops::Range<u16>| bytes.start < start + cell && start < bytes.end;
            match (
                thread.written.iter().any(touches),
                thread.read.iter().any(touches),
            ) {
                (true, _) => 'W',
                (_, true) => 'r',
                _ => '.',
            }
        };
        let group = |start: u16| (0..8).map(move |nth| mark(start + nth * cell)).chain([' ']);
        let picture: String = groups.clone().flat_map(group).collect();
        let name = thread.name.as_deref().map_or("thread".to_owned(), plain);
        writeln!(out, "  {picture} {name} {}/{}", thread.pid, thread.tid)?;
    }
    match threads.len().saturating_sub(THREADS_SHOWN) {
        0 => Ok(()),
        others => writeln!(out, "  and {}", counted(others as u64, "more thread")),
    }
}

impl Display for Frame {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(
            out,
            "{}",
            self.function
                .as_deref()
                .map_or(self.address.to_string(), plain)
        )?;
        match (&self.file, self.line, self.module_name()) {
            (Some(file), Some(line), _) => write!(out, " at {}:{line}", plain(file)),
            (_, _, Some(module)) => write!(out, " in {}", plain(module)),
            _ => Ok(()),
        }
    }
}
