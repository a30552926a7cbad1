//! Turns one entry of `process_names` into one of `targets`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cpucache_sampler::check_selector;
use cpucache_text::steers_terminal;

use super::name::{self, Part};
use super::pattern::{self, Piece};
use crate::yaml::{Fault, List, Text};

/// The kernel keeps this much of a name.
const COMM_BYTES: usize = 15;
/// Patterns that capture the first word of the command line, and its base name.
const ARGV0: &str = "^(?P<argv0>[^ ]*)";
const ARGV0_BASE: &str = "^(?:[^ ]*/)?(?P<argv0_base>[^ /]*)";
/// Keeps a capture from hiding a built-in variable, and lets its name start with a digit.
const CAPTURE_PREFIX: &str = "match_";

/// An entry as it is written. process-exporter passes over keys that it does not know.
pub type Entry = BTreeMap<String, List>;

#[derive(Default)]
pub struct Target {
    pub name: String,
    pub comm: Vec<String>,
    pub cmdline: Vec<String>,
    pub per_process: bool,
    /// Whether it selects or names by `argv[0]`.
    pub uses_argv0: bool,
    /// Whether one of its lists of alternatives is empty.
    pub matches_nothing: bool,
    /// What has no equal.
    pub notes: Vec<String>,
}

impl Target {
    /// `None` if the entry has no selector.
    pub fn convert(mut entry: Entry) -> Result<Option<Self>, Fault> {
        let [name, comm, exe, cmdline] =
            ["name", "comm", "exe", "cmdline"].map(|key| entry.remove(key));
        if comm.is_none() && exe.is_none() && cmdline.is_none() {
            return Ok(None);
        }
        let mut target = Self::default();
        for key in entry.keys() {
            target.notes.push(format!(
                "`{key}` means nothing to process-exporter, and is left out"
            ));
        }
        if let Some(list) = &comm {
            target.add_comm(list)?;
        }
        if let Some(list) = &exe {
            target.add_exe(list)?;
        }
        let mut patterns = Vec::new();
        for source in cmdline.iter().flat_map(|list| &list.items) {
            let pieces = pattern::translate(source.text()?);
            patterns.push(pieces.map_err(|cause| {
                source.fault(format!("this is not a regular expression: {cause}"))
            })?);
        }
        let parts = match name
            .as_ref()
            .and_then(|name| name.items.first())
            .filter(|name| !name.is_blank())
        {
            Some(name) => name::parse(name.text()?).map_err(|cause| name.fault(cause))?,
            None => vec![Part::Field("ExeBase")],
        };
        let used = target.add_name(&parts, &patterns);
        target.add_patterns(&patterns, used);
        Ok(Some(target))
    }

    fn add_comm(&mut self, list: &List) -> Result<(), Fault> {
        for name in distinct(list)? {
            if name.len() > COMM_BYTES {
                self.notes.push(format!(
                    "the comm `{name}` is over {COMM_BYTES} bytes, so process-exporter never matched it. It is left \
                     out; cpucache would match its start"
                ));
            } else if check_selector("comm", name).is_err()
                || name.trim().is_empty()
                || name.contains(steers_terminal)
            {
                self.notes.push(format!("the comm `{name}` is left out: it is no plain name, and only `cmdline` takes patterns"));
            } else {
                self.comm.push(name.to_owned());
            }
        }
        self.matches_nothing |= self.comm.is_empty();
        Ok(())
    }

    /// Its `exe` is `argv[0]`, where ours is the real file. A name without a slash may stand in any folder.
    fn add_exe(&mut self, list: &List) -> Result<(), Fault> {
        let (paths, names): (Vec<_>, Vec<_>) = distinct(list)?
            .into_iter()
            .partition(|exe| exe.contains('/'));
        let any_of = |words: Vec<&str>| {
            words
                .into_iter()
                .map(pattern::literal)
                .collect::<Vec<_>>()
                .join("|")
        };
        let mut branches = Vec::new();
        if !names.is_empty() {
            branches.push(format!("(?:[^ ]*/)?(?:{})", any_of(names)));
        }
        if !paths.is_empty() {
            branches.push(any_of(paths));
        }
        self.matches_nothing |= branches.is_empty();
        self.cmdline
            .push(format!("^(?:{})(?: |$)", branches.join("|")));
        self.uses_argv0 = true;
        Ok(())
    }

    /// Returns the captures that the name uses.
    fn add_name<'a>(&mut self, parts: &[Part<'a>], patterns: &[Vec<Piece>]) -> BTreeSet<&'a str> {
        let is_captured = |name: &str| {
            patterns
                .iter()
                .flatten()
                .any(|piece| matches!(piece, Piece::Capture(it) if it == name))
        };
        let mut used = BTreeSet::new();
        for part in parts {
            let text = match *part {
                Part::Text(text) => cpucache_text::printable(text).into_owned(),
                Part::Field(field) => self.variable(field).to_owned(),
                Part::Capture(name) if is_captured(name) => {
                    used.insert(name);
                    format!("{{{{{CAPTURE_PREFIX}{name}}}}}")
                }
                Part::Capture(name) => {
                    self.notes.push(format!(
                        "no pattern captures `{name}`, so it is left out of the name"
                    ));
                    String::new()
                }
                Part::Action(action) => {
                    self.notes.push(format!(
                        "`{{{{{action}}}}}` has no equal, and is left out of the name"
                    ));
                    String::new()
                }
            };
            self.name += &text;
        }
        if self.name.trim().is_empty() {
            self.notes
                .push("nothing is left of the name, so it is the process's own".into());
            self.name = "{{comm}}".into();
        }
        used
    }

    fn variable(&mut self, field: &str) -> &'static str {
        match field {
            "Comm" => "{{comm}}",
            "Username" => "{{user}}",
            "ExeBase" => self.capture_argv0(ARGV0_BASE, "{{argv0_base}}"),
            "ExeFull" => self.capture_argv0(ARGV0, "{{argv0}}"),
            "Cgroups" => {
                self.notes.push(
                    "`{{.Cgroups}}` is a list of paths in brackets, and `{{cgroup}}` is one path"
                        .into(),
                );
                "{{cgroup}}"
            }
            "PID" | "StartTime" => {
                self.per_process = true;
                self.notes.push(format!(
                    "`{{{{.{field}}}}}` has no equal in a name. Each process has series of its own instead, with a `pid` label"
                ));
                ""
            }
            _ => {
                self.notes.push(format!(
                    "`{{{{.{field}}}}}` has no equal, and is left out of the name"
                ));
                ""
            }
        }
    }

    fn capture_argv0(&mut self, pattern: &str, variable: &'static str) -> &'static str {
        self.cmdline.push(pattern.to_owned());
        self.uses_argv0 = true;
        variable
    }

    /// Of several groups with one name, process-exporter takes the last, so only that one stays a capture.
    fn add_patterns(&mut self, patterns: &[Vec<Piece>], mut unplaced: BTreeSet<&str>) {
        let mut render = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Capture(name) if unplaced.remove(name.as_str()) => {
                format!("(?P<{CAPTURE_PREFIX}{name}>")
            }
            Piece::Capture(_) => "(?:".to_owned(),
        };
        let mut sources = Vec::new();
        for pieces in patterns.iter().rev() {
            let backward: Vec<_> = pieces.iter().rev().map(&mut render).collect();
            let source: String = backward.into_iter().rev().collect();
            // Our configuration takes a blank pattern for a slip.
            sources.push(if source.trim().is_empty() {
                format!("(?:{source})")
            } else {
                source
            });
        }
        self.cmdline.extend(sources.into_iter().rev());
        if self.comm.is_empty() && self.cmdline.is_empty() {
            self.cmdline.push("^".into());
        }
        let mut seen = HashSet::new();
        self.cmdline.retain(|source| seen.insert(source.clone()));
    }
}

fn distinct(list: &List) -> Result<Vec<&str>, Fault> {
    let mut texts = list
        .items
        .iter()
        .map(Text::text)
        .collect::<Result<Vec<_>, _>>()?;
    let mut seen = HashSet::new();
    texts.retain(|text| seen.insert(*text));
    Ok(texts)
}
