//! The sink that writes JSON Lines.

use std::io::Write;

use serde::Serializer;
use serde_json::Value;

use super::row::{Cell, cells};
use super::{Failure, ProcessSnapshot, Sink};

/// Writes an object on a line for each snapshot, with the CSV's columns as its keys. What was not measured is `null`.
#[derive(Debug)]
pub struct JsonSink<W>(W);

impl<W: Write> JsonSink<W> {
    /// Writes to `output`, and flushes it after each line.
    pub fn new(output: W) -> Self {
        Self(output)
    }
}

impl<W: Write> Sink for JsonSink<W> {
    fn emit(&mut self, snapshot: &ProcessSnapshot) -> Result<(), Failure> {
        let value = |cell| match cell {
            Cell::Time(_) => Value::from(cell.to_string()),
            Cell::Seconds(time) => Value::from(time.as_micros() as f64 / 1e6),
            Cell::Count(count) => Value::from(count),
            Cell::Unmeasured => Value::Null,
        };
        let mut line = Vec::new();
        serde_json::Serializer::new(&mut line).collect_map(cells(snapshot).map(|(name, cell)| (name, value(cell))))?;
        line.push(b'\n');
        super::write_out(&mut self.0, &line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unmeasured_count_is_null_and_a_measured_zero_is_zero() {
        let mut output = Vec::new();
        JsonSink::new(&mut output).emit(&crate::run::example(1500)).unwrap();
        let row: Value = serde_json::from_slice(&output).unwrap();
        assert_eq!(row.get("cycles"), Some(&Value::Null));
        assert_eq!((&row["cpu/event=1,umask=2/"], &row["elapsed_seconds"]), (&0.into(), &1.5.into()));
    }
}
