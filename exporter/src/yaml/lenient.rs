//! Two forms that YAML forbids, but that libyaml reads and so files of version 1 may hold: a `#` comment directly after
//! a quote or bracket, and a lone `-` at the end of an item in brackets.

use serde_saphyr::granit_parser::{ErrorKind, Parser};

/// Each repair scans the text up to it again. This allows one on every line of a 1,000-line file.
const MAX_SCANNED_BYTES: usize = 32 << 20;

/// The text with those forms written strictly and each line in its place, if it has any.
pub fn repaired(text: &str) -> Option<String> {
    let mut repaired = text.to_owned();
    let mut scanned = 0;
    while scanned < MAX_SCANNED_BYTES
        && let Some(error) = Parser::new_from_str(&repaired).find_map(Result::err)
        && let Some((at, found)) = repaired.char_indices().nth(error.marker().index())
    {
        let strict = match (error.kind(), found) {
            (ErrorKind::CommentNotSeparated, '#') => " #",
            (ErrorKind::PlainScalarStartsWithDashFlowIndicator, '-') => "'-'",
            _ => break,
        };
        repaired.replace_range(at..=at, strict);
        scanned += at;
    }
    (repaired != text).then_some(repaired)
}
