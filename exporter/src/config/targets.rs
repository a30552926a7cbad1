//! The `targets` list.

use std::collections::HashSet;

use cpucache_sampler::{PodSelector, Rule, RuleError, Template};

use super::pattern::Compiler;
use super::reach::Reach;
use crate::yaml::{Fault, Node, Value};

const KEYS: [&str; 9] = [
    "name",
    "pids",
    "comm",
    "exe",
    "cmdline",
    "cgroup",
    "kubernetes",
    "children",
    "per_process",
];
const MAX_ENTRIES: usize = 1000;
const MAX_NAME_BYTES: usize = 200;
/// The kernel's `PID_MAX_LIMIT`.
const MAX_PID: usize = 1 << 22;
/// The sampler sees no more of a process's path.
const MAX_CGROUP_LEVELS: usize = 15;
const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

pub fn read(list: &Node) -> Result<Vec<Rule>, Fault> {
    let entries = list.items();
    if entries.is_empty() {
        return Err(
            list.fault("there is no target; add one, or remove the key to follow every process")
        );
    }
    if let Some(extra) = entries.get(MAX_ENTRIES) {
        return Err(extra.fault(format!(
            "more than {MAX_ENTRIES} entries; a name template can stand for many"
        )));
    }
    let mut compiler = Compiler::default();
    let (mut rules, mut reaches) = (Vec::<Rule>::new(), Vec::<Reach>::new());
    for entry in entries {
        let rule = read_entry(entry, &mut compiler)?;
        let reach = Reach::of(&rule);
        if let Some(earlier) = reaches.iter().position(|earlier| earlier.covers(&reach)) {
            return Err(entry.fault(format!(
                "`{}` can never match, because `{}` comes first and takes all its processes",
                rule.name, rules[earlier].name
            )));
        }
        rules.push(rule);
        reaches.push(reach);
    }
    warn_of_shared_names(&rules);
    Ok(rules)
}

/// It is how to say "this or that", but also what a careless copy leaves.
fn warn_of_shared_names(rules: &[Rule]) {
    let (mut seen, mut repeated) = (HashSet::new(), HashSet::new());
    for name in rules
        .iter()
        .filter(|rule| rule.name.is_fixed())
        .map(|rule| rule.name.to_string())
    {
        if !seen.insert(name.clone()) && repeated.insert(name.clone()) {
            tracing::warn!("several entries are named {name:?}, so they count as one target");
        }
    }
}

fn read_entry(entry: &Node, compiler: &mut Compiler) -> Result<Rule, Fault> {
    let fields = entry.fields(&KEYS)?;
    let name = fields
        .get("name")
        .ok_or_else(|| entry.fault("this target has no `name`"))?;
    let mut rule = Rule::named(template(name)?);
    fields.read("pids", &mut rule.pids, |list| {
        selector(list, |pid| Ok(pid.whole_number(1..=MAX_PID)? as u32))
    })?;
    fields.read("comm", &mut rule.comm, |list| names(list, literal))?;
    fields.read("exe", &mut rule.exe, |list| names(list, executable))?;
    fields.read("cmdline", &mut rule.cmdline, |list| {
        selector(list, |pattern| {
            compiler
                .compile(not_blank(pattern)?)
                .map_err(|error| pattern.fault(error))
        })
    })?;
    fields.read("cgroup", &mut rule.cgroup, |list| names(list, cgroup))?;
    fields.read("kubernetes", &mut rule.kubernetes, |node| {
        pods(node).map(Some)
    })?;
    fields.read("children", &mut rule.children, Node::flag)?;
    fields.read("per_process", &mut rule.per_process, Node::flag)?;
    match rule.validate() {
        Ok(()) => Ok(rule),
        Err(error @ RuleError::NoSelector(_)) => Err(entry.fault(error)),
        Err(error) => Err(name.fault(error)),
    }
}

fn template(name: &Node) -> Result<Template, Fault> {
    if name.text()?.len() > MAX_NAME_BYTES {
        return Err(name.fault(format!("the name is longer than {MAX_NAME_BYTES} bytes")));
    }
    let is_variable = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let undoubled = name.text()?.replace("{{", "");
    match undoubled
        .split('{')
        .skip(1)
        .filter_map(|rest| rest.split_once('}'))
        .find(|(word, _)| is_variable(word))
    {
        Some((word, _)) => {
            Err(name.fault(format!("a variable takes double braces: `{{{{{word}}}}}`")))
        }
        None => name.parse(str::parse),
    }
}

/// To a rule, an empty list is no condition at all, which is the opposite of what it says.
fn selector<T>(list: &Node, read: impl FnMut(&Node) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    if list.items().is_empty() {
        return Err(empty_selector(list));
    }
    list.distinct(read)
}

fn names(list: &Node, read: fn(&Node) -> Result<String, Fault>) -> Result<Vec<String>, Fault> {
    match &list.value {
        Value::Text(text) if text.contains(',') => Err(list.fault(format!(
            "write [{text}] for several values, or ['{text}'] for one with a comma"
        ))),
        _ => selector(list, read),
    }
}

fn empty_selector(node: &Node) -> Fault {
    node.fault("this selector is empty; give it a value, or remove it")
}

fn not_blank(node: &Node) -> Result<&str, Fault> {
    Some(node.text()?)
        .filter(|text| !text.trim().is_empty())
        .ok_or_else(|| empty_selector(node))
}

fn literal(node: &Node) -> Result<String, Fault> {
    match not_blank(node)? {
        text if text.contains('*') => Err(node.fault(format!(
            "`{text}` has a wildcard, but only `cmdline` takes patterns"
        ))),
        text => Ok(text.to_owned()),
    }
}

fn executable(node: &Node) -> Result<String, Fault> {
    match literal(node)? {
        path if path.contains('/') && !path.starts_with('/') => Err(node.fault(format!(
            "`{path}` is a relative path; give the base name, or the path from `/`"
        ))),
        path => Ok(path),
    }
}

fn cgroup(node: &Node) -> Result<String, Fault> {
    match literal(node)? {
        path if path.starts_with(CGROUP_MOUNT) || path.contains(":/") => Err(node.fault(format!(
            "write `{path}` as the last field of /proc/PID/cgroup has it, such as `/system.slice/cron.service`"
        ))),
        path if path.split('/').filter(|level| !level.is_empty()).count() > MAX_CGROUP_LEVELS => {
            Err(node.fault(format!("the path has more than {MAX_CGROUP_LEVELS} levels; select a cgroup above it")))
        }
        path => Ok(path),
    }
}

fn pods(node: &Node) -> Result<PodSelector, Fault> {
    if !matches!(node.value, Value::Map(_)) {
        return Err(node.fault("give `namespaces` or `labels`, or write `{}` for every pod"));
    }
    let fields = node.fields(&["namespaces", "labels"])?;
    let mut pods = PodSelector::default();
    fields.read("namespaces", &mut pods.namespaces, |list| {
        names(list, literal)
    })?;
    fields.read("labels", &mut pods.labels, |labels| {
        match labels.entries()? {
            [] => Err(empty_selector(labels)),
            _ => labels.pairs(),
        }
    })?;
    Ok(pods)
}
