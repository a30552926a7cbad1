//! The `targets` list.

use std::collections::HashSet;

use cpucache_sampler::{Rule, RuleError, Selectors, Template};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::coverage::Coverage;
use super::pattern::Compiler;
use super::selectors::{self, Pods, names};
use crate::yaml::{Block, Entries, Fault, Key, List, Listed, Text};

const MAX_ENTRIES: usize = 1000;
const MAX_NAME_BYTES: usize = 200;

/// A target, or one of its exceptions, which takes only the selectors.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    name: Key<Text>,
    pids: Key<List>,
    comm: Key<List>,
    exe: Key<List>,
    cmdline: Key<List>,
    cgroup: Key<List>,
    unit: Key<List>,
    user: Key<List>,
    kubernetes: Key<Spanned<Block<Pods>>>,
    except: Key<Entries<Entry>>,
    children: Key<Text>,
    per_process: Key<Text>,
    per_thread: Key<Text>,
}

impl Listed for Entry {
    const KEY: &str = "targets";
}

pub fn read(Entries(list): &Entries<Entry>) -> Result<Vec<Rule>, Fault> {
    if list.value.is_empty() {
        return Err(Fault::at(
            list,
            "there is no target; add one, or remove the key to follow every process",
        ));
    }
    if let Some(extra) = list.value.get(MAX_ENTRIES) {
        return Err(Fault::at(
            extra,
            format!("more than {MAX_ENTRIES} entries; a name template can stand for many"),
        ));
    }
    let mut compiler = Compiler::default();
    let mut rules = Vec::<Rule>::new();
    let mut coverages = Vec::<Coverage>::new();
    for (index, entry) in list.value.iter().enumerate() {
        let with_index = |fault: Fault| fault.within(Some(format!("targets[{index}]")));
        let rule = read_entry(entry, &mut compiler).map_err(with_index)?;
        let coverage = Coverage::of(&rule);
        if let Some(earlier) = coverages
            .iter()
            .position(|earlier| earlier.covers(&coverage))
        {
            let message = format!(
                "`{}` can never match, because `{}` comes first and takes all its processes",
                rule.name, rules[earlier].name
            );
            return Err(with_index(Fault::at(entry, message)));
        }
        rules.push(rule);
        coverages.push(coverage);
    }
    warn_of_shared_names(&rules);
    Ok(rules)
}

/// Two entries with one name mean "this or that", but may also be a copy that was not edited.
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

fn read_entry(place: &Spanned<Entry>, compiler: &mut Compiler) -> Result<Rule, Fault> {
    let entry = &place.value;
    let Some(name) = &entry.name.0 else {
        return Err(Fault::at(place, "this target has no `name`"));
    };
    let selectors = read_selectors(entry, compiler)?;
    let mut rule = Rule {
        pids: selectors.pids,
        comm: selectors.comm,
        exe: selectors.exe,
        cmdline: selectors.cmdline,
        cgroup: selectors.cgroup,
        unit: selectors.unit,
        user: selectors.user,
        kubernetes: selectors.kubernetes,
        ..Rule::named(template(name)?)
    };
    entry
        .except
        .read(&mut rule.except, |list| exceptions(list, compiler))?;
    entry.per_thread.read(&mut rule.per_thread, Text::flag)?;
    entry.children.read(&mut rule.children, Text::flag)?;
    entry.per_process.read(&mut rule.per_process, Text::flag)?;
    match rule.validate() {
        Ok(()) => Ok(rule),
        Err(error @ RuleError::NoSelector(_)) => Err(Fault::at(place, error)),
        Err(error) => Err(name.fault(error)),
    }
}

fn read_selectors(entry: &Entry, compiler: &mut Compiler) -> Result<Selectors, Fault> {
    let mut read = Selectors::default();
    entry.pids.read(&mut read.pids, selectors::pids)?;
    entry.comm.read(&mut read.comm, names("comm"))?;
    entry.exe.read(&mut read.exe, names("exe"))?;
    entry.cmdline.read(&mut read.cmdline, |list| {
        selectors::patterns(list, compiler)
    })?;
    entry.cgroup.read(&mut read.cgroup, names("cgroup"))?;
    entry.unit.read(&mut read.unit, names("unit"))?;
    entry.user.read(&mut read.user, names("user"))?;
    entry.kubernetes.read(&mut read.kubernetes, |block| {
        selectors::pods(block).map(Some)
    })?;
    Ok(read)
}

fn exceptions(
    Entries(list): &Entries<Entry>,
    compiler: &mut Compiler,
) -> Result<Vec<Selectors>, Fault> {
    const EMPTY: &str = "this `except` has no selector; give it one, or remove it";
    if list.value.is_empty() {
        return Err(Fault::at(list, EMPTY));
    }
    let mut exceptions = Vec::new();
    for place in &list.value {
        let entry = &place.value;
        let settings = [
            &entry.name,
            &entry.children,
            &entry.per_process,
            &entry.per_thread,
        ];
        if entry.except.0.is_some() || settings.iter().any(|key| key.0.is_some()) {
            return Err(Fault::at(
                place,
                "`except` takes only selectors; check the indentation of the keys after it",
            ));
        }
        let selectors = read_selectors(entry, compiler)?;
        if selectors == Selectors::default() {
            return Err(Fault::at(place, EMPTY));
        }
        exceptions.push(selectors);
    }
    Ok(exceptions)
}

fn template(name: &Text) -> Result<Template, Fault> {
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
