//! No count goes missing when a process, its files or the configuration change.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use procfs::process::Process;

use crate::support::*;

/// A rule for nothing, whose pattern makes a reload read every command line.
const UNRELATED: &str = "{name: unrelated, cmdline: '^no such program$'}";

#[test]
fn a_process_whose_main_thread_has_exited_matches_from_the_start_and_after_a_reload() {
    let [by_exe, by_cmdline] = [(); 2].map(|()| Program::new());
    let mut workloads = [&by_exe, &by_cmdline].map(|program| program.start_after("outlive"));
    for workload in &workloads {
        let process = Process::new(workload.pid() as i32).unwrap();
        eventually("the main thread to exit", || {
            (process.stat().unwrap().state == 'Z').then_some(())
        });
    }
    let entries =
        format!("{{name: exe, exe: {by_exe}}}, {{name: cmdline, cmdline: '{by_cmdline} outlive'}}");
    let Some(exporter) = Exporter::exact(&format!("targets: [{entries}]")) else {
        return;
    };
    for pages in [1000, 2000] {
        let idle = exporter.scrape();
        workloads
            .iter_mut()
            .for_each(|workload| _ = workload.run("touch 1000"));
        let scrape = exporter.scrape();
        for target in ["exe", "cmdline"] {
            assert_eq!(idle.target("processes", target), 1.0);
            scrape.assert_touched(target, pages);
        }
        exporter.reload(&exact(&format!("targets: [{UNRELATED}, {entries}]")));
    }
    let listed = stdout_of(
        cpucache()
            .args(["check", "--config"])
            .arg(exporter.config_path())
            .run(),
    );
    assert!(
        listed.contains("exe: 1 process") && listed.contains("cmdline: 1 process"),
        "{listed}"
    );
}

#[test]
fn brief_children_count_under_the_title_that_they_set() {
    let (program, role) = (Program::new(), unique_name());
    let Some(exporter) = Exporter::exact(&format!(
        "targets: {{name: t, cmdline: '^{role}: backend'}}"
    )) else {
        return;
    };
    let mut server = program.start();
    server.run(&format!(
        "crowd 20 title {role}:%20backend touch 1000 sleep 200"
    ));
    let scrape = exporter.scrape();
    scrape.assert_faults(scrape.faults("t"), 20_000.0..=server.children().faults);
}

#[test]
fn a_title_set_long_after_the_start_counts_from_then_on() {
    let (program, role) = (Program::new(), unique_name());
    let Some(exporter) = Exporter::exact(&format!("targets: {{name: t, cmdline: '^{role}'}}"))
    else {
        return;
    };
    let mut workload = program.start_after("touch 3000");
    std::thread::sleep(Duration::from_secs(if is_long() { 9 } else { 0 }));
    exporter.scrape().assert_touched("t", 0);
    workload.run(&format!("title {role} touch 20000"));
    exporter.scrape().assert_touched("t", 20_000);
}

#[test]
fn a_title_that_runs_on_into_the_environment_is_seen_whole() {
    let role = unique_name();
    let config = format!("targets: {{name: t, cmdline: '^x{{300}} {role}'}}");
    let Some(exporter) = installed("perl")
        .then(|| Exporter::exact(&config))
        .flatten()
    else {
        return;
    };
    let script = format!("$0 = 'x' x 300 . ' {role}'; sleep 1000");
    let _perl = Command::new("perl")
        .env("ROOM", "-".repeat(400))
        .args(["-e", &script])
        .start();
    exporter.scrape_until("the title", |now| now.target("processes", "t") == 1.0);
}

#[test]
fn a_child_that_gives_up_root_is_charged_to_its_own_user() {
    let program = Program::new();
    let Some(exporter) = Exporter::exact(&format!(
        "targets: {{name: 'of/{{{{user}}}}', comm: {program}}}"
    )) else {
        return;
    };
    let mut server = program.start_after("touch 1000");
    server.run("crowd 5 user 54321 touch 4000");
    let scrape = exporter.scrape();
    scrape.assert_touched("of/54321", 20_000);
    scrape.assert_faults(scrape.faults("of/root"), 1000.0..1500.0);
}

#[test]
fn a_daemon_stays_in_its_target_for_as_long_as_its_dead_ancestor_would_match() {
    let [starter, daemon] = [(); 2].map(|()| Program::new());
    let config = |rest: &str| exact(&format!("targets: [{UNRELATED}, {{name: t, {rest}}}]"));
    let Some(exporter) = Exporter::start(&config(&format!("comm: {starter}"))) else {
        return;
    };
    let mut workload = starter.start_after(&format!("orphan exec {} orphan", daemon.path()));
    let only_daemon = exporter.scrape_until("the parents to end", |now| {
        now.target("processes", "t") == 1.0
    });
    for rest in [
        format!("comm: {starter}, per_process: false"),
        format!("comm: [{starter}, another]"),
    ] {
        exporter.reload(&config(&rest));
        workload.run("touch 1000");
    }
    let scrape = exporter.scrape();
    scrape.assert_faults(scrape.faults("t") - only_daemon.faults("t"), 2000.0..2100.0);
    exporter.reload(&config("comm: another"));
    assert_eq!(exporter.scrape().target("processes", "t"), 0.0);
}

#[test]
fn both_releases_count_when_a_link_moves_and_so_does_a_renamed_binary() {
    let name = unique_name();
    let ([old, new], renamed) = ([(); 2].map(|()| Program::named(&name)), Program::new());
    let folder = tempfile::tempdir().unwrap();
    let current = folder.path().join("current");
    let release = |program: &Program| {
        _ = fs::remove_file(&current);
        symlink(Path::new(&program.path()).parent().unwrap(), &current).unwrap();
    };
    release(&old);
    let entries = format!(
        "{{name: app, exe: '{}/{name}'}}, {{name: renamed, exe: {renamed}}}",
        current.display()
    );
    let Some(exporter) = Exporter::exact(&format!("targets: [{entries}]")) else {
        return;
    };
    let mut workloads = [old.start(), renamed.start()];
    exporter.scrape();
    release(&new);
    stdout_of(new.command("touch 4000").run());
    fs::rename(renamed.path(), format!("{}.old", renamed.path())).unwrap();
    // Other counters mean a new scan, which sees the new name.
    exporter.reload(&exact(&format!(
        "targets: [{UNRELATED}, {entries}]\nevents: [minor-faults]"
    )));
    workloads
        .iter_mut()
        .for_each(|workload| _ = workload.run("touch 1000"));
    let scrape = exporter.scrape();
    scrape.assert_touched("app", 5000);
    scrape.assert_touched("renamed", 1000);
}

#[test]
fn links_users_and_dockers_names_are_read_below_the_hosts_root() {
    let Some(cgroups) = Cgroup::scratch() else {
        return;
    };
    let (program, root, id) = (
        Program::new(),
        tempfile::tempdir().unwrap(),
        "d0".repeat(32),
    );
    for (file, text) in [
        ("etc/passwd".to_owned(), "shop:x:54321:54321::/:/bin/sh\n"),
        (
            "etc/docker/daemon.json".to_owned(),
            r#"{"data-root": "/data"}"#,
        ),
        (
            format!("data/containers/{id}/config.v2.json"),
            r#"{"Name": "/cart-1"}"#,
        ),
    ] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    symlink(program.path(), root.path().join("app")).unwrap();
    let config = exact("targets: {name: '{{user}}/{{container}}', exe: /app, user: shop}");
    let exporter = Launch::new(&config)
        .arg("--path.rootfs")
        .arg(root.path())
        .start()
        .unwrap();
    let container = cgroups.child(&format!("docker-{id}.scope"));
    let _workload = program.start_after(&format!(
        "cgroup {} user 54321 touch 1000",
        container.folder()
    ));
    let scrape = exporter.scrape();
    scrape.assert_touched("shop/cart-1", 1000);
    let labels = [("container", &id[..12]), ("container_name", "cart-1")];
    assert_eq!(scrape.value("cpucache_container_processes", &labels), 1.0);
}

#[test]
fn a_child_is_in_the_v1_cgroup_of_the_thread_that_forked_it() {
    let program = Program::new();
    let is_v1 = |cgroup: &Cgroup| Path::new(cgroup.folder()).join("tasks").exists();
    let Some(cgroup) = Hierarchy::all().iter().map(Hierarchy::scratch).find(is_v1) else {
        return skip("needs cgroup v1");
    };
    let exporter =
        Exporter::exact(&format!("targets: {{name: t, cgroup: {}}}", cgroup.path())).unwrap();
    let mut workload = program.start_after("threads 1");
    let threads = Process::new(workload.pid() as i32)
        .unwrap()
        .tasks()
        .unwrap();
    let worker = threads
        .flatten()
        .find(|thread| thread.tid != thread.pid)
        .unwrap();
    fs::write(
        Path::new(cgroup.folder()).join("tasks"),
        worker.tid.to_string(),
    )
    .unwrap();
    workload.run("fork 1 touch 20000");
    exporter.scrape().assert_touched("t", 20_000);
}

#[test]
fn a_service_displaces_the_targets_of_brief_processes_and_no_total_falls() {
    let program = Program::new();
    let Some(exporter) = Exporter::exact(&format!(
        "targets: {{name: '{{{{comm}}}}', exe: {program}}}"
    )) else {
        return;
    };
    let mut parent = program.start();
    parent.run("fork 600 rename brief{} touch 10");
    let _first = program.start_after("rename first touch 1000");
    let full = exporter.scrape();
    full.assert_touched("first", 1000);
    let all = full.sum("cpucache_target_page_faults_total", &[]);
    full.assert_faults(all, parent.children().faults + 1000.0..);

    // Now every empty target has been scraped. One of them makes room, and returns.
    let _second = program.start_after("rename second touch 2000");
    let scrape = exporter.scrape();
    scrape.assert_touched("second", 2000);
    assert!(scrape.targets().len() <= 501);
    let displaced = full
        .targets()
        .into_iter()
        .find(|name| !scrape.targets().contains(name))
        .unwrap();
    let _returned = program.start_after(&format!("rename {displaced} touch 3"));
    assert!(exporter.scrape().faults(displaced) >= full.faults(displaced) + 3.0);
}

#[test]
fn a_command_line_that_cannot_be_read_stops_no_scrape_and_costs_no_count() {
    if !privileged() || !installed("unshare") {
        return;
    }
    let (program, folder) = (Program::new(), tempfile::tempdir().unwrap());
    let mut workload = program.start();
    // For the exporter alone, the file is a pipe that nobody writes to.
    let (pipe, pid) = (folder.path().join("pipe"), workload.pid());
    let hang = format!(
        "mkfifo {0} && mount --bind {0} /proc/{pid}/cmdline && exec \"$@\"",
        pipe.display()
    );
    let wrapper = ["unshare", "--mount", "sh", "-c", &hang, "sh"];
    let exporter = Launch::under(&wrapper, &exact("targets: {name: t, comm: nothing}"))
        .start()
        .unwrap();
    fs::write(
        exporter.config_path(),
        exact(&format!(
            "targets: {{name: t, cmdline: '{program} listen'}}"
        )),
    )
    .unwrap();
    exporter.signal(Signal::HUP);
    eventually("the reload", || {
        assert_eq!(
            [exporter.get("/healthz").0, exporter.get("/metrics").0],
            [200; 2]
        );
        exporter
            .log()
            .contains("configuration reloaded")
            .then_some(())
    });
    exporter.wait_for_log(&format!("process {pid} does not give up its command line"));
    workload.run("touch 1000");
    exporter
        .scrape_until("the process", |now| now.faults("t") >= 1000.0)
        .assert_touched("t", 1000);
}
