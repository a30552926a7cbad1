//! The benchmarks, one file for each group of rows.

mod commands;
mod fault;
mod fork;
mod idle;
mod otlp;
mod pprof;
mod redis;
mod scrape;
mod start;
mod stat;
mod switch;
mod watch;

use crate::rig::Rig;
use crate::rig::crowd::Crowd;
use crate::table::Row;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Group {
    Switch,
    Reads,
    Fault,
    Fork,
    Redis,
    Scrape,
    Idle,
    Otlp,
    Pprof,
    Start,
    Watch,
    Stat,
    Commands,
}

impl Group {
    pub fn measure(self, rig: &Rig) -> anyhow::Result<Vec<Row>> {
        match self {
            Self::Switch => switch::time(rig),
            Self::Reads => switch::count_reads(rig),
            Self::Fault => fault::measure(rig),
            Self::Fork => fork::measure(rig),
            Self::Redis => redis::measure(rig),
            Self::Scrape => at_each_size(rig, scrape::measure),
            Self::Idle => idle::measure(rig),
            Self::Otlp => at_each_size(rig, otlp::measure),
            Self::Pprof => at_each_size(rig, pprof::measure),
            Self::Start => start::measure(rig),
            Self::Watch => watch::measure(rig),
            Self::Stat => stat::measure(rig),
            Self::Commands => commands::measure(rig),
        }
    }
}

fn at_each_size(
    rig: &Rig,
    measure: fn(&Rig, &Crowd) -> anyhow::Result<Vec<Row>>,
) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for size in [100, 1000, 10_000]
        .into_iter()
        .filter(|size| *size <= rig.most_processes())
    {
        rows.extend(measure(rig, &Crowd::gather(rig, size)?)?);
    }
    Ok(rows)
}
