//! Plain-text tables of numbers, and what may stand in them.

use std::fmt;

/// A table whose first columns are text and the others numbers. A column with no value at all is left out.
///
/// ```
/// use cpucache_pmu::table::{Table, grouped};
///
/// let mut table = Table::new(1, ["level", "misses", "unmeasured"]);
/// table.push([Some("L1".to_owned()), Some(grouped(12_345_678)), None]);
/// table.push([Some("L2".to_owned()), None, None]);
/// assert_eq!(table.to_string(), "level      misses\nL1     12,345,678\nL2              -\n");
/// ```
#[derive(Clone, Debug)]
pub struct Table {
    text_columns: usize,
    header: Vec<String>,
    rows: Vec<Vec<Option<String>>>,
}

impl Table {
    /// A table with these column titles, of which the first `text_columns` align to the left.
    pub fn new(text_columns: usize, header: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            text_columns,
            header: header.into_iter().map(Into::into).collect(),
            rows: Vec::new(),
        }
    }

    /// Adds a row. `None` is a value that was not measured.
    pub fn push(&mut self, row: impl IntoIterator<Item = Option<String>>) {
        let mut row: Vec<_> = row.into_iter().collect();
        row.resize(self.header.len(), None);
        self.rows.push(row);
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for (column, title) in self.header.iter().enumerate() {
            if self.rows.iter().all(|row| row[column].is_none()) {
                continue;
            }
            let values = self
                .rows
                .iter()
                .map(|row| row[column].as_deref().unwrap_or("-"));
            let cells = [title.as_str()].into_iter().chain(values);
            let width = cells
                .clone()
                .map(|cell| cell.chars().count())
                .max()
                .unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                let padding = " ".repeat(width - cell.chars().count());
                line.extend(if column < self.text_columns {
                    [cell, &padding, "  "]
                } else {
                    [&padding, cell, "  "]
                });
            }
        }
        lines
            .iter()
            .filter(|_| !self.is_empty())
            .try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}

/// Whether a character of someone else's text could move a terminal's cursor, start a line or reverse the text.
pub fn steers_terminal(character: char) -> bool {
    let changes_direction_or_line = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || changes_direction_or_line
}

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    group(&count.to_string())
}

/// A number with commas between its thousands, and this many decimal places.
pub fn decimal(value: f64, places: usize) -> String {
    group(&format!("{value:.places$}"))
}

/// A number with two decimal places, or more where three significant digits need them.
pub fn significant(value: f64) -> String {
    let leading_zeros = if value.is_normal() {
        -value.abs().log10().floor()
    } else {
        0.0
    };
    decimal(value, (leading_zeros + 2.0).clamp(2.0, 9.0) as usize)
}

fn group(number: &str) -> String {
    let mut text = number.to_owned();
    let first_digit = usize::from(number.starts_with('-'));
    let mut end = number.find('.').unwrap_or(number.len());
    while end > first_digit + 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits_and_small_ones_stay_visible() {
        assert_eq!(
            [0, 999, 1000, u64::MAX].map(grouped),
            ["0", "999", "1,000", "18,446,744,073,709,551,615"]
        );
        assert_eq!(
            [-123.0, -1234.56].map(|value| decimal(value, 1)),
            ["-123.0", "-1,234.6"]
        );
        assert_eq!(
            [0.0, 0.000_123_4, 0.5, 1234.567].map(significant),
            ["0.00", "0.000123", "0.500", "1,234.57"]
        );
    }
}
