//! Each process counts toward the right target, also when it changes or hides.

mod changes;

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn each_selector_matches_processes_from_before_and_after_the_start() {
    let long = Program::named(&format!("{}-has-a-long-name", unique_name()));
    let [base, path, linked, plain] = [(); 4].map(|()| Program::new());
    let link = format!("{}-link", linked.path());
    symlink(linked.path(), &link).unwrap();
    let padding = format!("tag {}", "x".repeat(30_000));
    let start_all = || {
        [
            long.start(),
            base.start_after("rename disguised"),
            path.start(),
            linked.start(),
            plain.start_after(&format!("{padding} tag /srv/cart.jar tag {plain}")),
            // Only one of the two patterns holds for this one.
            plain.start_after("tag /srv/cart.jar"),
        ]
    };
    let earlier = start_all();
    let Some(exporter) = Exporter::exact(&format!(
        r"targets:
          - {{name: long, comm: [no-such-name, {long}]}}
          - {{name: 'base/{{{{exe}}}}/{{{{comm}}}}', exe: {base}}}
          - {{name: path, exe: '{}'}}
          - {{name: linked, exe: '{link}'}}
          - {{name: 'jar/{{{{app}}}}', comm: {plain}, cmdline: ['tag \S*?(?P<app>[a-z]+)\.jar', 'tag {plain} ']}}
          - {{name: second, comm: {plain}}}",
        path.path()
    )) else {
        return;
    };
    let mut workloads: Vec<_> = earlier.into_iter().chain(start_all()).collect();
    workloads
        .iter_mut()
        .for_each(|workload| _ = workload.run("touch 1000"));
    let scrape = exporter.scrape();
    for target in [
        "long",
        &format!("base/{base}/disguised"),
        "path",
        "linked",
        "jar/cart",
        "second",
    ] {
        scrape.assert_touched(target, 2000);
        assert_eq!(
            (
                scrape.target("processes", target),
                scrape.process_series(&[("target", target)])
            ),
            (2.0, 2)
        );
    }
}

#[test]
fn another_users_executable_matches_even_after_its_file_is_gone() {
    if !privileged() {
        return;
    }
    let program = Program::new();
    let mut workload = program.start_after(&format!("user {NOBODY}"));
    fs::remove_file(program.path()).unwrap();
    let Some(exporter) =
        Exporter::exact(&format!("targets: {{name: t, exe: '{}'}}", program.path()))
    else {
        return;
    };
    workload.run("touch 1000");
    exporter.scrape().assert_touched("t", 1000);
}

#[test]
fn descendants_count_toward_an_ancestor_unless_they_match_or_it_says_no() {
    let [parent, loner, own, stranger] = [(); 4].map(|()| Program::new());
    let exec_stranger = format!("exec {}", stranger.path());
    let mut earlier = parent.start_after(&format!("fork 1 {exec_stranger} fork 1"));
    let Some(exporter) = Exporter::exact(&format!(
        "targets:
          - {{name: parent, comm: {parent}}}
          - {{name: loner, comm: {loner}, children: false}}
          - {{name: own, comm: {own}, per_process: false}}"
    )) else {
        return;
    };
    earlier.run("touch 1000");
    exporter.scrape().assert_touched("parent", 1000);

    // A daemon's double fork, after which init is the parent.
    let _daemon = parent.start_after(&format!("orphan {exec_stranger} orphan touch 2000"));
    let _matching = parent.start_after(&format!("fork 1 exec {} touch 4000", own.path()));
    let _unfollowed = loner.start_after(&format!("fork 1 {exec_stranger} touch 8000"));
    let scrape = exporter.scrape();
    scrape.assert_faults(scrape.faults("parent"), 3000.0..3500.0);
    scrape.assert_touched("own", 4000);
    scrape.assert_touched("loner", 0);
    assert_eq!(
        (
            scrape.target("processes", "own"),
            scrape.process_series(&[("target", "own")])
        ),
        (1.0, 0)
    );
}

#[test]
fn after_an_exec_or_a_rename_later_counts_go_to_the_new_target() {
    let [first, second] = [(); 2].map(|()| Program::new());
    let (third, unfollowed) = (unique_name(), unique_name());
    let Some(exporter) = Exporter::exact(&format!(
        "targets:
          - {{name: first, comm: {first}, children: false}}
          - {{name: second, comm: {second}, children: false}}
          - {{name: third, comm: {third}, children: false}}"
    )) else {
        return;
    };
    // All within one time slice or so, with no collection in between.
    let mut workload = first.start_after(&format!(
        "touch 1000 exec {} touch 2000 rename {unfollowed} touch 500 rename {third} touch 3000",
        second.path()
    ));
    // Only the main thread's name is the process's.
    workload.run(&format!("threads 1 rename {first} touch 1000"));
    workload.run(&format!("rename {second} touch 1000"));
    let scrape = exporter.scrape();
    for (target, pages, alive) in [
        ("first", 1000, 0.0),
        ("second", 3000, 1.0),
        ("third", 4000, 0.0),
    ] {
        scrape.assert_touched(target, pages);
        assert_eq!(scrape.target("processes", target), alive);
    }
}

#[test]
fn after_a_move_later_counts_go_to_the_new_cgroups_target() {
    let program = Program::new();
    for hierarchy in Hierarchy::all() {
        let root = hierarchy.scratch();
        let [a, below_a, ab] = ["a", "a/below", "ab"].map(|name| root.child(name));
        let mut workload = program.start_after(&format!("cgroup {}", below_a.folder()));
        let targets = format!(
            "targets: [{{name: a, cgroup: {}}}, {{name: ab, cgroup: {}/}}]",
            a.path(),
            ab.path()
        );
        let exporter = Exporter::exact(&targets).unwrap();
        workload.run(&format!(
            "touch 1000 cgroup {} touch 2000 cgroup {} touch 500",
            ab.folder(),
            root.folder()
        ));
        // Moved by another process this time.
        a.add(workload.pid());
        workload.run("fork 1 touch 4000");
        let scrape = exporter.scrape();
        scrape.assert_touched("a", 5000);
        scrape.assert_touched("ab", 2000);
    }
}

#[test]
fn a_process_that_retitles_itself_or_changes_user_is_looked_at_again() {
    let (program, role) = (Program::new(), unique_name());
    let Some(exporter) = Exporter::exact(&format!(
        "targets:
          - {{name: worker, cmdline: '^{role}: worker'}}
          - {{name: 'of/{{{{user}}}}', comm: {program}}}"
    )) else {
        return;
    };
    let mut workloads = [format!("title {role}:%20worker"), "user 54321".to_owned()]
        .map(|it| program.start_after(&it));
    exporter.scrape_until("both changes", |now| {
        ["worker", "of/54321"]
            .iter()
            .all(|name| now.get("cpucache_target_processes", &[("target", name)]) == Some(1.0))
    });
    workloads
        .iter_mut()
        .for_each(|workload| _ = workload.run("touch 1000"));
    let scrape = exporter.scrape();
    scrape.assert_touched("worker", 1000);
    scrape.assert_touched("of/54321", 1000);
}

#[test]
fn a_reused_pid_inherits_nothing() {
    let [init, named] = [(); 2].map(|()| Program::new());
    let Some(mut namespace) = PidNamespace::new(&init) else {
        return;
    };
    namespace.init.run("fork-as 4242 listen");
    let targets =
        format!("targets: [{{name: listed, pids: '4242'}}, {{name: named, comm: {named}}}]");
    let exporter = namespace.exporter(&exact(&targets));
    let init = &mut namespace.init;
    init.run("touch 1000");
    let scrape = exporter.scrape();
    scrape.assert_faults(
        scrape.sum("cpucache_process_page_faults_total", &[("pid", "4242")]),
        1000.0..,
    );
    init.run("leave");
    init.run("fork-as 4242 touch 2000");

    // The second has the pid and the name of the first, so it replaces that one's series.
    for pages in [4000.0, 500.0] {
        init.run(&format!(
            "fork-as 4242 exec {} touch {pages} listen",
            named.path()
        ));
        let scrape = exporter.scrape();
        let own = scrape.value(
            "cpucache_process_page_faults_total",
            &[("pid", "4242"), ("target", "named")],
        );
        scrape.assert_faults(own, pages..pages + 200.0);
        init.run("leave");
    }
    let scrape = exporter.scrape();
    scrape.assert_touched("listed", 1000);
    scrape.assert_touched("named", 4500);
}

#[test]
fn any_name_leaves_the_output_valid() {
    let program = Program::new();
    let Some(exporter) = Exporter::exact(&format!(
        "targets: {{name: '{{{{comm}}}}', exe: {program}}}"
    )) else {
        return;
    };
    let names = [
        ("a%22b", "a\"b"),
        ("a%5c", "a\\"),
        ("a%0ab%201", "a\nb 1"),
        ("%22}%201%0ax{", "\"} 1\nx{"),
        ("a)%20R%201%20(", "a) R 1 ("),
        ("<b>{{exe}}", "<b>{{exe}}"),
        // Two names that become the same text must not make the same series twice.
        ("a%ff", "a\u{fffd}"),
        ("a%fe", "a\u{fffd}"),
        // The kernel cuts this one inside a character.
        ("éééééééé", "ééééééé\u{fffd}"),
    ];
    let workloads = names.map(|(name, _)| program.start_after(&format!("rename {name} touch 100")));
    let mut twin = program.start_after("rename b%ff");
    exporter.scrape();
    twin.run("rename b%fe touch 100");
    let _nameless = program.start_after("rename %00 touch 100");
    let scrape = exporter.scrape();
    for ((_, label), workload) in names.iter().zip(&workloads) {
        let labels = [
            ("target", *label),
            ("comm", label),
            ("pid", &workload.pid().to_string()),
        ];
        scrape.assert_faults(
            scrape.value("cpucache_process_page_faults_total", &labels),
            100.0..,
        );
    }
    assert!(!scrape.targets().contains(&""));
    assert!(!exporter.get("/").1.contains("<b>{{"));
}

#[test]
fn limits_cut_series_but_no_count_and_spare_the_configured_targets() {
    let [flood, service] = [(); 2].map(|()| Program::new());
    let Some(exporter) = Exporter::exact(&format!(
        "targets: [{{name: service, comm: {service}}}, {{name: '{{{{comm}}}}', exe: {flood}}}]
max_processes: 6
max_targets: 3"
    )) else {
        return;
    };
    let _flood: Vec<_> = (0..12)
        .map(|n| flood.start_after(&format!("user {NOBODY} rename name{n} touch 1000")))
        .collect();
    let full = exporter.scrape();
    assert_eq!(full.process_series(&[]), 6);
    assert!(full.value("cpucache_sampler_processes_in_other", &[]) >= 9.0);

    let late = service.start_after("touch 2000");
    let scrape = exporter.scrape();
    scrape.assert_faults(scrape.process("page_faults_total", late.pid()), 2000.0..);
    assert_eq!(scrape.process_series(&[]), 6);
    assert_eq!(
        scrape.value("cpucache_sampler_processes_over_limit", &[]),
        7.0
    );
    assert!(scrape.targets().len() <= 5, "{:?}", scrape.targets());
    let made = scrape
        .targets()
        .into_iter()
        .filter(|name| name.starts_with("name") || *name == "other");
    scrape.assert_faults(
        made.map(|name| scrape.faults(name)).sum(),
        12_000.0..13_000.0,
    );
}

#[test]
fn one_target_of_a_template_cannot_take_every_series_from_another() {
    let program = Program::new();
    let config = format!("targets: {{name: '{{{{comm}}}}', exe: {program}}}\nmax_processes: 4");
    let Some(exporter) = Exporter::exact(&config) else {
        return;
    };
    let _many: Vec<_> = (0..6).map(|_| program.start_after("rename many")).collect();
    exporter.scrape();
    let _late = program.start_after("rename late");
    let scrape = exporter.scrape();
    assert_eq!(
        ["many", "late"].map(|target| scrape.process_series(&[("target", target)])),
        [3, 1]
    );
}

#[test]
fn a_name_that_a_process_chose_does_not_put_it_in_a_configured_target() {
    let [service, stranger] = [(); 2].map(|()| Program::new());
    let targets = format!(
        "targets: [{{name: db, exe: '{}'}}, {{name: '{{{{comm}}}}', exe: {stranger}}}]",
        service.path()
    );
    let Some(exporter) = Exporter::exact(&targets) else {
        return;
    };
    let _workloads = [
        service.start_after("touch 1000"),
        stranger.start_after("rename db touch 5000"),
    ];
    let scrape = exporter.scrape();
    scrape.assert_touched("db", 1000);
    scrape.assert_touched("other/db", 5000);
}

#[test]
fn the_first_process_of_a_namespace_is_found_like_any_other() {
    let Some(mut namespace) = PidNamespace::new(&Program::new()) else {
        return;
    };
    let exporter = namespace.exporter(&exact("targets: {name: init, pids: 1, children: false}"));
    namespace.init.run("touch 1000");
    exporter.scrape().assert_touched("init", 1000);
}

#[test]
fn a_process_that_renames_itself_without_pause_ends_up_under_its_last_name() {
    let (program, last) = (Program::new(), unique_name());
    let targets =
        format!("targets: [{{name: last, comm: {last}}}, {{name: rest, exe: {program}}}]");
    let Some(exporter) = Exporter::exact(&targets) else {
        return;
    };
    let mut workload = program.start();
    workload.run("repeat 5000 rename n{} touch 1");
    let usage = workload.run(&format!("rename {last}"));
    let scrape = exporter.scrape_until("the last name", |now| {
        now.target("processes", "last") == 1.0
    });
    scrape.assert_faults(
        scrape.faults("last") + scrape.faults("rest"),
        near(usage.faults, 0.01),
    );
    assert_eq!(scrape.value("cpucache_sampler_lost_events_total", &[]), 0.0);
}

#[test]
fn a_deep_cgroup_is_still_below_its_ancestor() {
    let Some(root) = Cgroup::scratch() else {
        return;
    };
    let (program, deep) = (Program::new(), root.child(&"d/".repeat(40)));
    let deepest_selector = deep
        .path()
        .split('/')
        .take(16)
        .collect::<Vec<_>>()
        .join("/");
    let start = || program.start_after(&format!("cgroup {}", deep.folder()));
    let earlier = start();
    let exporter =
        Exporter::exact(&format!("targets: {{name: t, cgroup: {deepest_selector}}}")).unwrap();
    [earlier, start()]
        .iter_mut()
        .for_each(|workload| _ = workload.run("touch 1000"));
    exporter.scrape().assert_touched("t", 2000);
}

#[test]
fn units_wildcards_users_and_exceptions_select_and_name_targets() {
    let Some(root) = Cgroup::scratch() else {
        return;
    };
    let (program, at) = (Program::new(), root.path());
    let places = [
        ("system.slice/web.service/worker", "", "web"),
        (
            "system.slice/system-job.slice/job@a.service",
            "",
            "job@a.service",
        ),
        (
            "system.slice/system-job.slice/job@b.service",
            "user 54321",
            "guest",
        ),
        (
            "system.slice/system-job.slice/job@c.service",
            "rename proxy",
            "rest",
        ),
        ("tenants/blue-1/db", "", &format!("{at}/tenants/blue-1/db")),
        ("tenants/x/blue-1", "", "rest"),
        ("lxc.payload.box/system.slice/web.service", "", "box"),
    ];
    let cgroups = places.map(|(path, ..)| root.child(path));
    let config = format!(
        "targets:
          - {{name: web, comm: {program}, unit: web}}
          - {{name: '{{{{unit}}}}', cgroup: {at}, unit: 'job@*', except: [{{user: 54321}}, {{comm: proxy}}]}}
          - {{name: guest, cgroup: {at}, user: [54321]}}
          - {{name: '{{{{cgroup}}}}', cgroup: '{at}/*/blue-?'}}
          - {{name: '{{{{container}}}}', cgroup: '{at}/lxc.payload.*'}}
          - {{name: rest, cgroup: {at}}}"
    );
    let exporter = Exporter::exact(&config).unwrap();
    let start = |(cgroup, (_, steps, _)): (&Cgroup, &(_, &str, _))| {
        // Moved from here, since only root could move itself.
        let mut workload = program.start_after(steps);
        cgroup.add(workload.pid());
        workload.run("touch 1000");
        workload
    };
    let _workloads: Vec<_> = cgroups.iter().zip(&places).map(start).collect();
    let scrape = exporter.scrape();
    let listed = stdout_of(
        cpucache()
            .args(["check", "--config"])
            .arg(exporter.config_path())
            .run(),
    );
    for (.., target) in places {
        let processes = places.iter().filter(|place| place.2 == target).count();
        scrape.assert_touched(target, 1000 * processes as u32);
        assert!(
            listed.contains(&format!("\n{target}: {processes} process")),
            "{listed}"
        );
    }
    let labels = [("container", "box"), ("container_name", "box")];
    assert_eq!(scrape.value("cpucache_container_processes", &labels), 1.0);
}

#[test]
fn a_private_pid_namespace_is_named_in_the_log() {
    if let Some(namespace) = PidNamespace::new(&Program::new()) {
        namespace.exporter("").wait_for_log("--pid=host");
    }
}

#[test]
fn a_selector_that_can_never_match_is_logged_and_the_other_targets_count() {
    let program = Program::new();
    let Some(exporter) = Exporter::exact(&format!(
        "targets: [{{name: a, exe: ['^etcd$', '!proxy']}}, {{name: b, cgroup: redis.service}}, {{name: t, comm: {program}}}]"
    )) else {
        return;
    };
    exporter.wait_for_log("`exe: ^etcd$` can never match");
    exporter.wait_for_log("write `unit: redis.service`");
    let _workload = program.start_after("touch 1000");
    exporter.scrape().assert_touched("t", 1000);
}
