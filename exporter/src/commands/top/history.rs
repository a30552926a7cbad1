//! Turns successive snapshots into each row's recent gains.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use clap::ValueEnum;
use cpucache_sampler::{Container, Snapshot, TargetRow, Totals};

use super::figure::{Figure, Gain};
use super::slowdowns::{Slowdown, Slowdowns};

/// How many intervals a sparkline can show.
pub const REMEMBERED: usize = 30;
/// A row that was awake for less of the interval than this comes last in a sort by a ratio.
const LEAST_SHARE_AWAKE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum View {
    Processes,
    Threads,
    Targets,
    Containers,
}

impl View {
    pub fn name(self) -> &'static str {
        match self {
            Self::Processes => "processes",
            Self::Threads => "threads",
            Self::Targets => "targets",
            Self::Containers => "containers",
        }
    }
}

/// What tells one row from another. Totals that start again from zero are a new row.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    view: View,
    pid: Option<u32>,
    /// The name of a process or thread.
    comm: Option<Arc<str>>,
    target: Arc<str>,
    container: Option<Arc<Container>>,
    since: SystemTime,
}

/// A process, thread, target or container. Its names may hold any character.
pub struct Row {
    pub pid: Option<u32>,
    pub name: String,
    pub target: Arc<str>,
    pub container: Option<String>,
    /// Those that are alive. A thread's row has none.
    pub processes: u64,
    /// Oldest first.
    pub gains: VecDeque<Gain>,
    totals: Totals,
}

impl Row {
    fn new(key: &Key) -> Self {
        let container = key.container.as_deref().map(container_name);
        let comm = key.comm.as_deref().map(str::to_owned);
        Self {
            pid: key.pid,
            name: comm
                .or(container.clone())
                .unwrap_or_else(|| key.target.to_string()),
            target: key.target.clone(),
            container,
            processes: 0,
            gains: VecDeque::new(),
            totals: Totals::default(),
        }
    }

    fn matches(&self, lowercase: &str) -> bool {
        let pid = self.pid.map(|pid| pid.to_string()).unwrap_or_default();
        [
            &self.name,
            &*self.target,
            self.container.as_deref().unwrap_or_default(),
            &pid,
        ]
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

fn container_name(container: &Container) -> String {
    let has_only_an_id = container.pod.is_empty() && !container.runtime_name.is_empty();
    let name = if has_only_an_id {
        &container.runtime_name
    } else {
        &container.name
    };
    let parts = [&container.namespace, &container.pod, name].map(String::as_str);
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("/")
}

pub struct History {
    pub latest: Snapshot,
    /// The length of the last interval. `None` until one has passed.
    pub seconds: Option<f64>,
    /// The worst first.
    pub slowdowns: Vec<Slowdown>,
    /// Whether the hardware counters count in the kernel too.
    pub includes_kernel: bool,
    recent_cycles: Slowdowns,
    rows: HashMap<Key, Row>,
}

impl History {
    pub fn new(first: Snapshot, includes_kernel: bool) -> Self {
        let baseline = |(key, _, totals): (Key, u64, &Totals)| {
            let row = Row {
                totals: totals.clone(),
                ..Row::new(&key)
            };
            (key, row)
        };
        let mut recent_cycles = Slowdowns::default();
        recent_cycles.add(&first);
        Self {
            rows: entries(&first).into_iter().map(baseline).collect(),
            latest: first,
            seconds: None,
            slowdowns: Vec::new(),
            includes_kernel,
            recent_cycles,
        }
    }

    pub fn add(&mut self, snapshot: Snapshot) {
        let seconds = snapshot
            .elapsed
            .saturating_sub(self.latest.elapsed)
            .as_secs_f64()
            .max(1e-9);
        let counted = counted_shares(&self.latest, &snapshot);
        let mut earlier = std::mem::take(&mut self.rows);
        for (key, processes, totals) in entries(&snapshot) {
            let mut row = earlier.remove(&key).unwrap_or_else(|| Row::new(&key));
            if row.gains.len() == REMEMBERED {
                row.gains.pop_front();
            }
            row.gains.push_back(Gain {
                totals: row.totals.advance_to(totals),
                seconds,
                counted: counted.get(&key.target).cloned().unwrap_or_default(),
            });
            self.rows.insert(key, Row { processes, ..row });
        }
        self.recent_cycles.add(&snapshot);
        self.slowdowns = self.recent_cycles.worst_first();
        self.latest = snapshot;
        self.seconds = Some(seconds);
    }

    /// The rows that match a filter, worst first.
    pub fn rows(&self, view: View, filter: &str, sort: Figure) -> Vec<&Row> {
        let filter = filter.to_lowercase();
        let in_view = self
            .rows
            .iter()
            .filter(|(key, _)| key.view == view)
            .map(|(_, row)| row);
        let mut ranked: Vec<_> = in_view
            .filter(|row| row.is_shown() && row.matches(&filter))
            .map(|row| (self.rank(row, sort), row))
            .collect();
        ranked.sort_by(|(rank_a, a), (rank_b, b)| {
            let names = || (&a.name, a.pid, &a.target).cmp(&(&b.name, b.pid, &b.target));
            rank_b
                .partial_cmp(rank_a)
                .unwrap_or(std::cmp::Ordering::Equal)
                .then_with(names)
        });
        ranked.into_iter().map(|(_, row)| row).collect()
    }

    /// Higher is worse.
    fn rank(&self, row: &Row, sort: Figure) -> (bool, Option<f64>, f64) {
        let cpu = self.value(row, Figure::Cpu).unwrap_or(0.0);
        let awake = cpu / (1.0 - self.value(row, Figure::Wait).unwrap_or(0.0));
        let is_telling = !sort.is_ratio() || awake >= LEAST_SHARE_AWAKE;
        let sign = if sort.is_worse_when_lower() {
            -1.0
        } else {
            1.0
        };
        (
            is_telling,
            self.value(row, sort).map(|value| sign * value),
            cpu,
        )
    }

    /// In the last interval.
    pub fn value(&self, row: &Row, figure: Figure) -> Option<f64> {
        figure.value(row.gains.back()?, &self.latest)
    }

    /// The least share of the time that a counter behind these figures ran, if one of them is an estimate.
    pub fn estimated_from(&self, row: &Row, figures: &[Figure]) -> Option<f64> {
        let gain = row.gains.back()?;
        figures
            .iter()
            .filter_map(|figure| figure.estimated_from(gain, &self.latest))
            .reduce(f64::min)
    }

    pub fn slowdown(&self, target: &str) -> Option<&Slowdown> {
        self.slowdowns
            .iter()
            .find(|slowdown| slowdown.target == target)
    }
}

/// For each target and column, the share of the CPU time between two snapshots during which the counter ran.
fn counted_shares(earlier: &Snapshot, later: &Snapshot) -> HashMap<Arc<str>, Arc<[f64]>> {
    let before: HashMap<_, _> = earlier
        .targets
        .iter()
        .map(|row| ((&row.name, row.since), row))
        .collect();
    let shares = |row: &TargetRow| {
        let before = before.get(&(&row.name, row.since));
        let cpu = row
            .totals
            .cpu_time
            .saturating_sub(before.map(|it| it.totals.cpu_time).unwrap_or_default());
        let share = |column: usize| {
            let counted_before = before
                .and_then(|it| *it.counted.get(column)?)
                .unwrap_or_default();
            let counted = row.counted[column]?.saturating_sub(counted_before);
            (!cpu.is_zero()).then(|| counted.div_duration_f64(cpu))
        };
        (0..row.counted.len())
            .map(|column| share(column).unwrap_or(1.0))
            .collect()
    };
    later
        .targets
        .iter()
        .map(|row| (row.name.clone(), shares(row)))
        .collect()
}

/// Every row of a snapshot, with its number of live processes.
fn entries(snapshot: &Snapshot) -> Vec<(Key, u64, &Totals)> {
    let key = |view, target: &Arc<str>, since| Key {
        view,
        pid: None,
        comm: None,
        target: target.clone(),
        container: None,
        since,
    };
    let mut entries = Vec::new();
    for row in &snapshot.targets {
        entries.push((
            key(View::Targets, &row.name, row.since),
            row.processes,
            &row.totals,
        ));
    }
    for row in &snapshot.containers {
        let key = Key {
            container: Some(row.container.clone()),
            ..key(View::Containers, &row.target, row.since)
        };
        entries.push((key, row.processes, &row.totals));
    }
    for row in &snapshot.processes {
        let key = Key {
            pid: Some(row.pid),
            comm: Some(row.comm.clone()),
            container: row.container.clone(),
            ..key(View::Processes, &row.target, row.since)
        };
        entries.push((key, row.alive.into(), &row.totals));
    }
    for row in &snapshot.threads {
        let key = Key {
            comm: Some(row.thread.clone()),
            ..key(View::Threads, &row.target, row.since)
        };
        entries.push((key, 0, &row.totals));
    }
    entries
}
