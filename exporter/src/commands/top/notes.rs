//! The sentences below the table. All are safe to print.

use std::collections::BTreeMap;

use cpucache_text::printable;

use super::columns::Column;
use super::figure::Figure;
use super::history::{History, Row};

/// The targets view has them all.
const MOST_SLOWDOWNS: usize = 3;

/// Who is slowed, and how to read these rows. The most urgent comes first, since a small screen cuts off the end.
pub fn about_rows(history: &History, rows: &[&Row], columns: &[Column]) -> Vec<String> {
    let slowdowns = history.slowdowns.iter().take(MOST_SLOWDOWNS);
    let mut notes: Vec<_> = slowdowns
        .map(|it| printable(&it.to_string()).into_owned())
        .collect();
    let figures: Vec<_> = columns
        .iter()
        .filter_map(|column| column.figure())
        .collect();
    if rows
        .iter()
        .any(|row| history.estimated_from(row, &figures).is_some())
    {
        notes.push(
            "~ is an estimate, scaled up from the share of the time that was counted.".into(),
        );
    }
    if !history.includes_kernel && figures.contains(&Figure::Ipc) {
        notes.push(
            "IPC, stalls and cache counts are for user space. CPU% includes the kernel.".into(),
        );
    }
    notes
}

/// Why columns are missing.
pub fn about_missing(history: &History) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for column in &history.latest.columns {
        if let Some(cause) = &column.unavailable {
            by_cause
                .entry(cause.advice.replace('\n', " "))
                .or_default()
                .push(column.measure.to_string());
        }
    }
    let note = |(advice, names): (String, Vec<String>)| {
        format!("{advice} Left out: {}.", names.join(", "))
    };
    by_cause
        .into_iter()
        .map(|cause| printable(&note(cause)).into_owned())
        .collect()
}
