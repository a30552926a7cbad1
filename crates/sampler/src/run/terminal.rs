//! The sink that prints a table for people.

use std::io::Write;

use cpucache_text::{decimal, grouped, printable};

use super::row::{Cell, counters, last_counters};
use super::{Failure, ProcessSnapshot, Sink};

/// Room for a count below 100 billion.
const COUNT_WIDTH: usize = 14;

/// Prints a line for each snapshot, under a header. What was not measured has no column.
#[derive(Debug)]
pub struct TerminalSink<W> {
    output: W,
    /// The titles and widths of the last header.
    header: Vec<(String, usize)>,
}

impl<W: Write> TerminalSink<W> {
    /// Prints to `output`, and flushes it after each line.
    pub fn new(output: W) -> Self {
        Self {
            output,
            header: Vec::new(),
        }
    }
}

impl<W: Write> Sink for TerminalSink<W> {
    fn emit(&mut self, snapshot: &ProcessSnapshot) -> Result<(), Failure> {
        let mut cells = vec![
            (
                "seconds".to_owned(),
                decimal(snapshot.elapsed.as_secs_f64(), 3),
                9,
            ),
            (
                "cpu_seconds".to_owned(),
                decimal(snapshot.totals.cpu_time.as_secs_f64(), 3),
                0,
            ),
            (
                "switches".to_owned(),
                grouped(snapshot.totals.context_switches),
                10,
            ),
        ];
        let first = counters(snapshot)
            .map(|(measure, cell)| (printable(&measure.to_string()).into_owned(), cell));
        let last = last_counters(snapshot).map(|(name, cell)| (name.to_owned(), cell));
        for (title, cell) in first.chain(last) {
            match cell {
                Cell::Count(count) => cells.push((title, grouped(count), COUNT_WIDTH)),
                Cell::Seconds(time) => cells.push((title, decimal(time.as_secs_f64(), 3), 0)),
                Cell::Time(_) | Cell::Unmeasured => {}
            }
        }
        let mut text = String::new();
        let fits = self.header.len() == cells.len()
            && self
                .header
                .iter()
                .zip(&cells)
                .all(|((old, width), (new, value, _))| old == new && value.len() <= *width);
        if !fits {
            let column = |(title, value, least): &(String, String, usize)| {
                (title.clone(), title.len().max(value.len()).max(*least))
            };
            self.header = cells.iter().map(column).collect();
            text += &self.line(cells.iter().map(|(title, ..)| title));
        }
        text += &self.line(cells.iter().map(|(_, value, _)| value));
        super::write_out(&mut self.output, text.as_bytes())
    }
}

impl<W> TerminalSink<W> {
    fn line<'a>(&self, cells: impl Iterator<Item = &'a String>) -> String {
        let padded: Vec<_> = cells
            .zip(&self.header)
            .map(|(cell, (_, width))| format!("{cell:>width$}"))
            .collect();
        padded.join("  ") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::example;

    #[test]
    fn the_header_returns_only_when_the_columns_change() {
        let mut output = Vec::new();
        let mut sink = TerminalSink::new(&mut output);
        let mut fewer = example(3000);
        fewer.totals.counts[2..].fill(None);
        [example(1000), example(2000), fewer]
            .iter()
            .for_each(|snapshot| sink.emit(snapshot).unwrap());
        let expected = "  \
  seconds  cpu_seconds    switches         l1_miss     page_faults  cpu/event=1,umask=2/
    1.000        0.500           3               7           1,000                     0
    2.000        1.000           3               7           2,000                     0
  seconds  cpu_seconds    switches     page_faults
    3.000        1.500           3           3,000
";
        assert_eq!(String::from_utf8(output).unwrap(), expected);
    }
}
