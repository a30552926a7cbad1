//! The rules that make a finding.

use cpucache_sharing::report::Cause;
use cpucache_sharing::{Place, Report, Verdict};

use crate::writer::*;

pub const A: Actor = Actor {
    pid: 10,
    tid: 10,
    cpu: 0,
};
pub const B: Actor = Actor {
    pid: 10,
    tid: 11,
    cpu: 1,
};
const LINE: u64 = 0x7000_0000;

/// Who, from which instruction, at which offset from `LINE`, doing what, and how often in each window.
type Use = (Actor, u64, u64, u64, u32);

pub fn repeat(recording: &mut Recording, windows: u32, uses: &[Use]) {
    for _ in 0..windows {
        for &(actor, pc, offset, source, count) in uses {
            (0..count).for_each(|_| recording.sample(actor, pc, LINE + offset, source));
        }
        recording.time += 5 * MS;
    }
}

fn report(windows: u32, uses: &[Use]) -> Report {
    let mut recording = Recording::new();
    repeat(&mut recording, windows, uses);
    recording.report()
}

fn scores(report: &Report) -> Vec<(Verdict, u64, u64)> {
    report
        .findings
        .iter()
        .map(|finding| (finding.verdict, finding.cache_line.0 - LINE, finding.score))
        .collect()
}

#[test]
fn a_window_adds_the_smaller_count_of_its_best_pair() {
    let report = report(
        3,
        &[
            (A, 1, 0, STORE, 9),
            (B, 2, 8, HITM, 4),
            (B, 3, 16, STORE, 2),
            (B, 4, 64, LOAD, 15),
        ],
    );
    assert_eq!(scores(&report), [(Verdict::FalseSharing, 0, 12)]);
    let finding = &report.findings[0];
    assert_eq!(
        (
            finding.windows,
            finding.samples,
            finding.share,
            finding.snoops
        ),
        (3, 45, 0.5, Some(12))
    );
    assert_eq!(finding.sides.each_ref().map(|side| side.samples), [27, 12]);
    let line = "FS|1|0x1|UNKNOWN@UNKNOWN|UNKNOWN|0x2|UNKNOWN@UNKNOWN|UNKNOWN|SL|0x70000000|same-line;+0x0/+0x8;UNKNOWN/UNKNOWN";
    assert_eq!(finding.to_line(), line);
    let loads: Vec<_> = report
        .loads
        .iter()
        .map(|it| (it.served.place, it.served.modified, it.samples))
        .collect();
    assert_eq!(
        loads,
        [(Place::L1, false, 45), (Place::PeerCache, true, 12)]
    );
}

#[test]
fn a_finding_needs_two_windows_two_threads_two_cpus_and_a_store() {
    let count = |windows, other: Actor, source| {
        report(windows, &[(A, 1, 0, source, 5), (other, 2, 8, source, 5)])
            .findings
            .len()
    };
    assert_eq!(count(2, B, STORE), 1);
    assert_eq!(count(2, B, LOCKED_LOAD), 1);
    assert_eq!(count(1, B, STORE), 0);
    assert_eq!(count(9, B, LOAD), 0);
    assert_eq!(count(9, Actor { cpu: 0, ..B }, STORE), 0);
    assert_eq!(count(9, Actor { cpu: 1, ..A }, STORE), 0);
    assert_eq!(count(9, Actor { pid: 11, ..B }, STORE), 0);
}

#[test]
fn threads_in_different_windows_do_not_conflict() {
    let mut recording = Recording::new();
    for _ in 0..10 {
        repeat(&mut recording, 1, &[(A, 1, 0, STORE, 5)]);
        repeat(&mut recording, 1, &[(B, 2, 8, STORE, 5)]);
    }
    assert_eq!(scores(&recording.report()), []);
}

#[test]
fn lines_rank_by_score_and_then_by_snoops_within_each_verdict() {
    let line = |at: u64, other: u64, source, count| {
        [
            (A, at + 1, at, STORE, count),
            (B, at + 2, at + other, source, count),
        ]
    };
    let report = report(
        2,
        &[
            line(0, 8, LOAD, 3),
            line(64, 8, HITM, 3),
            line(128, 0, LOAD, 4),
            line(192, 8, LOAD, 5),
        ]
        .concat(),
    );
    let (fs, ts) = (Verdict::FalseSharing, Verdict::TrueSharing);
    assert_eq!(
        scores(&report),
        [(fs, 192, 10), (ts, 128, 8), (fs, 64, 6), (fs, 0, 6)]
    );
    assert_eq!(
        report
            .findings
            .iter()
            .map(|finding| finding.rank)
            .collect::<Vec<_>>(),
        [1, 1, 2, 3]
    );
}

#[test]
fn one_pair_of_instructions_over_an_array_is_one_finding_with_the_sum() {
    let records =
        (0..17).flat_map(|nth| [(A, 1, 64 * nth, STORE, 1), (B, 2, 64 * nth + 8, STORE, 1)]);
    let other = [(A, 3, 4096, STORE, 3), (B, 4, 4104, STORE, 3)];
    let report = report(2, &records.chain(other).collect::<Vec<_>>());
    let summary: Vec<_> = report
        .findings
        .iter()
        .map(|it| (it.cache_lines, it.score, it.share))
        .collect();
    assert_eq!(summary, [(17, 34, 0.85), (1, 6, 0.15)]);
    assert!(
        report.to_string().contains("0x70000000 and 16 more") && report.layout_risks.is_empty()
    );
}

/// Two threads run five tasks from one queue, each for about `turn` nanoseconds. A task writes two fields of a record.
fn task_pool(turn: u64, record_bytes: u64, seconds: u64) -> Report {
    let (mut recording, mut random) = (Recording::new(), fastrand::Rng::with_seed(turn));
    let mut queue = std::collections::VecDeque::from([2, 3, 4]);
    let (mut tasks, mut turn_ends, mut next_samples) = ([0, 1], [0, turn / 2], [0, 300_000]);
    let start = recording.time;
    while next_samples[0] < seconds * 1000 * MS {
        let sampled = usize::from(next_samples[1] < next_samples[0]);
        let switching = usize::from(turn_ends[1] < turn_ends[0]);
        if turn_ends[switching] <= next_samples[sampled] {
            queue.push_back(tasks[switching]);
            tasks[switching] = queue.pop_front().unwrap();
            turn_ends[switching] += random.u64(turn / 2..turn * 3 / 2);
        } else {
            recording.time = start + next_samples[sampled];
            let address = LINE + record_bytes * tasks[sampled] + 4 * random.u64(..2);
            recording.sample([A, B][sampled], 1, address, STORE);
            next_samples[sampled] += [999_983, 1_009_956][sampled];
        }
    }
    recording.report()
}

#[test]
fn tasks_that_move_between_threads_share_only_what_they_use_at_the_same_time() {
    for (turn, seconds) in [(50_000, 3), (200_000, 1), (MS, 1), (20 * MS, 3)] {
        let private = task_pool(turn, 256, seconds);
        assert_eq!(scores(&private), [], "{turn}");
        assert!(
            private.inconclusive.is_none() && private.layout_risks.is_empty(),
            "{private}"
        );
        let packed = task_pool(turn, 8, seconds);
        assert!(packed.has_false_sharing(), "{turn}: {packed}");
    }
}

#[test]
fn a_task_that_moves_to_an_idle_thread_shares_nothing() {
    for turn in [200_000, 2 * MS] {
        let (mut recording, mut random) = (Recording::new(), fastrand::Rng::with_seed(turn));
        for _ in 0..10_000 {
            recording.time += random.u64(..2 * MS);
            let running = [A, B][(recording.time / turn % 2) as usize];
            recording.sample(running, 1, LINE + 8 * random.u64(..2), STORE);
        }
        assert_eq!(scores(&recording.report()), [], "{turn}");
    }
}

#[test]
fn a_run_that_could_not_have_seen_false_sharing_says_why() {
    let cause = |windows, other: Actor, source| {
        let report = report(windows, &[(A, 1, 0, source, 1), (other, 2, 64, source, 1)]);
        assert_eq!(
            report.to_string().contains("No findings."),
            report.inconclusive.is_none()
        );
        report.inconclusive.map(|it| it.cause)
    };
    assert_eq!(cause(200, B, STORE), None);
    assert_eq!(cause(20, B, STORE), Some(Cause::TooLittleOverlap));
    assert_eq!(cause(200, B, LOAD), Some(Cause::NoStores));
    assert_eq!(
        cause(200, Actor { cpu: 0, ..B }, STORE),
        Some(Cause::OneCpu)
    );
    assert_eq!(
        cause(200, Actor { cpu: 1, ..A }, STORE),
        Some(Cause::OneThread)
    );

    let mut dropped = Recording::new();
    repeat(
        &mut dropped,
        200,
        &[(A, 1, 0, STORE, 1), (B, 2, 64, STORE, 1)],
    );
    dropped.side_band(A, 2, 0, &words(&[0, 1000]));
    assert_eq!(
        dropped.report().inconclusive.unwrap().cause,
        Cause::SamplesLeftOut
    );
}

#[test]
fn writers_that_never_met_are_a_risk_and_leave_the_run_open_though_others_ran_side_by_side() {
    let mut recording = Recording::new();
    repeat(
        &mut recording,
        200,
        &[(A, 3, 640, STORE, 1), (B, 4, 1280, STORE, 1)],
    );
    for _ in 0..10 {
        repeat(&mut recording, 1, &[(B, 2, 8, STORE, 5)]);
        repeat(&mut recording, 1, &[(A, 1, 0, STORE, 5)]);
    }
    let report = recording.report();
    let [risk] = &report.layout_risks[..] else {
        panic!("{report}")
    };
    assert_eq!(
        (
            risk.cache_line.0,
            risk.share,
            risk.sides.each_ref().map(|it| it.offset)
        ),
        (LINE, 0.2, [0, 8])
    );
    assert!(
        report
            .to_string()
            .contains("Layout risk: cache line 0x70000000")
    );
    assert_eq!(report.inconclusive.unwrap().cause, Cause::UntestedLayout);
}

#[test]
fn a_sample_of_the_store_event_is_a_store_though_labelled_a_load() {
    let mut recording = Recording {
        event_name: "cpu_atom/mem-stores/P",
        ..Recording::new()
    };
    repeat(&mut recording, 2, &[(A, 1, 0, LOAD, 1), (B, 2, 8, LOAD, 1)]);
    let report = recording.report();
    assert!(report.findings[0].to_line().contains("|SS|") && report.loads.is_empty());
}

#[test]
fn a_lock_and_its_data_are_true_sharing_alone_but_a_bystander_is_false_sharing_too() {
    let locking = [
        (A, 1, 0, LOCKED_LOAD, 6),
        (B, 1, 0, LOCKED_LOAD, 6),
        (A, 2, 8, STORE, 4),
        (B, 2, 8, STORE, 4),
    ];
    assert_eq!(
        scores(&report(2, &locking)),
        [(Verdict::TrueSharing, 0, 12)]
    );
    let bystander = (
        Actor {
            tid: 12,
            cpu: 2,
            ..A
        },
        3,
        32,
        LOAD,
        5,
    );
    let both = [
        (Verdict::TrueSharing, 0, 12),
        (Verdict::FalseSharing, 0, 10),
    ];
    assert_eq!(
        scores(&report(2, &[&locking[..], &[bystander]].concat())),
        both
    );
}

#[test]
fn the_line_size_is_the_recordings() {
    for (line_size, findings) in [(64, 0), (128, 1), (256, 1), (0, 0), (4096, 0)] {
        let mut recording = Recording {
            line_size,
            ..Recording::new()
        };
        repeat(
            &mut recording,
            2,
            &[(A, 1, 0, STORE, 1), (B, 2, 120, STORE, 1)],
        );
        let report = recording.report();
        assert_eq!(report.findings.len(), findings, "{line_size}");
        assert_eq!(
            report.to_string().matches(". ").count() > 10,
            findings > 0,
            "the picture"
        );
    }
}

#[test]
fn processes_conflict_through_a_shared_mapping_at_any_address() {
    let other = Actor {
        pid: 20,
        tid: 20,
        cpu: 1,
    };
    for (mode, inode, findings) in [("rw-s", 7, 1), ("rw-s", 8, 0), ("rw-p", 7, 0)] {
        let mut recording = Recording::new();
        recording.map(A, LINE, mode, 7, "/dev/shm/queue");
        recording.map(other, LINE + 4096, mode, inode, "/dev/shm/queue");
        repeat(
            &mut recording,
            2,
            &[(A, 1, 0, STORE, 1), (other, 2, 4096 + 8, STORE, 1)],
        );
        assert_eq!(
            recording.report().findings.len(),
            findings,
            "{mode} {inode}"
        );
    }
}

#[test]
fn the_pair_shown_is_in_the_users_code_though_a_librarys_is_stronger() {
    let (library, program) = (1 << 40, 1 << 41);
    let mut recording = Recording::new();
    recording.map(A, library, "r-xp", 1, "/usr/lib/libnonexistent.so.6");
    recording.map(A, program, "r-xp", 2, "/nonexistent/a|b\nc\x1b[2J");
    recording.name(B, "\x1b[31m\n");
    let in_library = [(A, library, 0, STORE, 9), (B, library, 8, STORE, 9)];
    repeat(
        &mut recording,
        2,
        &[
            in_library,
            [(A, program, 16, STORE, 2), (B, program, 24, STORE, 2)],
        ]
        .concat(),
    );
    let report = recording.report();
    assert_eq!(report.findings[0].score, 18);
    let line = report.findings[0].to_line();
    assert_eq!(
        (line.split('|').count(), line.split('|').nth(3)),
        (11, Some("UNKNOWN@a b c [2J"))
    );
    assert!(!report.to_string().contains('\x1b') && !report.warnings.concat().contains('\x1b'));
}

#[test]
fn the_instruction_gives_a_hardware_sample_its_width_and_shows_an_atomic() {
    // mov [rdi], rax; lock xadd [rdi], eax; mov al, [rdi]
    let (code, [store_8, atomic_4, load_1]) =
        (b"\x48\x89\x07\xf0\x0f\xc1\x07\x8a\x07", [64, 67, 71]);
    let x86_64_header = words(&[0x01_0102_464c_457f, 0, 0x1_003e_0002, 0, 0, 0, 0, 0]);
    let program = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&program, [&x86_64_header[..], code].concat()).unwrap();
    let summary = |uses: [(u64, u64, u64); 2]| {
        let mut recording = Recording::new();
        recording.map(A, 0, "r-xp", 1, program.path().to_str().unwrap());
        let [a, b] = [(A, uses[0]), (B, uses[1])]
            .map(|(by, (pc, offset, source))| (by, pc, offset, source, 1));
        repeat(&mut recording, 2, &[a, b]);
        let line = recording.report().findings[0].to_line();
        let fields: Vec<_> = line.split('|').collect();
        [fields[0], fields[8], fields[10]].join(" ")
    };
    assert_eq!(
        summary([(store_8, 0, STORE), (load_1, 7, LOAD)]),
        "TS SL same-line;+0x0/+0x7;8B/1B"
    );
    assert_eq!(
        summary([(store_8, 0, STORE), (load_1, 8, LOAD)]),
        "FS SL adjacent;+0x0/+0x8;8B/1B"
    );
    assert_eq!(
        summary([(load_1, 3, LOAD), (atomic_4, 4, LOAD)]),
        "FS SL adjacent;+0x4/+0x3;4B/1B"
    );
    assert_eq!(
        summary([(store_8, 60, STORE), (atomic_4, 68, STORE)]),
        "FS SS adjacent;+0x0/+0x4;4B/4B",
        "straddles"
    );
    assert_eq!(
        summary([(load_1, 0, STORE), (load_1, 1, LOAD)]),
        "FS SL same-line;+0x0/+0x1;UNKNOWN/1B",
        "has skid"
    );
}

#[test]
fn a_hot_line_is_found_among_64_busy_threads() {
    let report = busy_service(20_000, 64, 20).report();
    let [finding] = &report.findings[..] else {
        panic!("{report}")
    };
    assert_eq!(
        (finding.verdict, finding.cache_line.0, finding.threads.len()),
        (Verdict::FalseSharing, 1 << 32, 64)
    );
    assert!(
        !finding.fix.contains("only read"),
        "each thread also writes its slot"
    );
    assert!((0.18..0.22).contains(&finding.share));
}

#[test]
fn a_hot_line_survives_more_chance_conflicts_than_are_remembered() {
    let mut recording = Recording::new();
    for window in 0..20 {
        let chance = (1..=500).map(|nth| 64 * (500 * window + nth));
        let uses: Vec<_> = chance
            .chain([0])
            .flat_map(|at| [(A, 1, at, STORE, 1), (B, 2, at + 8, STORE, 1)])
            .collect();
        repeat(&mut recording, 1, &uses);
    }
    let report = recording.report();
    assert_eq!(scores(&report), [(Verdict::FalseSharing, 0, 20)]);
    assert!(report.warnings.concat().contains("forgotten"));
}
