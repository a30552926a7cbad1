//! What is wrong with a file, in words for whoever wrote it.

use std::fmt::{self, Display};

use cpucache_text::{nearest, printable};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, MessageFormatter, Spanned, UserMessageFormatter};

use super::{MAX_DEPTH, MAX_TEXT_BYTES, MAX_VALUES};

/// A message and its line. It displays as the message alone.
#[derive(Debug)]
pub struct Fault {
    line: u64,
    message: String,
}

impl Fault {
    pub(super) fn new(line: u64, message: impl Display) -> Self {
        Self {
            line,
            message: format!("{message:#}"),
        }
    }

    pub fn at<T>(value: &Spanned<T>, message: impl Display) -> Self {
        Self::new(value.defined.line(), message)
    }

    /// Names the list entry that holds the fault.
    pub fn within(self, entry: Option<String>) -> Self {
        match entry {
            Some(entry) => Self::new(self.line, format_args!("{entry}: {self}")),
            None => self,
        }
    }

    /// It never quotes the line, which may hold a secret.
    pub(super) fn into_error(mut self, text: &str) -> anyhow::Error {
        if let Some(cause) = pasting_slip(text, self.line as usize) {
            self.message = format!("{self}; {cause}");
        }
        anyhow::anyhow!("line {}: {}", self.line, printable(&abridged(self.message)))
    }
}

impl Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let line = error.location().map_or(1, |location| location.line());
        Self::new(line, describe(error.original_error()))
    }
}

/// The message for a word that is not among `valid`.
pub fn unknown_key(key: &str, valid: &[&str]) -> String {
    match nearest(key, valid.iter().copied()) {
        Some(nearest) => format!("unknown key `{key}`; did you mean `{nearest}`?"),
        None => format!(
            "unknown key `{key}`; the keys here are `{}`",
            valid.join("`, `")
        ),
    }
}

fn describe(error: &Error) -> String {
    let too_deep = || format!("nested more than {MAX_DEPTH} deep");
    let library_message = || UserMessageFormatter.format_message(error).into_owned();
    match error {
        Error::SerdeUnknownField { field, .. } if field == "process_names" => {
            "this is a process-exporter configuration; `cpucache convert FILE` translates it"
                .to_owned()
        }
        Error::SerdeUnknownField {
            field, expected, ..
        } => unknown_key(field, expected),
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            format!("the key `{key}` appears twice")
        }
        // The library's message would quote the value, which may be a secret.
        Error::SerdeInvalidType { expected, .. } => format!("expected {expected}"),
        Error::Unexpected { .. } => {
            format!(
                "expected {}; put a value that starts with `{{{{` in quotes",
                super::values::PAIRS
            )
        }
        Error::UnsupportedTag { .. } => "put a value that starts with `!` in quotes".to_owned(),
        Error::UnknownAnchor { .. } => {
            "unknown anchor; put a value that starts with `*` in quotes".to_owned()
        }
        Error::RecursiveReferencesRequireWeakTypes { .. } => too_deep(),
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => too_deep(),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => format!(
            "more than {MAX_VALUES} values or {} MiB, with aliases expanded",
            MAX_TEXT_BYTES >> 20
        ),
        Error::ExternalMessage { source, .. } => {
            let ExternalMessageSource::Parser(cause) = &**source else {
                return library_message();
            };
            let hint = match cause.kind() {
                ErrorKind::RecursionLimitExceeded => return too_deep(),
                ErrorKind::UnknownQuotedScalarEscape => "put a pattern in single quotes",
                ErrorKind::ExpectedBlockMappingKey
                | ErrorKind::ExpectedBlockSequenceEntry
                | ErrorKind::BlockSequenceEntryNotAllowed
                | ErrorKind::InvalidIndentation
                | ErrorKind::MappingValueNotAllowed
                | ErrorKind::SimpleKeyExpected => {
                    "check the indentation, and the space after each colon"
                }
                _ => return library_message(),
            };
            format!("{}; {hint}", library_message())
        }
        _ => library_message(),
    }
}

/// Characters that come with pasted text, and are hard to see.
fn pasting_slip(text: &str, line_number: usize) -> Option<String> {
    let line = |number: usize| text.lines().nth(number.checked_sub(1)?);
    let start = line(line_number)?.trim_start_matches([' ', '-']);
    if start.starts_with('\t') {
        return Some("YAML is indented with spaces, and this line has a tab".to_owned());
    }
    if start.starts_with("```") {
        return Some("remove the Markdown fence".to_owned());
    }
    let number = [line_number, line_number - 1]
        .into_iter()
        .find(|&number| line(number).is_some_and(|line| line.contains('\u{a0}')))?;
    Some(format!(
        "line {number} has a no-break space, which YAML does not take for a space"
    ))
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
