//! Lays out the table, on a terminal or as plain text.

use std::collections::BTreeMap;

use clap::ValueEnum;
use cpucache_text::Table as PlainTable;
use cpucache_text::printable;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, Wrap};

use super::columns::{Column, GAP};
use super::history::{History, View};
use super::state::State;

const KEYS: &str = "q quit  Tab view  ←→ sort  / filter  1 2 3 level  Space pause  ↑↓ scroll";

/// Only bold, dim and reversed text is used, so NO_COLOR has nothing to turn off.
pub fn draw(frame: &mut Frame<'_>, history: &History, state: &mut State) {
    let (width, height) = (usize::from(frame.area().width).max(1), frame.area().height);
    let notes = notes(history);
    // Wrapping at words leaves lines short of the full width.
    let notes_height: usize = notes
        .iter()
        .map(|note| (note.len() + note.len() / 6).div_ceil(width))
        .sum();
    let notes_height = Constraint::Length(notes_height.min(usize::from(height / 3)) as u16);
    let [title_area, table_area, notes_area, keys_area] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Fill(1),
        notes_height,
        Constraint::Length(1),
    ])
    .areas(frame.area());

    let sort = state.sort(history);
    let rows = history.rows(state.view, &state.filter, sort);
    state.page = usize::from(table_area.height.saturating_sub(1));
    state.scroll = state.scroll.min(rows.len().saturating_sub(state.page));
    let visible = &rows[state.scroll..rows.len().min(state.scroll + state.page)];
    let columns = Column::fit(
        Column::all(history, state.view, visible),
        history,
        visible,
        sort,
        width,
    );

    let align = |column: Column, text: String| {
        if column.is_text() {
            Line::from(text)
        } else {
            Line::from(text).right_aligned()
        }
    };
    let header = columns.iter().map(|&(column, _)| {
        let mark = if column == Column::Rate(sort) {
            "▼"
        } else {
            ""
        };
        align(column, format!("{mark}{}", column.title(history)))
    });
    let body = visible.iter().map(|row| {
        Row::new(columns.iter().map(|&(column, width)| {
            align(column, shorten(column.cell(history, row, width), width))
        }))
    });
    let widths = columns
        .iter()
        .map(|&(_, width)| Constraint::Length(width as u16));
    let table = Table::new(body, widths)
        .header(Row::new(header).reversed())
        .column_spacing(GAP as u16);

    frame.render_widget(title(history, state, rows.len(), width), title_area);
    frame.render_widget(table, table_area);
    let notes: Vec<_> = notes.into_iter().map(Line::from).collect();
    frame.render_widget(Paragraph::new(notes).wrap(Wrap { trim: true }), notes_area);
    frame.render_widget(keys(state), keys_area);
}

/// One update for a file or a pipe. The log says what is not measured.
pub fn plain(history: &History, state: &State) -> String {
    let rows = history.rows(state.view, &state.filter, state.sort(history));
    let mut columns = Column::all(history, state.view, &rows);
    columns.sort_by_key(|column| !column.is_text());
    let text_columns = columns.iter().filter(|column| column.is_text()).count();
    let mut table = PlainTable::new(
        text_columns,
        columns.iter().map(|column| column.title(history)),
    );
    for row in &rows {
        table.push(
            columns
                .iter()
                .map(|column| Some(column.cell(history, row, 0))),
        );
    }
    let time = jiff::Timestamp::try_from(history.latest.taken).unwrap_or_default();
    format!(
        "{time:.3}  {}: {}, counts per second\n{table}",
        name(state.view),
        rows.len()
    )
}

fn title(history: &History, state: &State, rows: usize, width: usize) -> Line<'static> {
    let status = match (state.paused, history.has_rates) {
        (true, _) => "paused".to_owned(),
        (false, true) => format!("{rows} shown, counts per second"),
        (false, false) => "measuring…".to_owned(),
    };
    let tabs = View::value_variants()
        .iter()
        .filter(|&&view| width >= 60 || view == state.view)
        .map(|&view| {
            if view == state.view {
                format!("[{}]", name(view)).bold()
            } else {
                format!(" {} ", name(view)).dim()
            }
        });
    tabs.chain([Span::from(format!(" {status}"))]).collect()
}

fn keys(state: &State) -> Line<'static> {
    let filter = printable(&state.filter);
    match (state.typing, filter.is_empty()) {
        (true, _) => Line::from(vec![
            format!("filter: {filter}█").bold(),
            "  Enter keeps, Esc clears".dim(),
        ]),
        (false, false) => Line::from(vec![
            format!("filter: {filter}").bold(),
            format!("  Esc clear  {KEYS}").dim(),
        ]),
        (false, true) => Line::from(KEYS.dim()),
    }
}

/// Why columns are missing.
fn notes(history: &History) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for column in &history.latest.columns {
        if let Some(cause) = &column.unavailable {
            by_cause
                .entry(cause.advice.replace('\n', " "))
                .or_default()
                .push(column.measure.to_string());
        }
    }
    // The cause comes first, since a narrow screen cuts off the end.
    let note = |(advice, names): (String, Vec<String>)| {
        format!("{advice} Left out: {}.", names.join(", "))
    };
    by_cause
        .into_iter()
        .map(|cause| printable(&note(cause)).into_owned())
        .collect()
}

fn name(view: View) -> &'static str {
    match view {
        View::Processes => "processes",
        View::Targets => "targets",
        View::Containers => "containers",
    }
}

fn shorten(text: String, width: usize) -> String {
    if text.chars().count() <= width {
        text
    } else {
        text.chars()
            .take(width.saturating_sub(1))
            .chain(['…'])
            .collect()
    }
}
