//! The text around a line of a source file.

use std::io::{BufRead, BufReader, Read};

use crate::ranking::SourceLine;

/// The lines shown on each side.
const CONTEXT: u32 = 2;
/// A line further into its file than this is not shown. SQLite's amalgamation has 9 MiB.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LINE_CHARACTERS: usize = 200;

/// Empty if the file has no such line, as when it has changed since the build.
pub(crate) fn around(file: impl Read, line: u32) -> Vec<SourceLine> {
    let texts = BufReader::new(file.take(MAX_FILE_BYTES))
        .split(b'\n')
        .map_while(Result::ok);
    let lines: Vec<_> = (1..=line.saturating_add(CONTEXT))
        .zip(texts)
        .filter(|(number, _)| number.abs_diff(line) <= CONTEXT)
        .map(|(line, bytes)| SourceLine {
            line,
            text: String::from_utf8_lossy(bytes.trim_ascii_end())
                .trim_start_matches('\u{feff}')
                .chars()
                .take(MAX_LINE_CHARACTERS)
                .collect(),
        })
        .collect();
    if lines.iter().any(|it| it.line == line) {
        lines
    } else {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(file: &str, line: u32) -> Vec<String> {
        let lines = around(file.as_bytes(), line).into_iter();
        lines.map(|it| format!("{}{}", it.line, it.text)).collect()
    }

    #[test]
    fn a_line_comes_with_its_neighbours_however_the_file_was_saved() {
        assert_eq!(
            texts("a\nb\nc\nd\ne\nf\ng", 4),
            ["2b", "3c", "4d", "5e", "6f"]
        );
        assert_eq!(texts("\u{feff}a\r\nb\r\n", 1), ["1a", "2b"]);
        assert!(texts("a\nb\n", 3).is_empty());
    }
}
