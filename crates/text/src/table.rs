//! Plain-text tables.

use std::fmt;

/// A table whose first columns are text and the others numbers. A column with no value at all is left out.
///
/// ```
/// use cpucache_text::{Table, grouped};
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
