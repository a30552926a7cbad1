//! The forms that a recording takes, whole and damaged.

use std::io::{Cursor, Write};

use cpucache_sharing::{Place, RecordingError, Report, Source, read_recording};

use crate::findings::{A, B, repeat};
use crate::writer::*;

fn read(bytes: &[u8]) -> Result<Report, RecordingError> {
    read_recording(Cursor::new(bytes))
}

fn small() -> Recording {
    let mut recording = Recording::new();
    recording.name(A, "app");
    recording.map(A, 0x1000, "r-xp", 1, "/nonexistent/app");
    recording.map(A, 0x7000_0000, "rw-s", 2, "/dev/shm/queue");
    repeat(
        &mut recording,
        3,
        &[(A, 0x1000, 0, STORE, 1), (B, 0x1010, 8, HITM, 1)],
    );
    recording.finish_round();
    recording
}

/// As perf does: one stream that never ends, cut anywhere. Newer versions pad each piece.
fn compressed(mut recording: Recording, pads: bool) -> Recording {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(&recording.records).unwrap();
    encoder.flush().unwrap();
    let wrap = |piece: &[u8]| match pads {
        true => record(
            83,
            0,
            &[&words(&[piece.len() as u64]), piece, &[0; 3]].concat(),
        ),
        false => record(81, 0, piece),
    };
    recording.records = encoder.get_ref().chunks(101).flat_map(wrap).collect();
    recording
}

/// Two CPUs' traces, which come after all the records that they are interleaved with in time.
fn spe(trace_info: &[u64], cpu_id: &'static str) -> Recording {
    let mut recording = Recording {
        cpu_id,
        ..Recording::new()
    };
    recording
        .records
        .extend(record(79, 0, &words(&[1, 20, recording.time, 0, 0, 1])));
    recording
        .records
        .extend(record(70, 0, &words(&[&[4], trace_info].concat())));
    recording.name(A, "app");
    [A, B]
        .into_iter()
        .for_each(|actor| recording.side_band(actor, 14, 0, &[]));
    recording.time += 100 * MS;
    recording.side_band(
        Actor {
            pid: 99,
            tid: 99,
            ..A
        },
        14,
        0,
        &[],
    );
    (0..3).for_each(|_| recording.finish_round());
    for (cpu, operation) in [(0, 1), (1, 0)] {
        let packets = |window: u64| {
            let (pc, address) = (
                words(&[1 << 63 | 0x1000]),
                words(&[0x2a << 56 | (0x7000 + 8 * cpu)]),
            );
            let rest = [0x49, operation, 0x52, 0x0e, 0x00, 0x43, 9, 0, 0, 0x71];
            [
                &[0xb0],
                &pc[..],
                &[0xb2],
                &address,
                &rest,
                &words(&[1 + window * MS / 2]),
            ]
            .concat()
        };
        let trace: Vec<_> = (0..4).flat_map(packets).collect();
        recording.records.extend(record(
            71,
            0,
            &words(&[trace.len() as u64, 0, 0, u64::from(A.tid) << 32 | cpu, cpu]),
        ));
        recording.records.extend(trace);
    }
    recording
}

#[test]
fn every_form_gives_the_same_report() {
    let service = || busy_service(2000, 4, 20);
    let expected = service().report().to_string();
    assert!(expected.contains("False sharing #1") && expected.contains("Intel PEBS"));
    for recording in [
        service(),
        compressed(service(), false),
        compressed(service(), true),
    ] {
        for form in [recording.file_form(), recording.pipe_form()] {
            assert_eq!(read(&form).unwrap().to_string(), expected);
        }
    }
}

#[test]
fn an_spe_trace_gets_its_threads_from_switches_and_its_table_from_the_midr() {
    let (neoverse, ampere_one) = ("0x00000000410fd4f0", 0xc00f_ac30);
    let per_cpu = [
        2,
        4,
        8,
        2,
        0x1010,
        0,
        3,
        0x410f_d4f0,
        8,
        1024,
        0x1010,
        1,
        3,
        ampere_one,
        8,
        1024,
    ];
    for (info, place) in [(&[8, 1][..], Place::PeerCache), (&per_cpu, Place::L2)] {
        let report = spe(info, neoverse).report();
        assert_eq!(
            (
                report.source,
                report.loads[0].served.place,
                report.loads[0].samples
            ),
            (Source::Spe, place, 4)
        );
        assert_eq!(
            (report.findings[0].cache_line.0, report.findings[0].windows),
            (0x7000, 4)
        );
        assert_eq!(
            report.findings[0]
                .threads
                .iter()
                .map(|thread| thread.tid)
                .collect::<Vec<_>>(),
            [A.tid, B.tid]
        );
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let file = small().file_form();
    for length in 8..file.len() {
        assert!(
            matches!(read(&file[..length]), Err(RecordingError::Truncated)),
            "{length}"
        );
    }
    let pipe = small().pipe_form();
    assert!(matches!(
        read(&pipe[..pipe.len() - 12]),
        Err(RecordingError::Truncated)
    ));
}

#[test]
fn what_is_no_memory_recording_gets_advice_on_how_to_record() {
    let mut cycles = Recording::new();
    cycles.sample(A, 0x1000, 0, 0x508_0021);
    for (bytes, cause) in [
        (&b""[..], "not a perf.data"),
        (b"2ELIFREP........", "not a perf.data"),
        (&cycles.file_form(), "none of its 1"),
    ] {
        let message = read(bytes).unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.contains("perf c2c record"),
            "{message}"
        );
    }
}

/// `CPUCACHE_FUZZ_ROUNDS` makes it run longer.
#[test]
fn damage_never_panics() {
    let rounds =
        std::env::var("CPUCACHE_FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let seeds = [
        small(),
        compressed(small(), true),
        spe(&[2, 4, 8, 1, 0x1010, 1, 3, 0x480f_d060, 8, 1024], "0x0"),
    ];
    let seeds: Vec<_> = seeds
        .iter()
        .flat_map(|seed| [seed.file_form(), seed.pipe_form()])
        .collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut reports = 0;
    for _ in 0..rounds {
        let mut bytes = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..5) {
            let (at, from) = (
                random.usize(8..bytes.len() - 8),
                random.usize(..bytes.len() - 8),
            );
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] ^= 1 << random.u8(..8),
                2 => bytes.copy_within(from..from + 8, at & !7),
                _ => bytes[at & !3..][..8]
                    .copy_from_slice(&words(&[random.choice([0, 1, 1 << 63, u64::MAX]).unwrap()])),
            }
        }
        reports += read(&bytes)
            .inspect(|report| drop(report.to_string()))
            .iter()
            .count();
    }
    assert!(reports > rounds / 10);
}
