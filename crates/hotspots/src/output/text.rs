//! The tables for a terminal.

use std::fmt::{self, Display, Formatter};

use cpucache_text::{Table, grouped, percent, printable};

use crate::baseline::Comparison;
use crate::profile::{Metric, Precision};
use crate::ranking::{Line, Ranking};

/// How many of the top lines are shown with their callers and source text.
const DETAILED_LINES: usize = 3;
/// C++ and Rust names can fill a screen. The other outputs have them whole.
const MAX_NAME_CHARACTERS: usize = 72;

impl Ranking {
    /// The top `rows` functions and lines, and the source text around the first lines.
    pub fn table(&self, rows: usize) -> impl Display {
        fmt::from_fn(move |out| {
            self.write_summary(out)?;
            if self.functions.is_empty() {
                return Ok(());
            }
            writeln!(out, "\n{}", self.function_table(rows))?;
            write!(out, "{}", self.line_table(rows))?;
            for line in self.lines.iter().take(rows.min(DETAILED_LINES)) {
                if !line.source.is_empty() || !line.callers.is_empty() {
                    write!(out, "\n{line}")?;
                }
            }
            Ok(())
        })
    }

    fn write_summary(&self, out: &mut Formatter) -> fmt::Result {
        let Self {
            metric, seconds, ..
        } = self;
        let (total, samples) = (metric.format(self.total.count), grouped(self.taken.samples));
        if metric.is_load_store_time() {
            let taken = metric.format(self.taken.count);
            writeln!(
                out,
                "Time at loads and stores: {total} of {taken} in user space, from {samples} samples in {seconds:.1} s.\n\
                 This is time, not misses: a timer cannot tell which cache or memory answered."
            )?;
        } else {
            let event = printable(&metric.event);
            writeln!(
                out,
                "{event}: {total}, from {samples} samples in {seconds:.1} s."
            )?;
        }
        if self.precision == Precision::MaySkid {
            writeln!(
                out,
                "Sampling was not precise: an address may have skidded some instructions past the one at fault."
            )?;
        }
        Ok(())
    }

    fn function_table(&self, rows: usize) -> Table {
        let header = [
            "function",
            "module",
            &title(&self.metric),
            "share",
            "with callees",
        ];
        let mut table = Table::new(2, header);
        for function in self.functions.iter().take(rows) {
            let with_callees = function.with_callees as f64 / self.taken.count.max(1) as f64;
            let row = [
                shortened(&function.function),
                shortened(file_name(&function.module)),
                self.metric.format(function.weight.count),
                percent(function.share),
                percent(with_callees),
            ];
            table.push(row.map(Some));
        }
        table
    }

    fn line_table(&self, rows: usize) -> Table {
        let mut table = Table::new(2, ["line", "function", &title(&self.metric), "share"]);
        for line in self.lines.iter().take(rows) {
            let row = [
                shortened(file_name(&line.place())),
                shortened(&line.function),
                self.metric.format(line.weight.count),
                percent(line.share),
            ];
            table.push(row.map(Some));
        }
        table
    }
}

impl Line {
    /// Its share, function and place, safe to print on a terminal.
    pub fn heading(&self) -> String {
        let (share, function) = (percent(self.share), shortened(&self.function));
        format!("{share} in {function} at {}", printable(&self.place()))
    }
}

/// The line's heading, callers and source text.
impl Display for Line {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}", self.heading())?;
        if !self.callers.is_empty() {
            let callers: Vec<_> = self
                .callers
                .iter()
                .take(4)
                .map(|it| shortened(it))
                .collect();
            writeln!(out, "  called from {}", callers.join(" < "))?;
        }
        for source in &self.source {
            let marker = if Some(source.line) == self.line {
                '>'
            } else {
                ' '
            };
            let text = source.text.replace('\t', "    ");
            let row = format!("  {marker} {:>5}  {}", source.line, printable(&text));
            writeln!(out, "{}", row.trim_end())?;
        }
        Ok(())
    }
}

impl Comparison {
    /// The totals, and the `rows` functions that changed most.
    pub fn table(&self, metric: &Metric, rows: usize) -> impl Display {
        let mut table = Table::new(1, ["function", "baseline", "now", "change"]);
        for function in self.functions.iter().take(rows) {
            let row = [
                shortened(&function.function),
                metric.format(function.before),
                metric.format(function.now),
                change(function.before, function.now),
            ];
            table.push(row.map(Some));
        }
        let summary = format!(
            "Against the baseline: {} before and {} now{} ({}).",
            metric.format(self.before),
            metric.format(self.now),
            if self.per_second { ", each second" } else { "" },
            change(self.before, self.now),
        );
        if table.is_empty() {
            format!("{summary}\nNo function changed by more than sampling explains.\n")
        } else {
            format!("{summary}\n\n{table}")
        }
    }
}

fn change(before: u64, now: u64) -> String {
    match (before, now) {
        (0, 0) => "+0%".into(),
        (0, _) => "new".into(),
        _ => format!("{:+.0}%", 100.0 * (now as f64 / before as f64 - 1.0)),
    }
}

fn title(metric: &Metric) -> String {
    if metric.is_load_store_time() {
        "time".into()
    } else {
        shortened(&metric.event)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(MAX_NAME_CHARACTERS) {
        Some((end, _)) => format!("{}...", printable(&name[..end])),
        None => printable(name).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use crate::{Metric, Precision, Profile, Ranking, SourceLine};

    #[test]
    fn the_table_marks_the_line_and_warns_of_skid() {
        let mut profile = Profile::example(&[("main;walk", 7500), ("main;sum\x1b[2J", 2500)]);
        profile.precision = Precision::MaySkid;
        let mut ranking = Ranking::new(&profile, 10);
        ranking.lines[0].source = vec![SourceLine {
            line: 4,
            text: "\tnode = node->next;".into(),
        }];
        let text = ranking.table(10).to_string();
        assert!(text.starts_with("llc_miss: 10,000, from 100 samples in 1.0 s.\n"));
        assert!(text.contains("may have skidded") && !text.contains('\x1b'));
        let detail =
            "75.00% in walk at app.c:4\n  called from main\n  >     4      node = node->next;\n";
        assert!(text.contains(detail), "{text}");
    }

    #[test]
    fn the_timers_figures_are_called_time() {
        let mut profile = Profile::example(&[("walk", 7_000_000)]);
        profile.metric = Metric::load_store_time();
        profile.taken.count = 14_000_000;
        let text = Ranking::new(&profile, 10).table(10).to_string();
        assert!(text.contains("7 ms of 14 ms") && text.contains("50.00%"));
        assert!(text.contains("time, not misses") && !text.contains("llc_miss"));
    }
}
