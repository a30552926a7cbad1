//! Recordings, most from real hardware, against what perf makes of them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use cpucache_sharing::{Place, RecordingError, Source, read_recording};

use crate::skip::{installed, test_data};

#[test]
fn skylake_loads_are_served_where_perf_says() {
    let Some(folder) = test_data("perf-data") else {
        return;
    };
    let mut expected = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(folder.join("skylakex-load-latency.expected.txt"))
        .unwrap()
        .lines()
    {
        let places = [
            ("LVL L1", Place::L1),
            ("LVL LFB", Place::FillBuffer),
            ("LVL L2", Place::L2),
            ("LVL L3", Place::Llc),
        ];
        let (_, place) = places
            .into_iter()
            .find(|(name, _)| line.contains(name))
            .unwrap();
        expected
            .entry(place)
            .or_default()
            .push(u64::from_str_radix(line.rsplit(' ').next().unwrap(), 16).unwrap());
    }
    let report =
        read_recording(File::open(folder.join("skylakex-load-latency.data")).unwrap()).unwrap();
    assert_eq!(
        (
            report.source,
            report.samples.with_address,
            report.findings.len()
        ),
        (Source::Pebs, 14, 0)
    );
    assert_eq!(report.loads.len(), expected.len());
    for (loads, (place, pcs)) in report.loads.iter().zip(expected) {
        assert_eq!(
            (loads.served.place, loads.served.modified, loads.samples),
            (place, false, pcs.len() as u64)
        );
        assert!(
            loads
                .top
                .iter()
                .all(|load| pcs.contains(&load.location.frame.address.0))
        );
    }
}

#[test]
fn other_recordings_have_as_many_samples_as_perf_counts_and_none_of_memory() {
    let Some(folder) = test_data("perf-data") else {
        return;
    };
    for (name, samples) in [("lost-samples", 191), ("raptorlake-hybrid-cycles", 7)] {
        let error =
            read_recording(File::open(folder.join(format!("{name}.data"))).unwrap()).unwrap_err();
        assert!(
            matches!(error, RecordingError::NoMemorySamples(count) if count == samples),
            "{name}: {error}"
        );
    }
}

#[test]
fn a_compressed_stream_of_timer_samples_names_the_program_that_is_not_here() {
    let Some(folder) = test_data("perf-data") else {
        return;
    };
    let error =
        read_recording(File::open(folder.join("pipe-zstd-not-memory.data")).unwrap()).unwrap_err();
    assert!(
        matches!(&error, RecordingError::NoCode(why) if why.contains("fib_example")),
        "{error}"
    );
}

#[test]
fn perf_c2c_counts_the_same_on_a_generated_recording() {
    if !installed("perf") {
        return;
    }
    let (recording, file) = (
        crate::writer::busy_service(5000, 8, 20),
        tempfile::NamedTempFile::new().unwrap(),
    );
    fs::write(&file, recording.file_form()).unwrap();
    // Looking for the source of a file that does not exist can kill perf with SIGPIPE.
    let perf = Command::new("perf")
        .args(["c2c", "report", "--stats", "--no-source", "-i"])
        .arg(file.path())
        .output()
        .unwrap();
    let text = String::from_utf8(perf.stdout).unwrap();
    let count = |name| {
        text.lines()
            .find(|line| line.contains(name))?
            .rsplit(' ')
            .next()?
            .parse()
            .ok()
    };
    let report = recording.report();
    assert_eq!(
        count("Total records"),
        Some(report.samples.taken),
        "{text}{}{}",
        perf.status,
        perf.stderr.escape_ascii()
    );
    assert_eq!(
        count("Load Operations"),
        Some(report.loads.iter().map(|loads| loads.samples).sum())
    );
    assert_eq!(count("Load Local HITM"), report.findings[0].snoops);
    assert_eq!(
        count("Total Shared Cache Lines"),
        Some(report.findings.len() as u64)
    );
}
