//! The screen for snapshots with cache counts, which a machine without a PMU cannot produce.

use std::time::{Duration, SystemTime};

use cpucache_pmu::{Kind, Level, Measure, Reason, Unavailable};
use cpucache_sampler::{Column, InterferenceRow, ProcessRow, Snapshot, TargetRow, Totals};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::columns::compact;
use super::{History, State, View, json, screen};

/// Two processes after this many seconds. `cold` misses the last level more. `h\x1bot` only streams, which fills that
/// level, and its counters take turns. With `loss`, it has cost `cold` 20 cycles a second from the start.
fn snapshot(seconds: u64, loss: bool) -> Snapshot {
    let reads = Level::ALL
        .into_iter()
        .flat_map(|level| Kind::ALL.map(|kind| Measure::Reads(level, kind)));
    let others = [
        Measure::Cycles,
        Measure::Instructions,
        Measure::LlcFill,
        Measure::MemoryStall,
        Measure::RunqueueWait,
    ];
    let columns = reads.chain(others).map(|measure| {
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
    let since = SystemTime::UNIX_EPOCH;
    let mut snapshot = Snapshot {
        elapsed: Duration::from_secs(seconds),
        columns: columns.collect(),
        ..Snapshot::empty(since)
    };
    for (pid, name, cpu_ms, counted_ms, rates) in [
        (
            1,
            "h\x1bot",
            500,
            250,
            [
                8_000_000, 2_000_000, 0, 0, 10, 20, 100, 250, 64_000_000, 10, 1,
            ],
        ),
        (
            2,
            "cold",
            500,
            500,
            [1000, 100, 0, 0, 80, 40, 100, 50, 2560, 60, 500_000_000],
        ),
        (3, "idle", 1, 1, [9, 9, 0, 0, 9, 9, 100, 1, 576, 99, 1]),
    ] {
        let time = |milliseconds: u64| Duration::from_millis(milliseconds * seconds);
        let counts = rates
            .map(|rate: u64| (rate > 0).then_some(rate * seconds))
            .into();
        let totals = Totals {
            cpu_time: time(cpu_ms),
            context_switches: 7 * seconds,
            counts,
        };
        let mut counted = vec![Some(time(cpu_ms)); rates.len()];
        counted[..2].fill(Some(time(counted_ms)));
        snapshot.targets.push(TargetRow {
            name: name.into(),
            since,
            processes: 1,
            totals: totals.clone(),
            counted,
        });
        let (target, comm) = (name.into(), name.into());
        snapshot.processes.push(ProcessRow {
            target,
            pid,
            comm,
            container: None,
            since,
            alive: true,
            totals,
        });
    }
    let (target, culprit) = ("cold".into(), "h\x1bot".into());
    snapshot
        .interference
        .extend(loss.then_some(InterferenceRow {
            target,
            culprit,
            since,
            cycles: 20 * seconds,
        }));
    snapshot
}

fn history() -> History {
    let mut history = History::new(snapshot(1, true), false);
    for seconds in [3, 5] {
        history.add(snapshot(seconds, true));
    }
    history
}

fn screen_after(keys: &str, width: u16, height: u16) -> Vec<String> {
    let history = history();
    let mut state = State::new(View::Processes, None, String::new());
    keys.chars()
        .for_each(|key| state.press(KeyCode::Char(key).into(), &history));
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal
        .draw(|frame| screen::draw(frame, &history, &mut state))
        .unwrap();
    let text = screen::to_text(terminal.backend().buffer());
    text.lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn offenders_rank_by_their_fills_and_estimates_and_missing_columns_are_explained() {
    let expected = [
        "PID NAME CPU% WAIT% MEM% REST% IPC STALL% ▼FILL L1MISS L1% LLCMISS LLC% MPKI SWITCH COUNTED% TREND",
        r"1 h\u{1b}ot 50.0 0.0 10.0 90.0 2.50 10.0 64.0MB ~2.0M ~25.0 20 - 80.00 7 50.0 ██",
        "2 cold 50.0 50.0 30.0 20.0 0.50 60.0 2.6kB 100 10.0 40 50.0 800 7 100.0 ██",
        "3 idle 0.1 0.0 99.0 1.0 0.01 99.0 576B 9 100.0 9 100.0 9.0k 7 100.0 ██",
        r"cold lost 20% of its cycles in 4 s to h\u{1b}ot.",
        "~ is an estimate, scaled up from the share of the time that was counted.",
        "IPC, stalls and cache counts are for user space. CPU% includes the kernel.",
        "No such event. Left out: l2_access, l2_miss.",
    ];
    assert_eq!(screen_after("", 160, 20)[1..], expected);
    let targets = screen_after("ti", 80, 20);
    assert!(
        targets[1].starts_with("NAME LOST% CULPRIT CPU% WAIT% ▲IPC"),
        "{targets:?}"
    );
    assert!(
        targets[2].starts_with(r"cold 20.0 h\u{1b}ot"),
        "{targets:?}"
    );
}

#[test]
fn keys_sort_the_worst_to_the_top_but_not_a_row_that_hardly_ran() {
    for (keys, title, order) in [
        ("1", "▼L1MISS", "123"),
        ("2", "▼FILL", "123"),
        ("3", "▼LLCMISS", "213"),
        ("i", "▲IPC", "213"),
        ("s", "▼STALL%", "213"),
        ("m", "▼MPKI", "213"),
        ("w", "▼WAIT%", "213"),
        ("<", "▼STALL%", "213"),
        ("w>", "▲IPC", "213"),
        ("/COL", "▼FILL", "2"),
    ] {
        let lines = screen_after(keys, 100, 20);
        let pids: String = lines
            .iter()
            .filter_map(|line| line.chars().next())
            .filter(char::is_ascii_digit)
            .collect();
        assert!(
            lines[1].contains(title) && pids == order,
            "{keys}: {lines:#?}"
        );
    }
}

#[test]
fn a_loss_that_arrives_in_one_piece_is_spread_over_the_window_and_an_old_one_fades() {
    let mut history = History::new(snapshot(0, false), false);
    for seconds in 1..=40 {
        let mut next = snapshot(seconds, seconds >= 10);
        next.interference
            .iter_mut()
            .for_each(|row| row.cycles = row.cycles.min(20 * 20));
        history.add(next);
        let expected = match seconds {
            ..10 | 35.. => 0.0,
            10..=20 => 0.2,
            21..=24 => 400.0 / (100 * seconds) as f64,
            _ => 20.0 * (35 - seconds) as f64 / 1500.0,
        };
        let share = history
            .slowdown("cold")
            .map_or(0.0, |slowdown| slowdown.lost_share);
        assert!(
            (share - expected).abs() < 1e-9,
            "after {seconds} s: {share}"
        );
    }
}

#[test]
fn json_has_exact_numbers_and_names() {
    let line = json::line(&history(), &State::new(View::Targets, None, String::new())).unwrap();
    let update: serde_json::Value = serde_json::from_str(&line).unwrap();
    let [hot, cold] = [0, 1].map(|at| &update["rows"][at]);
    assert_eq!(
        (&hot["name"], &hot["counted_share"]),
        (&"h\x1bot".into(), &0.5.into())
    );
    assert_eq!(hot["per_second"]["llc_fill"], 64e6);
    assert!(
        hot["per_second"]["l2_miss"].is_null() && update["missing"]["l2_miss"] == "no_such_event"
    );
    assert_eq!(cold["time_split"]["waiting_for_memory"], 0.3);
    assert_eq!(update["slowed"][0]["culprits"][0]["lost_share"], 0.2);
}

#[test]
fn any_size_of_screen_keeps_the_name_and_the_sorted_column() {
    for width in (0..16).chain((16..90).step_by(7)) {
        screen_after("jjjj", width, width % 4);
        let lines = screen_after("", width, 9);
        assert!(
            width < 14 || lines[1].contains("NAME") && lines[1].contains("▼FILL"),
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
