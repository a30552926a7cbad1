//! The kernel side's table of processes fills up. A host's `pid_max` is often too low for that.

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::guest::Setting;
use crate::support::*;

/// The table's size with up to 4 CPUs, and one user's share of it.
const RECORDS: u32 = 16_384;
const QUOTA: u32 = RECORDS / 4 * 3;
/// More than the guest's other processes.
const EXCESS: u32 = 100;
const PAGES: f64 = 5000.0;

/// What the target `service` and the unattributed total gain while a workload touches `PAGES`.
fn gains(exporter: &Exporter, workload: &mut Workload) -> [f64; 2] {
    let before = exporter.scrape();
    workload.run(&format!("touch {PAGES}"));
    let after = exporter.scrape();
    let unattributed = |scrape: &Scrape| scrape.sum("cpucache_unattributed_page_faults_total", &[]);
    [
        after.faults("service") - before.faults("service"),
        unattributed(&after) - unattributed(&before),
    ]
}

#[track_caller]
fn assert_gains(actual: [f64; 2], expected: [f64; 2]) {
    assert!(
        (0..2).all(|at| (actual[at] - expected[at]).abs() <= 10.0),
        "{actual:?} for {expected:?}"
    );
}

#[test]
#[ignore = "needs a guest"]
fn a_full_quota_and_a_full_table_of_processes_are_owned_up_to_and_survived() {
    if !is_long() {
        return skip("takes minutes, so it needs CPUCACHE_STRESS=long");
    }
    let _many_pids = Setting::kernel("pid_max", 100_000);
    let _many_tasks = Setting::kernel("threads-max", 100_000);
    setrlimit(
        Resource::Nproc,
        Rlimit {
            current: None,
            maximum: None,
        },
    )
    .unwrap();
    let (service, hoarder) = (Program::new(), Program::new());
    let exporter =
        Exporter::exact(&format!("targets: {{name: service, comm: {service}}}")).unwrap();
    let overflows = || {
        exporter
            .scrape()
            .value("cpucache_sampler_map_overflows_total", &[])
    };
    let (counted, unattributed) = ([PAGES, 0.0], [0.0, PAGES]);

    // A zombie keeps its record, and takes little memory.
    let mut user = hoarder.start_after(&format!("user {NOBODY} zombies {}", QUOTA - EXCESS));
    assert_eq!(overflows(), 0.0);
    user.run(&format!("zombies {} fork 1 listen", 2 * EXCESS));
    assert!(overflows() >= EXCESS.into());
    assert_gains(gains(&exporter, &mut user), unattributed);
    let mut early = service.start();
    assert_gains(gains(&exporter, &mut early), counted);

    let root = hoarder.start_after(&format!("zombies {}", RECORDS - QUOTA + EXCESS));
    let mut late = service.start();
    assert_gains(gains(&exporter, &mut late), unattributed);
    assert_gains(gains(&exporter, &mut early), counted);

    drop((user, root));
    exporter.scrape_until("room for the late process", |now| {
        now.target("processes", "service") == 2.0
    });
    for workload in [&mut early, &mut late] {
        assert_gains(gains(&exporter, workload), counted);
    }
    // The user's quota is free again too.
    let before = overflows();
    let mut user = service.start_after(&format!("user {NOBODY} fork 1"));
    assert_gains(gains(&exporter, &mut user), counted);
    assert_eq!(overflows(), before);
}
