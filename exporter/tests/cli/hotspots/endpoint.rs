//! `/debug/pprof/profile`. `tests/system/hotspots/run` reads its counts with `go tool pprof`.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::read::GzDecoder;
use procfs::process::{LimitValue, Process};

use super::*;

const PATH: &str = "/debug/pprof/profile";
const ENABLED: &str = "profiling: {enabled: true}";

/// The profile's bytes as text, which is enough to find the strings in it.
fn profile(exporter: &Exporter, query: &str) -> String {
    let response = http().get(exporter.url(&format!("{PATH}?{query}"))).call();
    let body = response.unwrap().body_mut().read_to_vec().unwrap();
    let mut bytes = Vec::new();
    let unzipped = GzDecoder::new(&*body).read_to_end(&mut bytes);
    assert!(unzipped.is_ok(), "{}", String::from_utf8_lossy(&body));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn worker_of(exporter: &Exporter) -> Option<Process> {
    let children = cpucache_pmu::descendants(exporter.pid(), &[]).unwrap();
    Process::new(children.first()?.cast_signed()).ok()
}

#[test]
fn it_is_off_by_default() {
    let Some(exporter) = Exporter::start("") else {
        return;
    };
    assert_eq!(exporter.get(&format!("{PATH}?seconds=1")).0, 404);
}

#[test]
fn a_profile_has_one_targets_stacks_and_labels() {
    let (faults, waits) = (Compiled::new("faults"), Compiled::new("waits"));
    let targets = format!(
        "[{{name: faulter, comm: {}}}, {{name: waiter, comm: {}}}]",
        faults.name, waits.name
    );
    let Some(exporter) = Exporter::start(&format!("{ENABLED}\ntargets: {targets}")) else {
        return;
    };
    let _running = [
        faults.start("500 1000000"),
        waits.start("arithmetic 1000000"),
    ];

    let faulter = eventually("a profile with stacks", || {
        let text = profile(&exporter, "seconds=1&event=cpu_clock&target=faulter");
        (text.contains("one_round") && text.contains("compute")).then_some(text)
    });
    for expected in ["cpu_clock", "nanoseconds", "target", "faulter", "faults.c"] {
        assert!(faulter.contains(expected), "no {expected} in {faulter}");
    }
    assert!(
        !faulter.contains("waiter") && !faulter.contains(&waits.name),
        "{faulter}"
    );

    let (status, message) = exporter.get(&format!("{PATH}?seconds=301"));
    assert_eq!((status, message.contains("from 1 to 300")), (400, true));
}

#[test]
fn one_confined_worker_runs_at_a_time_and_ends_with_its_client() {
    let program = Program::new();
    let config = format!("{ENABLED}\ntargets: [{{name: t, comm: {program}}}]");
    let Some(exporter) = Exporter::exact(&config) else {
        return;
    };
    assert!(worker_of(&exporter).is_none());

    let mut client = TcpStream::connect(exporter.address()).unwrap();
    write!(
        client,
        "GET {PATH}?seconds=300&event=page_faults&target=t HTTP/1.1\r\nHost: localhost\r\n\r\n"
    )
    .unwrap();
    let filters = exporter.process().status().unwrap().seccomp;
    let (status, limits) = eventually("a confined worker", || {
        let worker = worker_of(&exporter)?;
        let (status, limits) = (worker.status().ok()?, worker.limits().ok()?);
        (status.seccomp == Some(2) && (filters != Some(2) || status.capprm == 0))
            .then_some((status, limits))
    });
    assert_eq!(
        (status.capprm, status.capeff, status.nonewprivs),
        (0, 0, Some(1))
    );
    assert!(matches!(
        limits.max_data_size.hard_limit,
        LimitValue::Value(..=0x2000_0000)
    ));
    assert_eq!(exporter.get(&format!("{PATH}?seconds=1")).0, 429);

    let usage = program.start().run("touch 5000");
    let scrape = exporter.scrape();
    scrape.assert_faults(scrape.faults("t"), near(usage.faults, 0.01));

    drop(client);
    eventually("the worker's end", || {
        worker_of(&exporter).is_none().then_some(())
    });
    eventually("room for another profile", || {
        let response = http()
            .get(exporter.url(&format!("{PATH}?seconds=1&target=t")))
            .call();
        (response.unwrap().status() == 200).then_some(())
    });
}
