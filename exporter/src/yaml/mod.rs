//! Reads a YAML file into a type that derives `Deserialize`. Every error names its line.

mod fault;
mod lenient;
mod values;

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
pub use fault::{Fault, unknown_key};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::{NonFiniteFloatPolicy, Options, Spanned};
pub use values::{Block, Entries, Flag, Key, List, Listed, Literal, Text, optional};

const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 16;
/// These two count an alias as a copy of what it stands for.
const MAX_VALUES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 1 << 20;

// serde passes no context into or out of a `Deserialize` implementation.
thread_local! {
    /// The file that is being read.
    static SOURCE: RefCell<String> = const { RefCell::new(String::new()) };
    /// The list entry in which reading failed, such as `targets[2]`.
    static FAILED_ENTRY: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Reads a file and passes it to `resolve`, unless it is empty. Any error names the file.
pub fn read<T: DeserializeOwned, U>(
    path: &Path,
    resolve: impl FnOnce(T) -> Result<U, Fault>,
) -> anyhow::Result<Option<U>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes, resolve).with_context(|| path.display().to_string())
}

pub fn parse<T: DeserializeOwned, U>(
    bytes: &[u8],
    resolve: impl FnOnce(T) -> Result<U, Fault>,
) -> anyhow::Result<Option<U>> {
    ensure!(
        bytes.len() <= MAX_BYTES,
        "the file is larger than {} KiB",
        MAX_BYTES >> 10
    );
    let text = plain_text(bytes).map_err(|fault| fault.into_error(""))?;
    let document = deserialize(text).or_else(|fault| match lenient::repaired(text) {
        Some(repaired) => deserialize(&repaired),
        None => Err(fault),
    });
    document
        .and_then(|file| file.map(resolve).transpose())
        .map_err(|fault| fault.into_error(text))
}

fn deserialize<T: DeserializeOwned>(text: &str) -> Result<Option<T>, Fault> {
    SOURCE.set(text.to_owned());
    let document = only_document::<T>(text);
    SOURCE.take();
    let entry = FAILED_ENTRY.take();
    // Malformed YAML often shows first as a value of the wrong kind, so the syntax error is preferred.
    document.or_else(|fault| only_document::<IgnoredAny>(text).and(Err(fault.within(entry))))
}

fn plain_text(bytes: &[u8]) -> Result<&str, Fault> {
    let fault_at = |offset: usize, message| {
        let line = bytes[..offset].split(|&byte| byte == b'\n').count();
        Fault::new(line as u64, message)
    };
    let text = str::from_utf8(bytes).map_err(|error| {
        fault_at(
            error.valid_up_to(),
            "this is not UTF-8; save the file in that encoding",
        )
    })?;
    match text.find(|c: char| c.is_control() && !c.is_whitespace()) {
        Some(offset) => Err(fault_at(
            offset,
            "there is a control character here; save the file as plain UTF-8",
        )),
        None => Ok(text.trim_start_matches('\u{feff}')),
    }
}

/// Empty documents do not count.
fn only_document<T: DeserializeOwned>(text: &str) -> Result<Option<T>, Fault> {
    let mut documents = serde_saphyr::iter_from_str_with_options::<Spanned<T>>(text, options());
    let first = documents.next().transpose()?;
    match documents.next().transpose()? {
        None => Ok(first.map(|document| document.value)),
        Some(second) => Err(Fault::at(
            &second,
            "a second document begins here; remove the `---`",
        )),
    }
}

fn options() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            // A thousand targets may well share one anchor.
            enforce_alias_anchor_ratio: false,
        },
        // `exe: !proxy` would otherwise be an empty value with a tag.
        reject_unsupported_tags: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        null_as_string: true,
        // A quoted line may hold a secret.
        with_snippet: false,
    }
}
