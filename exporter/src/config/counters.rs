//! The keys that choose what is counted: `events`, `cache_events` and `include_kernel`.

use std::collections::BTreeMap;

use cpucache_pmu::machine::Machine;
use cpucache_pmu::plan::{Plan, Request};
use cpucache_pmu::{Kind, Level, event};

use crate::yaml::{Fault, Fields, Node, unknown_key};

pub fn read(fields: &Fields) -> Result<Request, Fault> {
    let mut request = Request::default();
    fields.read("include_kernel", &mut request.include_kernel, Node::flag)?;
    if let Some(last) = fields.get("events").or(fields.get("cache_events")) {
        let machine = Machine::detect();
        fields.read("events", &mut request.events, |list| {
            list.distinct(|name| event_name(name, &machine))
        })?;
        fields.read("cache_events", &mut request.cache_events, |levels| {
            cache_events(levels, &machine)
        })?;
        Plan::new(&machine, &request).map_err(|error| last.fault(error))?;
    }
    Ok(request)
}

fn event_name(node: &Node, machine: &Machine) -> Result<String, Fault> {
    node.parse(|name| event::check(machine, name).map(|()| name.to_owned()))
}

fn cache_events(
    levels: &Node,
    machine: &Machine,
) -> Result<BTreeMap<(Level, Kind), String>, Fault> {
    let mut events = BTreeMap::new();
    for entry in levels.entries()? {
        let level = Level::ALL
            .into_iter()
            .find(|level| entry.key.eq_ignore_ascii_case(level.as_str()));
        let level = level
            .ok_or_else(|| entry.fault(unknown_key(&entry.key, &Level::ALL.map(Level::as_str))))?;
        let kinds = entry.value.fields(&Kind::ALL.map(Kind::as_str))?;
        for (kind, name) in Kind::ALL
            .into_iter()
            .filter_map(|kind| Some((kind, kinds.get(kind.as_str())?)))
        {
            if events
                .insert((level, kind), event_name(name, machine)?)
                .is_some()
            {
                return Err(entry.fault(format!("the key `{}` appears twice", level.as_str())));
            }
        }
    }
    Ok(events)
}
