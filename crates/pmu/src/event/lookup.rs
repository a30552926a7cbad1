//! Finding the event that each form of name stands for.

use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use cpucache_text::{hint, same_word};

use super::failure::{SEE_LIST, no_pmu, no_such_event};
use super::names::{Description, Rate, Source, describe, descriptions};
use super::terms::{self, TermError, encode};
use super::{Encoding, Event};
use crate::machine::{Choice, Core, Machine, Pmu, list, read};
use crate::sys::abi;
use crate::{Reason, Unavailable};

const ALIASES: &str = include_str!("../../data/aliases.txt");
/// Terms that some CPUs have. On a machine that lacks one, the event is unavailable, not misspelt.
const TERMS: &str = "config config1 config2 acr_mask any cmask edge eq event frontend in_tx in_tx_cp inv ldlat long \
                     offcore_rsp pc rdpmc snoop_rsp threshold threshold_compare threshold_count umask";
/// Arm's core PMUs are too many to list, and are known by how they begin.
const CORE_PMUS: [&str; 4] = ["cpu", "cpu_core", "cpu_atom", "cpu_lowpower"];
/// Arm's PMUs list in sysfs which of these codes they count. They open any code.
const LISTED_ARM_CODES: [Range<u64>; 2] = [0..0x40, 0x4000..0x4040];

/// Why a name gives no event.
pub(super) enum Miss {
    /// No machine has it, for the reason given.
    Bad(String),
    /// Another machine may.
    Absent(Unavailable),
}

type Found = Result<Event, Miss>;

pub(super) fn find(machine: &Machine, name: &str) -> Found {
    if let Some((pmu, terms)) = name.split_once('/') {
        let terms = terms
            .strip_suffix('/')
            .filter(|terms| !terms.is_empty() && !terms.contains('/'));
        let terms = terms.ok_or_else(|| {
            Miss::Bad("An event of a PMU is written `pmu/term=value,.../`.".into())
        })?;
        with_terms(machine, name, pmu, &without_label(terms)?)
    } else if let Some((subsystem, point)) = name.split_once(':') {
        tracepoint(machine, subsystem, point)
    } else if let Some(description) = describe(name) {
        portable(machine, description)
    } else if let Some(code) = terms::parse_raw(name) {
        on_every_core(machine, |pmu, _| {
            Ok((name.to_owned(), Encoding::new(pmu.kind(), code)))
        })
    } else {
        alias_or_vendor_name(machine, name)
    }
}

/// Checks the `name=` term, and returns the others.
fn without_label(terms: &str) -> Result<String, Miss> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
    let mut others = Vec::new();
    for term in terms.split(',') {
        match terms::label(term) {
            None => others.push(term),
            Some(label) if label.is_empty() || !label.chars().all(is_allowed) => {
                return Err(Miss::Bad(
                    "`name=` takes letters, digits, `_`, `-` and `.`.".into(),
                ));
            }
            Some(label) if describe(label).is_some() || same_word(label, "runqueue_wait") => {
                return Err(Miss::Bad(format!(
                    "`{label}` is a built-in name. Choose another for `name=`."
                )));
            }
            Some(_) => {}
        }
    }
    if others.is_empty() {
        return Err(Miss::Bad("It has no term but `name=`.".into()));
    }
    Ok(others.join(","))
}

fn portable(machine: &Machine, description: &Description) -> Found {
    let event = match description.source {
        Source::Software(id) => Event::on_any_cpu(
            &description.name,
            Encoding::new(abi::PERF_TYPE_SOFTWARE, id.into()),
        ),
        _ => on_every_core(machine, |pmu, core| {
            portable_on_core(machine, pmu, core, description)
        })?,
    };
    Ok(Event {
        addend: addend(machine, description),
        scale: description.scale(machine),
        rate: description.rate,
        source: Some(description.source),
        ..event
    })
}

/// The second counter of a measure that the catalogue gives as a sum.
fn addend(machine: &Machine, of: &Description) -> Option<Box<Event>> {
    let event = on_every_core(machine, |pmu, core| {
        let second = core
            .choices()
            .filter(|choice| choice.name == of.name)
            .nth(1);
        second
            .and_then(|choice| chosen(machine, pmu, core, choice))
            .ok_or_else(|| absent(String::new()))
    });
    event.ok().map(Box::new)
}

fn portable_on_core(
    machine: &Machine,
    pmu: &Pmu,
    core: &Core,
    of: &Description,
) -> Result<(String, Encoding), Miss> {
    if !of.differs_by_cpu() {
        return Ok((of.name.clone(), generic(machine, pmu, core, of.source)));
    }
    let choice = core.choices().find(|choice| choice.name == of.name);
    choice
        .and_then(|choice| chosen(machine, pmu, core, choice))
        .ok_or_else(|| {
            let is_cache_level = of.name.ends_with("_access") || of.name.ends_with("_miss");
            let remedy = if is_cache_level {
                "Name one under `cache_events`, or with --cache-event."
            } else {
                SEE_LIST
            };
            absent(format!(
                "This CPU's PMU, `{}`, has no known event for that. {remedy}",
                pmu.name()
            ))
        })
}

fn chosen(machine: &Machine, pmu: &Pmu, core: &Core, choice: Choice) -> Option<(String, Encoding)> {
    let encoding = match choice.code {
        Some(code) => {
            if core.is_pmuv3() && LISTED_ARM_CODES.iter().any(|codes| codes.contains(&code)) {
                pmu.read(&format!("events/{}", choice.event.to_lowercase()))?;
            }
            Encoding::new(pmu.kind(), code)
        }
        None => generic(machine, pmu, core, describe(choice.event)?.source),
    };
    Some((choice.label(), encoding))
}

fn generic(machine: &Machine, pmu: &Pmu, core: &Core, source: Source) -> Encoding {
    let is_hybrid = machine.core_pmus().len() > 1;
    let (kind, id) = match source {
        // Linux 6.1's Arm driver takes no PMU type in a generic event, so these go by their architected codes.
        Source::Hardware(abi::PERF_COUNT_HW_CPU_CYCLES) if is_hybrid && core.is_pmuv3() => {
            return Encoding::new(pmu.kind(), 0x11);
        }
        Source::Hardware(abi::PERF_COUNT_HW_INSTRUCTIONS) if is_hybrid && core.is_pmuv3() => {
            return Encoding::new(pmu.kind(), 0x08);
        }
        Source::Hardware(id) => (abi::PERF_TYPE_HARDWARE, id),
        Source::HardwareCache(id) => (abi::PERF_TYPE_HW_CACHE, id),
        Source::Software(_) | Source::Catalogue => unreachable!("not a generic hardware event"),
    };
    Encoding::new(
        kind,
        u64::from(id)
            | if is_hybrid {
                u64::from(pmu.kind()) << 32
            } else {
                0
            },
    )
}

/// An event that every type of core must have, or its total would leave out some CPUs unnoticed.
fn on_every_core(
    machine: &Machine,
    on_core: impl Fn(&Pmu, &Core) -> Result<(String, Encoding), Miss>,
) -> Found {
    if machine.core_pmus().is_empty() {
        return Err(Miss::Absent(no_pmu()));
    }
    let (mut labels, mut encodings) = (Vec::new(), Vec::new());
    for (index, (pmu, core)) in machine.core_pmus().iter().zip(machine.cores()).enumerate() {
        let (label, encoding) = on_core(pmu, core)?;
        if !labels.contains(&label) {
            labels.push(label);
        }
        encodings.push((Some(index), encoding));
    }
    Ok(Event {
        name: labels.join(", "),
        encodings,
        scale: 1,
        addend: None,
        rate: Rate::Unknown,
        source: None,
    })
}

fn alias_or_vendor_name(machine: &Machine, name: &str) -> Found {
    let others = machine
        .pmu_names()
        .into_iter()
        .filter(|pmu| !Pmu::is_uncore_name(pmu));
    let others = others.filter_map(|pmu| machine.pmu(&pmu));
    let others: Vec<_> = others
        .filter(|pmu| !pmu.is_uncore() && !machine.core_pmus().contains(pmu))
        .collect();
    let has_alias = |pmu: &Pmu| pmu.aliases().iter().any(|alias| same_word(alias, name));
    if let Some(pmu) = others.iter().find(|pmu| has_alias(pmu)) {
        return with_terms(machine, name, pmu.name(), name);
    }
    let mut known: Vec<_> = descriptions()
        .iter()
        .flat_map(Description::spellings)
        .map(String::from)
        .collect();
    known.extend(
        Choice::all()
            .map(|choice| choice.label())
            .chain(known_aliases().map(String::from)),
    );
    known.extend(
        machine
            .core_pmus()
            .iter()
            .chain(&others)
            .flat_map(Pmu::aliases),
    );
    if !known.iter().any(|word| same_word(word, name)) {
        let hint = hint(&in_our_words(name), known.iter().map(String::as_str));
        return Err(Miss::Bad(format!(
            "No event has that name.{hint} {SEE_LIST}"
        )));
    }
    let choice_of = |core: &Core| {
        core.choices()
            .find(|choice| same_word(&choice.label(), name))
    };
    let event = on_every_core(machine, |pmu, core| {
        let found = match has_alias(pmu) {
            true => encode(pmu, name)
                .ok()
                .map(|encoding| (name.to_owned(), encoding)),
            false => choice_of(core).and_then(|choice| chosen(machine, pmu, core, choice)),
        };
        found.ok_or_else(|| {
            absent(format!(
                "The PMU `{}` has no event `{name}`. {SEE_LIST}",
                pmu.name()
            ))
        })
    })?;
    let described = choice_of(&machine.cores()[0]).and_then(|choice| describe(choice.name));
    Ok(Event {
        rate: described.map_or(Rate::Unknown, |described| described.rate),
        ..event
    })
}

/// Rewrites the usual other ways to name a cache measure, such as `l3_misses`, so that the hint finds ours.
fn in_our_words(name: &str) -> String {
    let name = name.to_lowercase().replace('-', "_");
    let Some((level, rest)) = name.split_once('_') else {
        return name;
    };
    let level = match level {
        "l3" | "ll" | "llc" => "llc",
        "l1" | "l1d" => "l1",
        "l2" => "l2",
        _ => return name,
    };
    let kind = match rest.trim_start_matches("cache_") {
        "miss" | "misses" => "miss",
        "access" | "accesses" | "reads" | "references" => "access",
        "fill" | "fills" | "fill_bytes" => "fill",
        _ => return name,
    };
    format!("{level}_{kind}")
}

fn with_terms(machine: &Machine, name: &str, pmu_name: &str, terms: &str) -> Found {
    let pmu_names = machine.pmu_names();
    let pmu = pmu_names
        .iter()
        .find(|known| same_word(known, pmu_name))
        .and_then(|name| machine.pmu(name));
    let pmu_name = pmu_name.to_lowercase();
    if Pmu::is_uncore_name(&pmu_name) || pmu.as_ref().is_some_and(Pmu::is_uncore) {
        let why = "That PMU is uncore: several CPUs share it, so its counts cannot be charged to a process.";
        return Err(Miss::Bad(why.into()));
    }
    let mut known: Vec<_> = pmu
        .iter()
        .flat_map(|pmu| [pmu.aliases(), pmu.terms()])
        .flatten()
        .collect();
    known.extend(known_aliases().chain(TERMS.split(' ')).map(String::from));
    known.extend(
        descriptions()
            .iter()
            .flat_map(Description::spellings)
            .map(String::from),
    );
    for term in terms.split(',') {
        let (word, _) = terms::parse(term).map_err(bad_term)?;
        if !known.iter().any(|known| same_word(known, word)) {
            let hint = hint(word, known.iter().map(String::as_str));
            return Err(Miss::Bad(format!("No PMU has the term `{word}`.{hint}")));
        }
    }
    let Some(pmu) = pmu else {
        let is_core = CORE_PMUS.contains(&&*pmu_name)
            || pmu_name.starts_with("armv")
            || pmu_name.starts_with("apple_");
        return Err(if is_core && machine.core_pmus().is_empty() {
            Miss::Absent(no_pmu())
        } else if is_core || pmu_name == "msr" {
            absent(format!("This machine has no PMU `{pmu_name}`. {SEE_LIST}"))
        } else {
            let known = pmu_names
                .iter()
                .map(String::as_str)
                .chain(CORE_PMUS)
                .chain(["msr"]);
            Miss::Bad(format!(
                "No PMU is called `{pmu_name}`.{}",
                hint(&pmu_name, known)
            ))
        });
    };
    let index = machine.core_pmus().iter().position(|core| *core == pmu);
    let on_this_pmu = |encoding| Event {
        encodings: vec![(index, encoding)],
        ..Event::on_any_cpu(name, encoding)
    };
    // Such as `cpu_core/cycles/`. Its zero is possible, since that type of core may have done no work.
    if let (Some(index), Some(description)) = (index, describe(terms))
        && !matches!(description.source, Source::Software(_))
    {
        let (_, encoding) = portable_on_core(machine, &pmu, &machine.cores()[index], description)?;
        return Ok(Event {
            addend: addend(machine, description),
            scale: description.scale(machine),
            source: Some(description.source),
            ..on_this_pmu(encoding)
        });
    }
    let encoding = encode(&pmu, terms).map_err(|error| match error {
        TermError::Unknown(word) => absent(format!(
            "The PMU `{pmu_name}` has no `{word}` here. {SEE_LIST}"
        )),
        error => bad_term(error),
    })?;
    Ok(on_this_pmu(encoding))
}

/// Tracepoints differ between kernels and architectures, so one that is missing is never a bad name.
fn tracepoint(machine: &Machine, subsystem: &str, point: &str) -> Found {
    if describe(subsystem).is_some() || terms::parse_raw(subsystem).is_some() {
        return Err(Miss::Bad(
            "The only modifiers are `:u`, `:k` and `:uk`.".into(),
        ));
    }
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if !is_word(subsystem) || !is_word(point) {
        return Err(Miss::Bad(
            "A tracepoint is written `subsystem:name`, with no wildcard.".into(),
        ));
    }
    let name = format!("{subsystem}:{point}");
    let entry = |folder: &Path, word: &str| {
        let names = list(folder);
        let found = names
            .iter()
            .find(|name| same_word(name, word))
            .map(|name| folder.join(name));
        let hint = || hint(word, names.iter().map(String::as_str));
        found.ok_or_else(|| absent(format!("This kernel has no tracepoint `{name}`.{}", hint())))
    };
    let mut denied = false;
    for mount in [
        "sys/kernel/tracing/events",
        "sys/kernel/debug/tracing/events",
    ] {
        let events = machine.path(mount);
        if let Err(error) = fs::read_dir(&events) {
            denied |= error.kind() == io::ErrorKind::PermissionDenied;
            continue;
        }
        if let Some(id) = read(&entry(&entry(&events, subsystem)?, point)?.join("id"))
            .and_then(|id| id.parse().ok())
        {
            return Ok(Event::on_any_cpu(
                &name,
                Encoding::new(abi::PERF_TYPE_TRACEPOINT, id),
            ));
        }
        denied = true;
    }
    Err(if denied {
        let advice = "Tracepoints are listed in /sys/kernel/tracing, which this user may not read. Run as root.".into();
        Miss::Absent(Unavailable {
            reason: Reason::NoPermission,
            advice,
        })
    } else {
        absent("Tracepoints are listed in tracefs. Mount it at /sys/kernel/tracing.".into())
    })
}

fn known_aliases() -> impl Iterator<Item = &'static str> {
    ALIASES
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
}

fn absent(advice: String) -> Miss {
    Miss::Absent(no_such_event(advice))
}

fn bad_term(error: TermError) -> Miss {
    Miss::Bad(format!("It cannot be encoded: {error}."))
}
