//! The names, order and values of a snapshot's cells, which all built-in sinks share.

use std::fmt;
use std::time::{Duration, SystemTime};

use cpucache_pmu::{Kind, Level, Measure};

use super::ProcessSnapshot;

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
            Self::Time(time) => write!(f, "{:.6}", jiff::Timestamp::try_from(time).unwrap_or_default()),
            Self::Seconds(time) => write!(f, "{}.{:06}", time.as_secs(), time.subsec_micros()),
            Self::Count(count) => write!(f, "{count}"),
            Self::Unmeasured => Ok(()),
        }
    }
}

/// The whole row. The six cache columns are always there, and in the same place.
pub fn cells(snapshot: &ProcessSnapshot) -> impl Iterator<Item = (String, Cell)> {
    [("time".into(), Cell::Time(snapshot.taken)), ("pid".into(), Cell::Count(snapshot.pid.into()))]
        .into_iter()
        .chain(counters(snapshot).map(|(measure, cell)| (name(&measure), cell)))
        .chain([
            ("context_switches".into(), Cell::Count(snapshot.totals.context_switches)),
            ("cpu_seconds".into(), Cell::Seconds(snapshot.totals.cpu_time)),
            ("elapsed_seconds".into(), Cell::Seconds(snapshot.elapsed)),
        ])
}

pub fn counters(snapshot: &ProcessSnapshot) -> impl Iterator<Item = (Measure, Cell)> {
    let reads = Level::ALL.into_iter().flat_map(|level| Kind::ALL.map(|kind| Measure::Reads(level, kind)));
    let others = snapshot.columns.iter().map(|it| it.measure.clone()).filter(|it| !matches!(it, Measure::Reads(..)));
    reads.chain(others).map(|measure| {
        let cell = snapshot.count(&measure).map_or(Cell::Unmeasured, Cell::Count);
        (measure, cell)
    })
}

fn name(measure: &Measure) -> String {
    match measure {
        Measure::Reads(level, Kind::Access) => format!("{}_read_accesses", level.as_str()),
        Measure::Reads(level, Kind::Miss) => format!("{}_read_misses", level.as_str()),
        other => other.to_string(),
    }
}
