//! The values of a target's selectors. One that could never match is refused.

use std::collections::BTreeMap;

use cpucache_sampler::PodSelector;
use regex::Regex;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::pattern::Compiler;
use crate::yaml::{Block, Fault, Key, List, Literal, Text};

/// The kernel's `PID_MAX_LIMIT`.
const MAX_PID: usize = 1 << 22;
/// The sampler sees no more of a process's path.
const MAX_CGROUP_LEVELS: usize = 15;
const CGROUP_MOUNT: &str = "/sys/fs/cgroup";
const EMPTY: &str = "this selector is empty; give it a value, or remove it";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pods {
    namespaces: Key<List>,
    labels: Key<Spanned<Block<BTreeMap<String, Literal>>>>,
}

pub fn pids(list: &List) -> Result<Vec<u32>, Fault> {
    values(list, |pid| Ok(pid.whole_number(1..=MAX_PID)? as u32))
}

pub fn literals(list: &List) -> Result<Vec<String>, Fault> {
    names(list, literal)
}

pub fn patterns(list: &List, compiler: &mut Compiler) -> Result<Vec<Regex>, Fault> {
    values(list, |pattern| {
        compiler
            .compile(not_blank(pattern)?)
            .map_err(|error| pattern.fault(error))
    })
}

pub fn executables(list: &List) -> Result<Vec<String>, Fault> {
    names(list, |value| match literal(value)? {
        path if path.contains('/') && !path.starts_with('/') => Err(value.fault(format!(
            "`{path}` is a relative path; give the base name, or the path from `/`"
        ))),
        path => Ok(path),
    })
}

pub fn cgroups(list: &List) -> Result<Vec<String>, Fault> {
    names(list, |value| {
        let path = literal(value)?;
        match cgroup_mistake(&path) {
            Some(mistake) => Err(value.fault(mistake)),
            None => Ok(path),
        }
    })
}

fn cgroup_mistake(path: &str) -> Option<String> {
    if path.starts_with(CGROUP_MOUNT) || path.contains(":/") {
        return Some(format!(
            "write `{path}` as the last field of /proc/PID/cgroup has it, such as `/system.slice/cron.service`"
        ));
    }
    // systemd keeps every service in a slice.
    if path.ends_with(".service") && !path.contains('/') {
        return Some(format!(
            "`cgroup` takes a path from the root; write `unit: {path}`, or `/system.slice/{path}`"
        ));
    }
    let levels = path.split('/').filter(|level| !level.is_empty()).count();
    (levels > MAX_CGROUP_LEVELS).then(|| {
        format!("the path has more than {MAX_CGROUP_LEVELS} levels; select a cgroup above it")
    })
}

pub fn pods(block: &Spanned<Block<Pods>>) -> Result<PodSelector, Fault> {
    let Some(keys) = &block.value.0 else {
        return Err(Fault::at(
            block,
            "give `namespaces` or `labels`, or write `{}` for every pod",
        ));
    };
    let mut pods = PodSelector::default();
    keys.namespaces.read(&mut pods.namespaces, literals)?;
    keys.labels.read(&mut pods.labels, |block| {
        let pairs = block.value.0.clone().unwrap_or_default();
        if pairs.is_empty() {
            return Err(Fault::at(block, EMPTY));
        }
        Ok(pairs
            .into_iter()
            .map(|(key, value)| (key, value.0))
            .collect())
    })?;
    Ok(pods)
}

/// To a rule, an empty list is no condition at all, which is the opposite of what it says.
fn values<T>(list: &List, read: impl FnMut(&Text) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    if list.items.is_empty() {
        return Err(list.fault(EMPTY));
    }
    list.distinct(read)
}

fn names<T>(list: &List, read: impl FnMut(&Text) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    if let [only] = &list.items[..]
        && let text = only.text()?
        && list.is_bare
        && text.contains(',')
    {
        return Err(list.fault(format!(
            "write [{text}] for several values, or ['{text}'] for one with a comma"
        )));
    }
    values(list, read)
}

fn not_blank(value: &Text) -> Result<&str, Fault> {
    if value.is_blank() {
        return Err(value.fault(EMPTY));
    }
    value.text()
}

fn literal(value: &Text) -> Result<String, Fault> {
    let text = not_blank(value)?;
    if text.starts_with('!') {
        return Err(value.fault(format!(
            "`{text}` is taken letter for letter; put what to leave out under `except`"
        )));
    }
    if text.contains('*') {
        return Err(value.fault(format!(
            "`{text}` has a wildcard, but only `cmdline` takes patterns"
        )));
    }
    if text.starts_with('^') || text.ends_with('$') || text.contains('|') {
        return Err(value.fault(format!(
            "`{text}` looks like a regular expression, but only `cmdline` takes patterns"
        )));
    }
    Ok(text.to_owned())
}
