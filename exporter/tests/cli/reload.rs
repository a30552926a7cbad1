//! SIGHUP, and the privileges that are left for it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use rustix::thread::CapabilitySet;

use crate::support::*;

const RELOADED: &str = "configuration reloaded";
const SUCCESSFUL: &str = "cpucache_config_last_reload_successful";

#[test]
fn unchanged_targets_keep_their_totals_while_others_come_and_go() {
    let programs = [(); 3].map(|()| Program::new());
    let [kept, removed, added] = &programs;
    let kept_entry = format!("{{name: kept, comm: {kept}}}");
    let Some(exporter) = Exporter::exact(&format!(
        "targets: [{kept_entry}, {{name: removed, comm: {removed}}}]"
    )) else {
        return;
    };
    let mut workloads = programs
        .each_ref()
        .map(|program| program.start_after("touch 1000"));
    // No scrape comes between the work and the reload, and the new entry needs what the old ones did not.
    let entries =
        format!("targets: [{{name: added, exe: {added}, cmdline: 'touch 1000'}}, {kept_entry}]");
    assert!(exporter.reload(&exact(&entries)).contains(RELOADED));
    workloads
        .iter_mut()
        .for_each(|workload| _ = workload.run("touch 2000"));
    let scrape = exporter.scrape();
    scrape.assert_touched("kept", 3000);
    scrape.assert_touched("added", 2000);
    assert_eq!(
        scrape.process("page_faults_total", workloads[0].pid()),
        scrape.faults("kept")
    );
    assert!(!scrape.targets().contains(&"removed"));
    assert_eq!(scrape.process_series(&[("target", "removed")]), 0);
}

#[test]
fn a_bad_or_missing_file_leaves_the_old_configuration_running() {
    let program = Program::new();
    let good = exact(&format!("targets: {{name: t, comm: {program}}}"));
    let Some(exporter) = Exporter::start(&good) else {
        return;
    };
    let mut workload = program.start_after("touch 1000");
    for (bad, cause) in [
        ("targets:\n- name: t\n  comn: x", "line 3"),
        ("", "empty"),
        ("events: [no/such/", "line 1"),
    ] {
        let line = exporter.reload(bad);
        assert!(
            line.contains("cannot reload") && line.contains(cause),
            "{line}"
        );
    }
    fs::remove_file(exporter.config_path()).unwrap();
    exporter.signal(Signal::HUP);
    exporter.wait_for_log("No such file");
    workload.run("touch 1000");
    let scrape = exporter.scrape();
    scrape.assert_touched("t", 2000);
    assert_eq!(scrape.value(SUCCESSFUL, &[]), 0.0);

    assert!(exporter.reload(&good).contains(RELOADED));
    assert_eq!(exporter.scrape().value(SUCCESSFUL, &[]), 1.0);
}

#[test]
fn changed_events_leave_the_other_totals_alone() {
    let program = Program::new();
    let with = |events: &str| {
        exact(&format!(
            "targets: {{name: t, comm: {program}}}\nevents: [{events}]"
        ))
    };
    let Some(exporter) = Exporter::start(&with("cpu-clock")) else {
        return;
    };
    let mut workload = program.start_after("touch 1000 spin 20");
    let event =
        |scrape: &Scrape, name| scrape.get("cpucache_target_events_total", &[("event", name)]);

    assert!(
        exporter
            .reload(&with("minor-faults, cpu-clock"))
            .contains(RELOADED)
    );
    workload.run("touch 2000");
    let scrape = exporter.scrape();
    scrape.assert_touched("t", 3000);
    scrape.assert_faults(
        event(&scrape, "minor-faults").unwrap_or(0.0),
        near(2000.0, 0.01),
    );
    assert!(event(&scrape, "cpu-clock").unwrap() > 2e7);

    assert!(exporter.reload(&with("minor-faults")).contains(RELOADED));
    workload.run("touch 1000");
    let scrape = exporter.scrape();
    scrape.assert_faults(event(&scrape, "minor-faults").unwrap(), near(3000.0, 0.01));
    assert_eq!(event(&scrape, "cpu-clock"), None);
}

#[test]
fn reloads_during_work_lose_nothing_and_forget_no_ancestor() {
    let [parent, child] = [(); 2].map(|()| Program::new());
    let with = |extra: &str| exact(&format!("targets: [{extra} {{name: t, comm: {parent}}}]"));
    let Some(exporter) = Exporter::start(&with("")) else {
        return;
    };
    // Nothing in /proc tells any more whose descendant it is.
    let mut daemon = parent.start_after(&format!("orphan exec {}", child.path()));
    let (start, before) = (daemon.run(""), exporter.scrape().faults("t"));
    daemon.send("repeat 200 touch 100 sleep 1");
    for round in 0..6 {
        assert!(
            exporter
                .reload(&with(&format!("{{name: t{round}, cmdline: '^{child}'}},")))
                .contains(RELOADED)
        );
    }
    daemon.wait();
    let usage = daemon.run("touch 1000") - start;
    let scrape = exporter.scrape();
    scrape.assert_faults(scrape.faults("t") - before, near(usage.faults, 0.001));
}

#[test]
fn changing_the_events_during_churn_loses_and_doubles_nothing() {
    let program = Program::new();
    let with = |events: &str| {
        exact(&format!(
            "targets: {{name: t, exe: {program}}}\nevents: [{events}]"
        ))
    };
    let Some(exporter) = Exporter::start(&with("")) else {
        return;
    };
    let mut workload = program.start();
    let reloads = || ["cpu-clock", ""].map(|events| exporter.reload(&with(events)));
    std::thread::scope(|scope| {
        let reloads = scope.spawn(reloads);
        while !reloads.is_finished() {
            workload.run("fork 5 touch 200");
        }
        assert!(
            reloads
                .join()
                .unwrap()
                .iter()
                .all(|line| line.contains(RELOADED))
        );
    });
    let (scrape, known) = (
        exporter.scrape(),
        workload.usage().faults + workload.children().faults,
    );
    // The new programs take over just before the old ones stop, and the exporter can lose its CPU in between.
    scrape.assert_faults(scrape.faults("t"), 0.999 * known..1.05 * known);
}

#[test]
fn changed_limits_apply_to_what_is_already_running() {
    let program = Program::new();
    let with = |limit| {
        exact(&format!(
            "targets: {{name: '{{{{comm}}}}', exe: {program}}}\nmax_targets: {limit}\nmax_processes: {limit}"
        ))
    };
    let Some(exporter) = Exporter::start(&with(0)) else {
        return;
    };
    let _workloads: Vec<_> = (0..6)
        .map(|n| program.start_after(&format!("rename name{n}")))
        .collect();
    for limit in [0, 6, 2] {
        assert!(exporter.reload(&with(limit)).contains(RELOADED));
        let scrape = exporter.scrape();
        let made = scrape
            .targets()
            .into_iter()
            .filter(|name| *name != "other")
            .count();
        assert_eq!((made, scrape.process_series(&[])), (limit, limit));
        assert_eq!(scrape.sum("cpucache_target_processes", &[]), 6.0);
    }
}

#[test]
fn every_thread_keeps_only_the_needed_capabilities_and_another_users_file_still_reloads() {
    let Some(exporter) = Exporter::start("max_targets: 1") else {
        return;
    };
    exporter.scrape();
    let mut needed = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::DAC_READ_SEARCH;
    needed.set(
        CapabilitySet::SYS_ADMIN,
        cpucache_pmu::machine::Machine::detect().paranoid() > Some(2),
    );
    for thread in exporter
        .process()
        .tasks()
        .unwrap()
        .filter_map(|task| task.ok()?.status().ok())
    {
        assert_eq!(
            [thread.capeff, thread.capprm, thread.capbnd.unwrap()],
            [needed.bits(); 3],
            "{}",
            thread.name
        );
        assert_eq!(
            (thread.capinh, thread.capamb, thread.nonewprivs),
            (0, Some(0), Some(1))
        );
    }
    chown(exporter.config_path(), Some(NOBODY), Some(NOBODY)).unwrap();
    fs::set_permissions(exporter.config_path(), Permissions::from_mode(0o600)).unwrap();
    assert!(exporter.reload("events: cpu-clock").contains(RELOADED));
    assert_eq!(
        exporter
            .scrape()
            .value("cpucache_counter_available", &[("counter", "cpu-clock")]),
        1.0
    );
}

#[test]
fn it_counts_and_reloads_with_the_two_capabilities_or_with_sys_admin_alone() {
    if !installed("setpriv") {
        return;
    }
    let paranoid = cpucache_pmu::machine::Machine::detect().paranoid() > Some(2);
    for held in ["+sys_admin", "+bpf,+perfmon"]
        .into_iter()
        .take(if paranoid { 1 } else { 2 })
    {
        let program = Program::new();
        let config = exact(&format!(
            "targets: {{name: t, exe: {program}, cmdline: '54321'}}"
        ));
        let only = format!("--bounding-set=-all,{held}");
        let Some(exporter) = Launch::under(&["setpriv", &only], "max_targets: 1").start() else {
            return;
        };
        let mut workload = program.start_after("user 54321");
        assert!(
            exporter
                .reload(&format!("{config}events: minor-faults"))
                .contains(RELOADED)
        );
        workload.run("touch 1000");
        exporter.scrape().assert_touched("t", 1000);
    }
}

#[test]
fn dac_override_stays_only_for_a_file_that_needs_it() {
    if !(privileged() && installed("setpriv")) {
        return;
    }
    for (owner, is_kept) in [(0, false), (NOBODY, true)] {
        let config = tempfile::NamedTempFile::new().unwrap();
        fs::write(&config, "max_targets: 1").unwrap();
        chown(&config, Some(owner), None).unwrap();
        let launch = Launch::under(&["setpriv", "--bounding-set=-dac_read_search"], "");
        let exporter = launch.arg("--config").arg(config.path()).start().unwrap();
        let held = CapabilitySet::from_bits_retain(exporter.process().status().unwrap().capprm);
        assert_eq!(held.contains(CapabilitySet::DAC_OVERRIDE), is_kept);
        exporter.signal(Signal::HUP);
        exporter.wait_for_log(RELOADED);
    }
}

#[test]
fn another_user_can_serve_on_a_low_port_with_ambient_capabilities_and_keeps_none_for_it() {
    if !(privileged() && installed("setpriv") && installed("unshare")) {
        return;
    }
    let granted = "+bpf,+perfmon,+sys_admin,+dac_read_search,+net_bind_service";
    let (inheritable, ambient) = (
        format!("--inh-caps={granted}"),
        format!("--ambient-caps={granted}"),
    );
    // In a network namespace of its own, where port 80 is free and nobody can connect.
    let wrapper = [
        "unshare",
        "--net",
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        &inheritable,
        &ambient,
    ];
    let exporter = Launch::under(&wrapper, "max_targets: 1")
        .address("0.0.0.0:80")
        .spawn();
    assert_eq!(exporter.address().port(), 80);
    assert!(exporter.reload("events: cpu-clock").contains(RELOADED));
    let status = exporter.process().status().unwrap();
    assert_eq!((status.euid, status.capamb), (NOBODY, Some(0)));
    assert!(
        !CapabilitySet::from_bits_retain(status.capprm).contains(CapabilitySet::NET_BIND_SERVICE)
    );
}
