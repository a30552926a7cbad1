//! Lays out the table, on a terminal or as plain text.

use clap::ValueEnum;
use cpucache_text::Table as PlainTable;
use cpucache_text::printable;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, Wrap};

use super::columns::{Column, GAP};
use super::history::{History, View};
use super::notes;
use super::state::State;

const KEYS: &str = "q quit  Tab view  ←→ sort  / filter  Space pause  ↑↓ scroll";

/// Only bold, dim and reversed text is used, so NO_COLOR has nothing to turn off.
pub fn draw(frame: &mut Frame<'_>, history: &History, state: &mut State) {
    let (width, height) = (usize::from(frame.area().width).max(1), frame.area().height);
    let sort = state.sort(history);
    let rows = history.rows(state.view, &state.filter, sort);
    // The notes decide how many rows fit, so they go by all that might.
    let nearby: Vec<_> = rows
        .iter()
        .skip(state.scroll.min(rows.len().saturating_sub(height.into())))
        .take(height.into())
        .copied()
        .collect();
    let columns = Column::fit(history, state.view, &nearby, sort, width);
    let shown: Vec<_> = columns.iter().map(|&(column, _)| column).collect();
    let notes = [
        notes::about_rows(history, &nearby, &shown),
        notes::about_missing(history),
    ]
    .concat();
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

    state.page = usize::from(table_area.height.saturating_sub(1));
    state.scroll = state.scroll.min(rows.len().saturating_sub(state.page));
    let visible = &rows[state.scroll..rows.len().min(state.scroll + state.page)];

    let align = |column: Column, text: String| {
        if column.is_text() {
            Line::from(text)
        } else {
            Line::from(text).right_aligned()
        }
    };
    let header = columns.iter().map(|&(column, _)| {
        let mark = match column.figure() {
            Some(figure) if figure == sort && sort.is_worse_when_lower() => "▲",
            Some(figure) if figure == sort => "▼",
            _ => "",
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
    let notes: String = notes::about_rows(history, &rows, &columns)
        .into_iter()
        .map(|note| note + "\n")
        .collect();
    format!(
        "{time:.3}  {}: {}, counts per second\n{table}{notes}",
        state.view.name(),
        rows.len()
    )
}

/// A drawn screen as text to leave on the terminal, without its blank lines and the line of keys.
pub fn to_text(screen: &Buffer) -> String {
    let mut text = String::new();
    for y in 0..screen.area.height.saturating_sub(1) {
        let (mut line, mut x) = (String::new(), 0);
        while x < screen.area.width {
            let symbol = screen[(x, y)].symbol();
            line += symbol;
            // A wide character covers the next cell.
            x += Span::raw(symbol).width().max(1) as u16;
        }
        if !line.trim().is_empty() {
            text += line.trim_end();
            text.push('\n');
        }
    }
    text
}

fn title(history: &History, state: &State, rows: usize, width: usize) -> Line<'static> {
    let status = match (state.paused, history.seconds.is_some()) {
        (true, _) => "paused".to_owned(),
        (false, true) => format!("{rows} shown, counts per second"),
        (false, false) => "measuring…".to_owned(),
    };
    let tabs = View::value_variants()
        .iter()
        .filter(|&&view| width >= 72 || view == state.view)
        .map(|&view| {
            if view == state.view {
                format!("[{}]", view.name()).bold()
            } else {
                format!(" {} ", view.name()).dim()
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
