//! A YAML file as editors save it, and errors that name its lines.

mod document;
mod value;

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use cpucache_text::printable;
pub use document::{Fault, Node, Value};
pub use value::{Fields, unknown_key};

const MAX_BYTES: usize = 256 << 10;

/// Reads a file and interprets it, unless it is empty. Any error names the file.
pub fn read<T>(
    path: &Path,
    interpret: impl FnOnce(&Node) -> Result<T, Fault>,
) -> anyhow::Result<Option<T>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes, interpret).with_context(|| path.display().to_string())
}

/// Interprets well-formed YAML that is within the limits and has no key twice.
pub fn parse<T>(
    bytes: &[u8],
    interpret: impl FnOnce(&Node) -> Result<T, Fault>,
) -> anyhow::Result<Option<T>> {
    ensure!(
        bytes.len() <= MAX_BYTES,
        "the file is larger than {} KiB",
        MAX_BYTES >> 10
    );
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()]
            .split(|&byte| byte == b'\n')
            .count();
        anyhow!("line {line}: this is not UTF-8; save the file in that encoding")
    })?;
    if let Some(index) = text
        .lines()
        .position(|line| line.contains(|c: char| c.is_control() && !c.is_whitespace()))
    {
        bail!(
            "line {}: there is a control character here; save the file as plain UTF-8",
            index + 1
        );
    }
    let text = without_editor_marks(text);
    let outcome = match &document::read(&text).map_err(|error| describe(&error, &text))?[..] {
        [] => Ok(None),
        [root] => interpret(root).map(Some),
        [_, second, ..] => Err(second.fault("a second document begins here; remove the `---`")),
    };
    outcome.map_err(|fault| describe(&fault.locate(&text), &text))
}

/// Puts the line's number first. It never quotes the line, which may hold a secret.
fn describe(error: &yaml_serde::Error, text: &str) -> anyhow::Error {
    let Some(at) = error.location() else {
        return anyhow!("{error}");
    };
    let mut message = error.to_string().replacen(
        &format!(" at line {} column {}", at.line(), at.column()),
        "",
        1,
    );
    message.extend(likely_cause(&message, text, at.line()).map(|cause| format!("; {cause}")));
    anyhow!("line {}: {}", at.line(), printable(&abridged(message)))
}

/// The parser's messages do not name the slips that typing and pasting make.
fn likely_cause(message: &str, text: &str, line_number: usize) -> Option<String> {
    let line = |number: usize| text.lines().nth(number.checked_sub(1)?);
    let start = line(line_number)?.trim_start_matches([' ', '-']);
    let has_no_break_space =
        |number: &usize| line(*number).is_some_and(|line| line.contains('\u{a0}'));
    if start.starts_with('\t') {
        Some("YAML is indented with spaces, and this line has a tab".to_owned())
    } else if start.starts_with("```") {
        Some("remove the Markdown fence".to_owned())
    } else if message.contains("unknown escape character") {
        Some("put a pattern in single quotes".to_owned())
    } else if let Some(number) = [line_number, line_number - 1]
        .into_iter()
        .find(has_no_break_space)
    {
        Some(format!(
            "line {number} has a no-break space, which YAML does not take for a space"
        ))
    } else {
        let is_misaligned = ["while parsing a block", "not allowed in this context"]
            .iter()
            .any(|it| message.contains(it));
        is_misaligned.then(|| "check the indentation, and the space after each colon".to_owned())
    }
}

/// The parser stumbles over a byte-order mark, and over a tab at the start of a comment or a blank line.
fn without_editor_marks(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').split_inclusive('\n');
    let clean = lines.map(|line| match line.trim_ascii_start().bytes().next() {
        None | Some(b'#') => Cow::Owned(line.replace('\t', " ")),
        Some(_) => Cow::Borrowed(line),
    });
    clean.collect()
}

/// A message quotes what it refuses, which may be a whole file.
fn abridged(mut message: String) -> String {
    const KEPT: usize = 200;
    if message.len() > 2 * KEPT {
        let middle =
            message.floor_char_boundary(KEPT)..message.ceil_char_boundary(message.len() - KEPT);
        message.replace_range(middle, "…");
    }
    message
}
