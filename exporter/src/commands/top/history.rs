//! Turns successive snapshots into each row's recent rates.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use clap::ValueEnum;
use cpucache_pmu::{Kind, Level, Measure};
use cpucache_sampler::{Container, Snapshot, Totals};
use cpucache_text::printable;

/// How many intervals a sparkline can show.
pub const REMEMBERED: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum View {
    Processes,
    Targets,
    Containers,
}

/// Something per second that rows can be sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Rate {
    Cpu,
    L1,
    L2,
    Llc,
    Faults,
    Switches,
    /// A further event, by its place among the snapshot's columns.
    #[value(skip)]
    Event(usize),
}

impl Rate {
    pub fn misses(level: Level) -> Self {
        match level {
            Level::L1 => Self::L1,
            Level::L2 => Self::L2,
            Level::Llc => Self::Llc,
        }
    }
}

/// What a row gained in one interval.
pub struct Gain {
    pub totals: Totals,
    seconds: f64,
}

/// What tells one row from another. Totals that start again from zero are a new row.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    view: View,
    process: Option<(u32, Arc<str>)>,
    target: Arc<str>,
    container: Option<Arc<Container>>,
    since: SystemTime,
}

/// A process, target or container. Its names are safe to print.
pub struct Row {
    pub pid: Option<u32>,
    pub name: String,
    /// Its target, where that is not its name.
    pub target: String,
    /// A process's container.
    pub container: String,
    pub processes: u64,
    /// Oldest first.
    pub gains: VecDeque<Gain>,
    totals: Totals,
}

impl Row {
    fn new(key: &Key) -> Self {
        let target = printable(&key.target).into_owned();
        let container = key
            .container
            .as_ref()
            .map_or_else(String::new, |container| {
                let parts = [&container.namespace, &container.pod, &container.name];
                parts
                    .into_iter()
                    .filter(|it| !it.is_empty())
                    .map(|it| printable(it))
                    .collect::<Vec<_>>()
                    .join("/")
            });
        let (name, container) = match &key.process {
            Some((_, comm)) => (printable(comm).into_owned(), container),
            None if key.container.is_some() => (container, String::new()),
            None => (target.clone(), container),
        };
        let (pid, target) = (
            key.process.as_ref().map(|it| it.0),
            if target == name {
                String::new()
            } else {
                target
            },
        );
        Self {
            pid,
            name,
            target,
            container,
            processes: 0,
            gains: VecDeque::new(),
            totals: Totals::default(),
        }
    }

    fn matches(&self, lowercase: &str) -> bool {
        let pid = self.pid.map(|pid| pid.to_string()).unwrap_or_default();
        [&self.name, &self.target, &self.container, &pid]
            .iter()
            .any(|text| text.to_lowercase().contains(lowercase))
    }

    /// An ended row is shown for as long as it has something to show.
    fn is_shown(&self) -> bool {
        self.gains
            .back()
            .is_some_and(|gain| self.processes > 0 || !gain.totals.cpu_time.is_zero())
    }
}

pub struct History {
    pub latest: Snapshot,
    /// False until one interval has passed.
    pub has_rates: bool,
    rows: HashMap<Key, Row>,
}

impl History {
    pub fn new(first: Snapshot) -> Self {
        let baseline = |(key, _, totals): (Key, u64, &Totals)| {
            let row = Row {
                totals: totals.clone(),
                ..Row::new(&key)
            };
            (key, row)
        };
        Self {
            rows: entries(&first).map(baseline).collect(),
            latest: first,
            has_rates: false,
        }
    }

    pub fn add(&mut self, snapshot: Snapshot) {
        let seconds = snapshot
            .elapsed
            .saturating_sub(self.latest.elapsed)
            .as_secs_f64()
            .max(1e-9);
        let mut earlier = std::mem::take(&mut self.rows);
        for (key, processes, totals) in entries(&snapshot) {
            let mut row = earlier.remove(&key).unwrap_or_else(|| Row::new(&key));
            if row.gains.len() == REMEMBERED {
                row.gains.pop_front();
            }
            row.gains.push_back(Gain {
                totals: row.totals.advance_to(totals),
                seconds,
            });
            self.rows.insert(key, Row { processes, ..row });
        }
        (self.latest, self.has_rates) = (snapshot, true);
    }

    /// The rows that match a filter, highest first.
    pub fn rows(&self, view: View, filter: &str, sort: Rate) -> Vec<&Row> {
        let filter = filter.to_lowercase();
        let in_view = self
            .rows
            .iter()
            .filter(|(key, _)| key.view == view)
            .map(|(_, row)| row);
        let mut rows: Vec<_> = in_view
            .filter(|row| row.is_shown() && row.matches(&filter))
            .collect();
        let now = |row: &Row, rate| {
            row.gains
                .back()
                .and_then(|gain| self.rate(gain, rate))
                .unwrap_or(-1.0)
        };
        rows.sort_by(|a, b| {
            let by = |rate| now(b, rate).total_cmp(&now(a, rate));
            let names = || (&a.name, a.pid, &a.target).cmp(&(&b.name, b.pid, &b.target));
            by(sort).then_with(|| by(Rate::Cpu)).then_with(names)
        });
        rows
    }

    pub fn rate(&self, gain: &Gain, rate: Rate) -> Option<f64> {
        let amount = match rate {
            Rate::Cpu => gain.totals.cpu_time.as_secs_f64(),
            Rate::Switches => gain.totals.context_switches as f64,
            _ => (*gain.totals.counts.get(self.column_of(rate)?)?)? as f64,
        };
        Some(amount / gain.seconds)
    }

    pub fn count(&self, gain: &Gain, measure: &Measure) -> Option<u64> {
        *gain.totals.counts.get(self.latest.column(measure)?)?
    }

    pub fn measures(&self, measure: &Measure) -> bool {
        self.latest
            .column(measure)
            .is_some_and(|column| self.latest.columns[column].unavailable.is_none())
    }

    /// The rates that are measured now, from left to right.
    pub fn rates(&self) -> Vec<Rate> {
        let columns = &self.latest.columns;
        let events = (0..columns.len())
            .filter(|&at| matches!(columns[at].measure, Measure::Event(_)))
            .map(Rate::Event);
        let is_measured = |&rate: &Rate| match self.column_of(rate) {
            Some(column) => columns[column].unavailable.is_none(),
            None => matches!(rate, Rate::Cpu | Rate::Switches),
        };
        Rate::value_variants()
            .iter()
            .copied()
            .chain(events)
            .filter(is_measured)
            .collect()
    }

    fn column_of(&self, rate: Rate) -> Option<usize> {
        match rate {
            Rate::Cpu | Rate::Switches => None,
            Rate::Event(column) => Some(column),
            Rate::Faults => self.latest.column(&Measure::PageFaults),
            Rate::L1 => self.latest.column(&Measure::Reads(Level::L1, Kind::Miss)),
            Rate::L2 => self.latest.column(&Measure::Reads(Level::L2, Kind::Miss)),
            Rate::Llc => self.latest.column(&Measure::Reads(Level::Llc, Kind::Miss)),
        }
    }
}

/// Every row of a snapshot, with its number of live processes.
fn entries(snapshot: &Snapshot) -> impl Iterator<Item = (Key, u64, &Totals)> {
    let key = |view, target: &Arc<str>, since| Key {
        view,
        process: None,
        target: target.clone(),
        container: None,
        since,
    };
    let targets = snapshot.targets.iter().map(move |it| {
        (
            key(View::Targets, &it.name, it.since),
            it.processes,
            &it.totals,
        )
    });
    let containers = snapshot.containers.iter().map(move |it| {
        let container = Some(it.container.clone());
        (
            Key {
                container,
                ..key(View::Containers, &it.target, it.since)
            },
            it.processes,
            &it.totals,
        )
    });
    let processes = snapshot.processes.iter().map(move |it| {
        let (process, container) = (Some((it.pid, it.comm.clone())), it.container.clone());
        (
            Key {
                process,
                container,
                ..key(View::Processes, &it.target, it.since)
            },
            it.alive.into(),
            &it.totals,
        )
    });
    targets.chain(containers).chain(processes)
}
