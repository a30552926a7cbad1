//! The keys that choose what is counted: `counters`, `events`, `cache_events` and `include_kernel`.

use std::collections::BTreeMap;

use cpucache_pmu::machine::Machine;
use cpucache_pmu::plan::{Plan, Request};
use cpucache_pmu::{BuiltIn, Kind, Level, event};
use cpucache_text::nearest;
use serde::Deserialize;

use super::File;
use crate::yaml::{Block, Fault, Text, unknown_key};

pub type CacheEvents = BTreeMap<LevelKey, Block<BTreeMap<KindKey, Text>>>;

/// A level, and its spelling: `l1` and `L1` are different keys.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct LevelKey(Level, String);

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct KindKey(Kind);

impl TryFrom<String> for LevelKey {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        let mut levels = Level::ALL.into_iter();
        match levels.find(|level| key.eq_ignore_ascii_case(level.as_str())) {
            Some(level) => Ok(Self(level, key)),
            None => Err(unknown_key(&key, &Level::ALL.map(Level::as_str))),
        }
    }
}

impl TryFrom<String> for KindKey {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        match Kind::ALL.into_iter().find(|kind| key == kind.as_str()) {
            Some(kind) => Ok(Self(kind)),
            None if key.contains('=') => Err(SPLIT_AT_COMMA.to_owned()),
            None => Err(unknown_key(&key, &Kind::ALL.map(Kind::as_str))),
        }
    }
}

const SPLIT_AT_COMMA: &str =
    "YAML splits an event at its commas inside `[]` or `{}`; put the event in quotes";

pub fn read(file: &File) -> Result<Request, Fault> {
    let mut request = Request::default();
    file.include_kernel
        .read(&mut request.include_kernel, Text::flag)?;
    file.counters.read(&mut request.built_ins, |list| {
        if list.items.is_empty() && list.is_bare {
            return Err(list.fault("a value is missing; write `[]` for no built-in counter"));
        }
        let chosen = list.distinct(|name| name.parse(built_in))?;
        Ok(chosen.into_iter().collect())
    })?;
    let cache_events = cache_events(file);
    let events = file.events.0.iter().flat_map(|list| &list.items);
    let Some(last) = events.last().or(cache_events.last().map(|(_, name)| *name)) else {
        return Ok(request);
    };

    let machine = Machine::detect();
    file.events.read(&mut request.events, |list| {
        list.distinct(|name| event_name(name, &machine))
    })?;
    for ((level, kind), name) in cache_events {
        if !request.built_ins.contains(&BuiltIn::Cache(level)) {
            let level = level.as_str();
            return Err(name.fault(format!(
                "`{level}` is not in `counters`, so this would not be counted"
            )));
        }
        let event = event_name(name, &machine)?;
        if request.cache_events.insert((level, kind), event).is_some() {
            return Err(name.fault(format!("the key `{}` appears twice", level.as_str())));
        }
    }
    Plan::new(&machine, &request).map_err(|error| last.fault(error))?;
    Ok(request)
}

fn built_in(name: &str) -> Result<BuiltIn, String> {
    let names = BuiltIn::ALL.map(BuiltIn::as_str);
    let mut all = BuiltIn::ALL.into_iter();
    all.find(|it| cpucache_text::same_word(name, it.as_str()))
        .ok_or_else(|| match nearest(name, names) {
            Some(nearest) => format!("`{name}` is not a built-in counter; did you mean `{nearest}`?"),
            None => format!(
                "`{name}` is not a built-in counter; those are `{}`, and any other goes under `events`",
                names.join("`, `")
            ),
        })
}

fn cache_events(file: &File) -> Vec<((Level, Kind), &Text)> {
    let mut events = Vec::new();
    for (LevelKey(level, _), kinds) in file.cache_events.0.iter().flatten() {
        for (KindKey(kind), name) in kinds.0.iter().flatten() {
            events.push(((*level, *kind), name));
        }
    }
    events
}

fn event_name(name: &Text, machine: &Machine) -> Result<String, Fault> {
    let word = name.word()?;
    match event::check(machine, &word) {
        Ok(()) => Ok(word),
        // The first part of `pmu/term,term/` has only the opening slash.
        Err(_) if word.matches('/').count() == 1 && !word.contains(',') => {
            Err(name.fault(format!("`{word}` has no closing `/`. {SPLIT_AT_COMMA}")))
        }
        Err(error) => Err(name.fault(error)),
    }
}
