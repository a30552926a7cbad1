//! The names, order and values of a snapshot's cells, which all built-in sinks share.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, SystemTime};

use cpucache_pmu::{Kind, Level, Measure};
use serde::{Serialize, Serializer};

use super::ProcessSnapshot;

/// These columns are always there, and in the same place.
static READS: [(&str, Measure); 6] = [
    ("l1_read_accesses", Measure::Reads(Level::L1, Kind::Access)),
    ("l1_read_misses", Measure::Reads(Level::L1, Kind::Miss)),
    ("l2_read_accesses", Measure::Reads(Level::L2, Kind::Access)),
    ("l2_read_misses", Measure::Reads(Level::L2, Kind::Miss)),
    (
        "llc_read_accesses",
        Measure::Reads(Level::Llc, Kind::Access),
    ),
    ("llc_read_misses", Measure::Reads(Level::Llc, Kind::Miss)),
];

/// These come last, so that the columns before them keep their places.
static LAST: [(&str, Measure); 4] = [
    ("llc_fill_bytes", Measure::LlcFill),
    ("memory_stall_cycles", Measure::MemoryStall),
    ("runqueue_wait_seconds", Measure::RunqueueWait),
    ("migrations", Measure::Migrations),
];

#[derive(Clone, Copy)]
pub enum Cell {
    Time(SystemTime),
    Seconds(Duration),
    Count(u64),
    Unmeasured,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(time) => write!(
                f,
                "{:.6}",
                jiff::Timestamp::try_from(time).unwrap_or_default()
            ),
            Self::Seconds(time) => write!(f, "{}.{:06}", time.as_secs(), time.subsec_micros()),
            Self::Count(count) => write!(f, "{count}"),
            Self::Unmeasured => Ok(()),
        }
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Time(_) => serializer.collect_str(self),
            Self::Seconds(time) => serializer.serialize_f64(time.as_micros() as f64 / 1e6),
            Self::Count(count) => serializer.serialize_u64(count),
            Self::Unmeasured => serializer.serialize_none(),
        }
    }
}

/// The whole row.
pub fn cells(snapshot: &ProcessSnapshot) -> impl Iterator<Item = (Cow<'_, str>, Cell)> {
    [
        ("time".into(), Cell::Time(snapshot.taken)),
        ("pid".into(), Cell::Count(snapshot.pid.into())),
    ]
    .into_iter()
    .chain(counters(snapshot).map(|(measure, cell)| (name(measure), cell)))
    .chain([
        (
            "context_switches".into(),
            Cell::Count(snapshot.totals.context_switches),
        ),
        (
            "cpu_seconds".into(),
            Cell::Seconds(snapshot.totals.cpu_time),
        ),
        ("elapsed_seconds".into(), Cell::Seconds(snapshot.elapsed)),
    ])
    .chain(last_counters(snapshot).map(|(name, cell)| (name.into(), cell)))
}

pub fn counters(snapshot: &ProcessSnapshot) -> impl Iterator<Item = (&Measure, Cell)> {
    let others = snapshot
        .columns
        .iter()
        .map(|it| &it.measure)
        .filter(|it| READS.iter().chain(&LAST).all(|(_, placed)| placed != *it));
    let all = READS.iter().map(|(_, measure)| measure).chain(others);
    all.map(|measure| (measure, cell(snapshot, measure)))
}

pub fn last_counters(snapshot: &ProcessSnapshot) -> impl Iterator<Item = (&'static str, Cell)> {
    LAST.iter()
        .map(|(name, measure)| (*name, cell(snapshot, measure)))
}

fn cell(snapshot: &ProcessSnapshot, measure: &Measure) -> Cell {
    match snapshot.count(measure) {
        None => Cell::Unmeasured,
        Some(count) if *measure == Measure::RunqueueWait => {
            Cell::Seconds(Duration::from_nanos(count))
        }
        Some(count) => Cell::Count(count),
    }
}

fn name(measure: &Measure) -> Cow<'_, str> {
    match measure {
        Measure::Event(name) => name.into(),
        _ => READS
            .iter()
            .find(|(_, it)| it == measure)
            .map_or_else(|| measure.to_string().into(), |it| it.0.into()),
    }
}
