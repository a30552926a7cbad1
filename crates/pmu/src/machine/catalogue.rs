//! The built-in choice of events for each CPU, from the tables in `data/`.

use super::CpuId;

const CPUS: &str = include_str!("../../data/cpus.tsv");
const EVENTS: &str = include_str!("../../data/events.tsv");

/// One type of core, as the catalogue knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Core {
    /// Such as `intel`.
    pub vendor: &'static str,
    /// Such as `sapphirerapids`, or `unknown`.
    pub family: &'static str,
    /// The name of its PMU, in which a final `*` stands for any ending.
    pub pmu: &'static str,
    line: &'static str,
    models: &'static str,
    name: &'static str,
    counters: &'static str,
}

/// The event that a core uses for a cache measure or a portable name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Such as `l1_miss` or `MemReads`. Empty for an event that is known by the vendor's name alone. Where a core has
    /// two choices of one name, their counts are added.
    pub name: &'static str,
    /// The vendor's name for the event. `a.b+c` is one counter for `a.b` and `a.c` together.
    pub event: &'static str,
    /// The raw code. `None` if `event` is one of the kernel's generic events.
    pub code: Option<u64>,
}

impl Core {
    /// Every row of the table. The last one matches any CPU.
    fn all() -> impl Iterator<Item = Self> {
        let core = |[vendor, family, line, models, pmu, name, counters]: [_; 7]| Self {
            vendor,
            family,
            pmu,
            line,
            models,
            name,
            counters,
        };
        rows(CPUS).map(core)
    }

    /// The core behind one of a CPU's PMUs.
    pub fn of(id: Option<&CpuId>, pmu: &str) -> Self {
        Self::matching(id)
            .find(|core| matches(core.pmu, pmu))
            .expect("the last row matches any CPU")
    }

    /// The types of core in a CPU: at least one.
    pub fn all_of(id: Option<&CpuId>) -> Vec<Self> {
        let mut cores: Vec<_> = Self::matching(id).collect();
        let first = cores[0];
        cores.retain(|core| (core.vendor, core.family) == (first.vendor, first.family));
        cores
    }

    /// Its events.
    pub fn choices(&self) -> impl Iterator<Item = Choice> {
        choices(|cores| cores.split(',').any(|core| core == self.name))
    }

    /// How many general counters a thread has.
    pub fn counters(&self, smt: bool) -> usize {
        self.counter_column(usize::from(!smt))
    }

    /// How many of the general counters can count retired loads.
    pub(crate) fn load_counters(&self) -> usize {
        self.counter_column(2)
    }

    /// Whether its PMU follows Arm's architecture.
    pub(crate) fn is_pmuv3(&self) -> bool {
        self.pmu == "armv*"
    }

    fn counter_column(&self, column: usize) -> usize {
        self.counters
            .split(',')
            .nth(column)
            .and_then(|count| count.parse().ok())
            .expect("three numbers of counters")
    }

    fn matching(id: Option<&CpuId>) -> impl Iterator<Item = Self> {
        let (line, model, stepping) = id.map(CpuId::parts).unwrap_or_default();
        Self::all().filter(move |core| {
            let (models, steppings) = core.models.split_once('/').unwrap_or((core.models, "*"));
            matches(core.line, &line) && lists(models, model) && lists(steppings, stepping)
        })
    }
}

impl Choice {
    /// The choices of every core.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        choices(|_| true)
    }

    /// The event's name, with a sum of umasks shortened to their value.
    pub fn label(&self) -> String {
        match (self.event.split_once('.'), self.code) {
            (Some((event, umasks)), Some(code)) if umasks.contains('+') => {
                format!("{event}.{:#04x}", code >> 8 & 0xff)
            }
            _ => self.event.to_owned(),
        }
    }
}

fn choices(for_cores: impl Fn(&str) -> bool) -> impl Iterator<Item = Choice> {
    rows::<4>(EVENTS)
        .filter(move |[.., cores]| for_cores(cores))
        .flat_map(|[names, code, event, _]| {
            names.split(',').map(move |name| Choice {
                name: name.trim_start_matches('-'),
                event,
                code: code
                    .strip_prefix("0x")
                    .map(|digits| u64::from_str_radix(digits, 16).expect("a code in hex")),
            })
        })
}

fn rows<const COLUMNS: usize>(
    table: &'static str,
) -> impl Iterator<Item = [&'static str; COLUMNS]> {
    table
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| {
            let mut cells = line.split('\t');
            std::array::from_fn(|_| cells.next().expect("a cell for each column"))
        })
}

fn matches(pattern: &str, text: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => text
            .get(..start.len())
            .is_some_and(|text| text.eq_ignore_ascii_case(start)),
        None => text.eq_ignore_ascii_case(pattern),
    }
}

fn lists(ranges: &str, number: u32) -> bool {
    let hex = |digits: &str| u32::from_str_radix(digits, 16).expect("a number in hex");
    let holds = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (hex(first)..=hex(last)).contains(&number)
    };
    ranges == "*" || ranges.split(',').any(holds)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn cores(id: &str) -> Vec<Core> {
        Core::all_of(Some(&id.parse().unwrap()))
    }

    #[test]
    fn the_tables_agree_with_each_other() {
        let names: HashSet<_> = Core::all().map(|core| core.name).collect();
        for core in rows::<4>(EVENTS).flat_map(|[.., cores]| cores.split(',')) {
            assert!(names.contains(core), "no CPU has the core {core}");
        }
        for core in Core::all() {
            let mut seen = HashSet::new();
            assert!(
                core.choices()
                    .all(|choice| ["", "llc_fill"].contains(&choice.name)
                        || seen.insert(choice.name)),
                "{core:?} has two events for one name"
            );
            assert!(
                seen.contains("l1_access") && seen.contains("l1_miss"),
                "{core:?}"
            );
            assert!(
                core.counters(true) <= core.counters(false)
                    && core.load_counters() <= core.counters(false)
            );
        }
    }

    #[test]
    fn no_model_is_in_two_families() {
        for line in [
            "GenuineIntel-6",
            "AuthenticAMD-23",
            "AuthenticAMD-25",
            "AuthenticAMD-26",
        ] {
            for model in 0..=0xff {
                let id = format!("{line}-{model:X}-7").parse().unwrap();
                let families = Core::matching(Some(&id))
                    .map(|core| core.family)
                    .filter(|family| *family != "unknown");
                assert!(families.collect::<HashSet<_>>().len() <= 1, "{id}");
            }
        }
    }

    #[test]
    fn neighbouring_models_are_told_apart() {
        for (id, family) in [
            ("GenuineIntel-6-55-4", "skylakex"),
            ("GenuineIntel-6-55-5", "cascadelakex"),
            ("genuineintel-6-8f", "sapphirerapids"),
            ("AuthenticAMD-23-18-1", "zen1"),
            ("AuthenticAMD-23-31-0", "zen2"),
            ("AuthenticAMD-25-1-1", "zen3"),
            ("AuthenticAMD-25-11-1", "zen4"),
            ("AuthenticAMD-26-44-0", "zen5"),
            ("AuthenticAMD-26-50-0", "zen6"),
            ("GenuineIntel-6-DD-0", "clearwaterforest"),
            ("GenuineIntel-6-CC-2", "pantherlake"),
            ("0x6d0fd490", "cobalt-100"),
            ("0x413fd0c1", "neoverse-n1"),
            ("0x480fd010", "tsv110"),
            ("0x510fd0c0", "generic-pmuv3"),
        ] {
            assert_eq!(cores(id)[0].family, family, "{id}");
        }
    }

    #[test]
    fn an_unknown_model_gets_no_raw_code() {
        for (id, levels) in [
            ("GenuineIntel-6-FE", 2),
            ("GenuineIntel-19-8F", 2),
            ("AuthenticAMD-27-1", 1),
            ("HygonGenuine-24-1", 1),
        ] {
            let [core] = cores(id)[..] else {
                panic!("{id}")
            };
            assert_eq!(
                core.choices().map(|choice| choice.code).collect::<Vec<_>>(),
                vec![None; 2 * levels],
                "{id}"
            );
        }
        let apple = Core::of(Some(&CpuId::Arm(0x611f_0221)), "apple_icestorm_pmu");
        assert!(apple.choices().all(|choice| choice.code.is_none()));
    }
}
