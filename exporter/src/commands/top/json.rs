//! One update as a line of JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::figure::Figure;
use super::history::{History, Row};
use super::slowdowns::Slowdown;
use super::state::State;
use crate::commands::time_split::TimeSplit;

#[derive(Serialize)]
struct Update<'a> {
    time: String,
    seconds: Option<f64>,
    view: &'static str,
    rows: Vec<JsonRow<'a>>,
    slowed: &'a [Slowdown],
    /// Each counter that is not measured, and the reason.
    missing: BTreeMap<String, &'static str>,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    name: &'a str,
    pid: Option<u32>,
    target: &'a str,
    container: Option<&'a str>,
    cpus_used: Option<f64>,
    time_split: Option<TimeSplit>,
    instructions_per_cycle: Option<f64>,
    memory_stall_share: Option<f64>,
    llc_misses_per_thousand_instructions: Option<f64>,
    per_second: BTreeMap<String, Option<f64>>,
    counted_share: f64,
}

pub fn line(history: &History, state: &State) -> serde_json::Result<String> {
    let snapshot = &history.latest;
    let figures = Figure::measured(snapshot);
    let rows = history.rows(state.view, &state.filter, state.sort(history));
    let update = Update {
        time: format!(
            "{:.3}",
            jiff::Timestamp::try_from(snapshot.taken).unwrap_or_default()
        ),
        seconds: history.seconds,
        view: state.view.name(),
        rows: rows
            .into_iter()
            .map(|row| JsonRow::new(row, history, &figures))
            .collect(),
        slowed: &history.slowdowns,
        missing: (snapshot.columns.iter())
            .filter_map(|column| {
                Some((
                    column.measure.to_string(),
                    column.unavailable.as_ref()?.reason.as_str(),
                ))
            })
            .collect(),
    };
    Ok(serde_json::to_string(&update)? + "\n")
}

impl<'a> JsonRow<'a> {
    fn new(row: &'a Row, history: &History, figures: &[Figure]) -> Self {
        let (snapshot, gain) = (&history.latest, row.gains.back());
        let value = |figure| history.value(row, figure);
        let mut per_second =
            BTreeMap::from([("context_switches".to_owned(), value(Figure::Switches))]);
        for column in &snapshot.columns {
            let rate =
                gain.and_then(|gain| Some(gain.count(&column.measure, snapshot)? / gain.seconds));
            per_second.insert(column.measure.to_string(), rate);
        }
        Self {
            name: &row.name,
            pid: row.pid,
            target: &row.target,
            container: row.container.as_deref(),
            cpus_used: value(Figure::Cpu),
            time_split: gain.and_then(|gain| gain.time_split(snapshot)),
            instructions_per_cycle: value(Figure::Ipc),
            memory_stall_share: value(Figure::Stall),
            llc_misses_per_thousand_instructions: value(Figure::Mpki),
            per_second,
            counted_share: history.estimated_from(row, figures).unwrap_or(1.0),
        }
    }
}
