//! The screen for snapshots with cache counts, which a machine without a PMU cannot produce.

use std::time::{Duration, SystemTime};

use cpucache_pmu::{Kind, Level, Measure, Reason, Unavailable};
use cpucache_sampler::{Column, ProcessRow, Snapshot, Totals};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::columns::compact;
use super::{History, State, View, screen};

/// Two processes after this many seconds: `cold` misses the last level more, and `h\x1bot` the first.
fn snapshot(seconds: u64) -> Snapshot {
    let reads = Level::ALL
        .into_iter()
        .flat_map(|level| Kind::ALL.map(|kind| Measure::Reads(level, kind)));
    let columns = reads
        .chain([Measure::Cycles, Measure::Instructions])
        .map(|measure| {
            let missing = Unavailable {
                reason: Reason::NoSuchEvent,
                advice: "No such event.".into(),
            };
            let unavailable = matches!(measure, Measure::Reads(Level::L2, _)).then_some(missing);
            Column {
                measure,
                event: String::new(),
                unavailable,
            }
        });
    let process = |pid, comm: &str, rates: [u64; 8]| ProcessRow {
        target: comm.into(),
        pid,
        comm: comm.into(),
        container: None,
        since: SystemTime::UNIX_EPOCH,
        alive: true,
        totals: Totals {
            cpu_time: Duration::from_millis(500 * seconds),
            context_switches: 7 * seconds,
            counts: rates
                .map(|rate| (rate > 0).then_some(rate * seconds))
                .into(),
        },
    };
    Snapshot {
        elapsed: Duration::from_secs(seconds),
        columns: columns.collect(),
        processes: vec![
            process(1, "h\x1bot", [8_000_000, 2_000_000, 0, 0, 10, 20, 100, 250]),
            process(2, "cold", [1000, 100, 0, 0, 80, 40, 100, 50]),
        ],
        ..Snapshot::empty(SystemTime::UNIX_EPOCH)
    }
}

fn screen_after(keys: &[KeyCode], width: u16, height: u16) -> Vec<String> {
    let mut history = History::new(snapshot(1));
    [3, 5]
        .into_iter()
        .for_each(|seconds| history.add(snapshot(seconds)));
    let mut state = State::new(View::Processes, None, String::new());
    keys.iter()
        .for_each(|&key| state.press(key.into(), &history));
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal
        .draw(|frame| screen::draw(frame, &history, &mut state))
        .unwrap();
    let lines = terminal
        .backend()
        .buffer()
        .content
        .chunks(width.max(1).into());
    let text = lines.map(|cells| cells.iter().map(|cell| cell.symbol()).collect::<String>());
    text.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn rates_and_ratios_are_sorted_by_the_last_level_and_missing_columns_are_explained() {
    let lines = screen_after(&[], 100, 6);
    assert_eq!(
        lines[1],
        "PID NAME CPU% IPC L1MISS L1% ▼LLCMISS LLC% SWITCH TREND"
    );
    assert_eq!(lines[2], "2 cold 50.0 0.50 100 10.0 40 50.0 7 ██");
    assert_eq!(
        lines[3], r"1 h\u{1b}ot 50.0 2.50 2.0M 25.0 20 - 7 ██",
        "misses above accesses have no ratio"
    );
    assert_eq!(lines[4], "No such event. Left out: l2_access, l2_miss.");
}

#[test]
fn keys_sort_and_filter() {
    assert!(screen_after(&[KeyCode::Char('1')], 100, 6)[2].starts_with("1 "));
    assert!(
        screen_after(&[KeyCode::Char('2')], 100, 6)[1].contains("▼LLCMISS"),
        "L2 is not measured"
    );
    assert!(screen_after(&[KeyCode::Left], 100, 6)[1].contains("▼L1MISS"));
    let filtered = screen_after(
        &"/COL".chars().map(KeyCode::Char).collect::<Vec<_>>(),
        100,
        6,
    );
    assert!(
        filtered[2].starts_with("2 cold") && filtered[3].is_empty(),
        "{filtered:?}"
    );
}

#[test]
fn any_size_of_screen_keeps_the_name_and_the_sorted_column() {
    for width in (0..16).chain((16..90).step_by(7)) {
        screen_after(&[KeyCode::End], width, width % 4);
        let lines = screen_after(&[], width, 9);
        assert!(
            width < 14 || lines[1].contains("NAME") && lines[1].contains("▼LLCMISS"),
            "{width}: {lines:?}"
        );
    }
}

#[test]
fn a_rate_takes_at_most_five_characters() {
    let rates = [0.0, 0.4, 999.4, 999.5, 99_949.0, 99_951.0, 999_600.0, 4.2e9];
    assert_eq!(
        rates.map(compact),
        ["0", "0.4", "999", "1.0k", "99.9k", "100k", "1.0M", "4.2G"]
    );
}
