//! From an event's name to what the kernel is asked to count.
//!
//! | form | example |
//! |---|---|
//! | a portable or generic name | `llc_miss`, `MemReads`, `branch-misses`, `dTLB-load-misses`, `page-faults` |
//! | an alias from sysfs, or a vendor's name from the catalogue | `l1d_cache_refill`, `MEM_LOAD_RETIRED.L3_MISS` |
//! | a raw code | `r20d1` |
//! | a PMU's terms | `cpu/event=0xd1,umask=0x20/`, `msr/tsc/`, `cpu/r6a3,cmask=6,name=l3_stalls/` |
//! | a tracepoint | `syscalls:sys_enter_write` |
//!
//! Case, hyphens and underscores do not matter. The suffix `:u` counts user space only, `:k` the kernel only, and
//! `:uk` both.
//!
//! ```
//! use cpucache_pmu::{event, machine::Machine};
//!
//! let machine = Machine::detect();
//! match event::resolve(&machine, "BranchMisses", false)? {
//!     Ok(event) => println!("{:x?}", event.encodings),
//!     Err(unavailable) => println!("{}", unavailable.advice),
//! }
//! assert!(event::check(&machine, "brnach-misses").is_err());
//! # Ok::<(), event::NameError>(())
//! ```

mod failure;
mod lookup;
mod names;
mod terms;
#[cfg(test)]
mod tests;

pub(crate) use failure::explain_failure;
use lookup::Miss;
pub use names::{Description, describe, descriptions};
pub(crate) use names::{MISS, Rate, Source};
pub use terms::{TermError, encode};

use crate::Unavailable;
use crate::machine::Machine;
use crate::sys::{Attr, abi};

/// The most bytes in an event's name.
const MAX_NAME: usize = 256;

/// An event as `perf_event_open` takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Encoding {
    /// The `type`: a PMU's, or one of the generic ones.
    pub kind: u32,
    /// Which event.
    pub config: u64,
    /// Its first extension.
    pub config1: u64,
    /// Its second extension.
    pub config2: u64,
    /// Whether user space is left out.
    pub exclude_user: bool,
    /// Whether the kernel is left out.
    pub exclude_kernel: bool,
}

impl Encoding {
    fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config,
            ..Self::default()
        }
    }

    /// Attributes that select this event, and set nothing else.
    pub fn attr(&self) -> Attr {
        let mut attr = Attr {
            type_: self.kind,
            config: self.config,
            ..Attr::default()
        };
        attr.config1 = self.config1;
        attr.config2 = self.config2;
        attr.set_exclude_user(self.exclude_user.into());
        attr.set_exclude_kernel(self.exclude_kernel.into());
        attr.set_exclude_hv((self.exclude_user || self.exclude_kernel).into());
        attr
    }
}

/// What makes an event's count advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The core's own PMU.
    Hardware,
    /// Time, or anything else that runs whatever the CPU does: `cpu-clock`, `msr/tsc/`.
    Clock,
    /// A page fault.
    PageFault,
    /// Another occurrence in the kernel, such as a tracepoint.
    Kernel,
}

/// An event that this machine has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The name of the real event, which for a portable name is the vendor's.
    pub name: String,
    /// An encoding for each core PMU that counts it, with the PMU's index in [`Machine::core_pmus`]. Other events
    /// have one encoding and no index.
    pub encodings: Vec<(Option<usize>, Encoding)>,
    /// What one count is worth in the name's unit: the size of a cache line for `llc_fill`, and otherwise 1.
    pub scale: u64,
    /// A second counter, whose count is added.
    addend: Option<Box<Event>>,
    pub(crate) rate: Rate,
    pub(crate) source: Option<Source>,
}

impl Event {
    fn on_any_cpu(name: &str, encoding: Encoding) -> Self {
        Self {
            name: name.to_owned(),
            encodings: vec![(None, encoding)],
            scale: 1,
            addend: None,
            rate: Rate::Unknown,
            source: None,
        }
    }

    /// This event, and then any other whose count is added to it.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |part| part.addend.as_deref())
    }

    /// Its encoding on the core PMU with this index, or for `None`, as an event that takes no hardware counter.
    pub(crate) fn encoding(&self, pmu: Option<usize>) -> Option<Encoding> {
        let found = self.encodings.iter().find(|(own, _)| *own == pmu);
        found.map(|(_, encoding)| *encoding)
    }

    fn restrict(&mut self, modes: &str, modifier: Option<&str>) {
        for (_, encoding) in &mut self.encodings {
            encoding.exclude_user = !modes.contains(['u', 'U']);
            encoding.exclude_kernel = !modes.contains(['k', 'K']);
        }
        if let Some(modifier) = modifier {
            self.name = format!("{}:{modifier}", self.name);
        }
        if let Some(addend) = &mut self.addend {
            addend.restrict(modes, modifier);
        }
    }

    /// What makes its count advance.
    pub fn class(&self) -> Class {
        let (pmu, Encoding { kind, config, .. }) = self.encodings[0];
        match (kind, config as u32) {
            _ if pmu.is_some() => Class::Hardware,
            (
                abi::PERF_TYPE_SOFTWARE,
                abi::PERF_COUNT_SW_CPU_CLOCK | abi::PERF_COUNT_SW_TASK_CLOCK,
            ) => Class::Clock,
            (
                abi::PERF_TYPE_SOFTWARE,
                abi::PERF_COUNT_SW_PAGE_FAULTS
                | abi::PERF_COUNT_SW_PAGE_FAULTS_MIN
                | abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
            ) => Class::PageFault,
            (abi::PERF_TYPE_SOFTWARE | abi::PERF_TYPE_TRACEPOINT, _) => Class::Kernel,
            _ => Class::Clock,
        }
    }
}

/// A name that no machine can count.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not a valid event. {problem}", name.escape_debug())]
pub struct NameError {
    name: String,
    problem: String,
}

/// Finds a named event. The outer error is a bad name; the inner one is a good name that this machine lacks.
///
/// Without a suffix, a hardware event counts user space only unless `include_kernel` is set, and others count both.
pub fn resolve(
    machine: &Machine,
    name: &str,
    include_kernel: bool,
) -> Result<Result<Event, Unavailable>, NameError> {
    let bad = |problem| NameError {
        name: name.chars().take(MAX_NAME).collect(),
        problem,
    };
    if name.len() > MAX_NAME {
        return Err(bad(format!("It is longer than {MAX_NAME} bytes.")));
    }
    let (base, modifier) = split_modifier(name);
    if base
        .chars()
        .any(|letter| !letter.is_ascii_graphic() && letter != ' ')
    {
        return Err(bad("It has a character that is not printable ASCII.".into()));
    }
    let mut event = match lookup::find(machine, base) {
        Ok(event) => event,
        Err(Miss::Absent(unavailable)) => return Ok(Err(unavailable)),
        Err(Miss::Bad(problem)) => return Err(bad(problem)),
    };
    let is_hardware = event.class() == Class::Hardware;
    // A PMU such as `msr` refuses to open if asked to tell user space from the kernel.
    if is_hardware || event.encodings[0].1.kind < abi::PERF_TYPE_MAX {
        let modes = modifier.unwrap_or(if is_hardware && !include_kernel {
            "u"
        } else {
            "uk"
        });
        event.restrict(modes, modifier);
    }
    Ok(Ok(event))
}

/// Fails for a name that no machine can count. One that only this machine lacks passes, so that a configuration can
/// serve a mixed fleet.
pub fn check(machine: &Machine, name: &str) -> Result<(), NameError> {
    resolve(machine, name, false).map(drop)
}

/// What an event's count is called: the value of its `name=` term, or else the text itself.
pub fn label(name: &str) -> &str {
    let terms = name.split('/').nth(1).unwrap_or_default();
    terms
        .split(',')
        .filter_map(terms::label)
        .next_back()
        .unwrap_or(name)
}

/// Takes off `:u`, `:k` or `:uk`, which after a PMU's terms may also be written without the colon.
fn split_modifier(name: &str) -> (&str, Option<&str>) {
    let name = name.trim();
    let (base, modifier) =
        name.split_at(name.rfind([':', '/']).map_or(0, |separator| separator + 1));
    if base.is_empty()
        || !["u", "k", "uk", "ku"]
            .iter()
            .any(|known| modifier.eq_ignore_ascii_case(known))
    {
        return (name, None);
    }
    (base.strip_suffix(':').unwrap_or(base), Some(modifier))
}
