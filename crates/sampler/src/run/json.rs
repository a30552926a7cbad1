//! The sink that writes JSON Lines.

use std::io::Write;

use serde::Serializer;

use super::row::cells;
use super::{Failure, ProcessSnapshot, Sink};

/// Writes an object on a line for each snapshot, with the CSV's columns as its keys. What was not measured is `null`.
#[derive(Debug)]
pub struct JsonSink<W> {
    output: W,
    line: Vec<u8>,
}

impl<W: Write> JsonSink<W> {
    /// Writes to `output`, and flushes it after each line.
    pub fn new(output: W) -> Self {
        Self {
            output,
            line: Vec::new(),
        }
    }
}

impl<W: Write> Sink for JsonSink<W> {
    fn emit(&mut self, snapshot: &ProcessSnapshot) -> Result<(), Failure> {
        self.line.clear();
        serde_json::Serializer::new(&mut self.line).collect_map(cells(snapshot))?;
        self.line.push(b'\n');
        super::write_out(&mut self.output, &self.line)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn an_unmeasured_count_is_null_and_a_measured_zero_is_zero() {
        let mut output = Vec::new();
        JsonSink::new(&mut output)
            .emit(&crate::run::example(1500))
            .unwrap();
        let row: Value = serde_json::from_slice(&output).unwrap();
        assert_eq!(row.get("cycles"), Some(&Value::Null));
        assert_eq!(
            (&row["cpu/event=1,umask=2/"], &row["elapsed_seconds"]),
            (&0.into(), &1.5.into())
        );
    }
}
