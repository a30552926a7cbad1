//! Churn, overload and faults. `tests/system/stress/run` runs these, one at a time.

mod watch;

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fs, thread};

use self::watch::{MAX_TARGETS, Watched};
use crate::support::*;

/// The short form does a tenth of the work.
fn scaled(full: u32) -> u32 {
    if is_long() { full } else { full / 10 }
}

fn unattributed(scrape: &Scrape) -> f64 {
    scrape.sum("cpucache_unattributed_page_faults_total", &[])
}

fn losses(scrape: &Scrape) -> f64 {
    scrape.value("cpucache_sampler_lost_events_total", &[])
        + scrape.value("cpucache_sampler_map_overflows_total", &[])
}

fn known_faults(workload: &Workload) -> f64 {
    workload.usage().faults + workload.children().faults
}

/// Compares with all the faults of all the targets but the bystander's.
#[track_caller]
fn assert_all_counted(scrape: &Scrape, known: f64) {
    let counted = scrape.sum("cpucache_target_page_faults_total", &[]) - scrape.faults("bystander");
    scrape.assert_faults(counted, near(known, 0.01));
}

#[test]
#[ignore = "stress"]
fn brief_processes_all_count_and_leave_nothing_behind() {
    let [spawner, brief] = [(); 2].map(|()| Program::new());
    let entries = format!(
        "{{name: brief, exe: {brief}, cmdline: touch}}, {{name: spawner, comm: {spawner}}}"
    );
    let Some(mut watched) = Watched::start(&entries) else {
        return;
    };
    let (mut workload, count) = (spawner.start(), scaled(100_000));
    let scrape = watched.during(|_| {
        _ = workload.run(&format!(
            "crowd 2 fork {} exec {} touch 50",
            count / 2,
            brief.path()
        ))
    });
    scrape.assert_faults(scrape.faults("brief"), f64::from(count) * 50.0..);
    assert_all_counted(&scrape, known_faults(&workload));
    drop(workload);
    watched.assert_back_at_baseline();
}

#[test]
#[ignore = "stress"]
fn a_flood_of_brief_threads_with_ever_new_names_stays_bounded_and_adds_up() {
    let program = Program::new();
    let entry = format!("{{name: t, comm: {program}, per_thread: true}}");
    let Some(mut watched) = Watched::start(&entry) else {
        return;
    };
    let mut workload = program.start();
    let scrape = watched.during(|_| {
        for round in 0..scaled(1000) {
            workload.run(&format!(
                "threads 100 rename r{round}t{{}}x touch 20 sleep 1"
            ));
        }
    });
    assert_all_counted(&scrape, known_faults(&workload));
    assert!(
        (60..=65).contains(
            &scrape
                .select("cpucache_thread_cpu_seconds_total", &[("target", "t")])
                .len()
        )
    );
    drop(workload);
    watched.assert_back_at_baseline();
}

#[test]
#[ignore = "stress"]
fn profiles_of_churn_that_are_finished_or_abandoned_cost_no_count_and_leave_nothing_behind() {
    let program = Program::new();
    let Some(mut watched) = Watched::start(&format!("{{name: t, exe: {program}}}")) else {
        return;
    };
    // A profile has a descriptor for each CPU, and a few for its worker.
    watched.connections += 12.0 + 2.0 * (last_cpu() + 1) as f64;
    let mut workload = program.start();
    let churn = format!("fork 150 exec {} touch 200", program.path());
    let scrape = watched.during(|exporter| {
        let path = "/debug/pprof/profile?seconds=1&event=cpu_clock";
        for _ in 0..scaled(30) {
            let mut abandoned = TcpStream::connect(exporter.address()).unwrap();
            write!(abandoned, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
            workload.run(&churn);
            drop(abandoned);
            workload.send(&churn);
            let status = eventually("the end of the abandoned profile", || {
                let status = http().get(exporter.url(path)).call().unwrap().status();
                (status != 429).then_some(status)
            });
            assert_eq!(status, 200);
            workload.wait();
        }
    });
    assert_all_counted(&scrape, known_faults(&workload));
    drop(workload);
    watched.assert_back_at_baseline();
    let workers = cpucache_pmu::descendants(watched.exporter.pid(), &[]).unwrap();
    assert_eq!(workers, [0_u32; 0]);
}

#[test]
#[ignore = "stress"]
fn pids_that_wrap_around_carry_nothing_over() {
    let (init, names) = (Program::new(), [unique_name(), unique_name()]);
    let entries = names
        .each_ref()
        .map(|name| format!("{{name: {name}, comm: {name}}}"))
        .join(", ");
    let Some(mut namespace) = PidNamespace::new(&init) else {
        return;
    };
    // This one is outside, and sees other pids for the same processes.
    let mut watched = Watched::start(&entries).unwrap();
    let inside = namespace.exporter(&exact(&format!("targets: [{entries}]\nkeep_exited: 1s")));
    let laps = scaled(200);
    let outside = watched.during(|_| {
        for _ in 0..laps {
            for (name, pages) in names.iter().zip([20, 200]) {
                namespace.init.run(&format!(
                    "repeat 100 fork-as 900{{}} rename {name} touch {pages}"
                ));
            }
        }
    });
    for scrape in [outside, inside.scrape()] {
        let [light, heavy] = names
            .each_ref()
            .map(|name| scrape.faults(name) / f64::from(laps * 100));
        assert!(light >= 20.0, "{light}");
        // Each process also takes the same few faults to exit.
        assert_near(heavy - light, 180.0, 0.01);
    }
    watched.assert_back_at_baseline();
}

#[test]
#[ignore = "stress"]
fn a_thousand_containers_come_and_go() {
    let Some(root) = Cgroup::scratch() else {
        return;
    };
    let program = Program::new();
    let mut watched = Watched::start(&format!("{{name: t, cgroup: {}}}", root.path())).unwrap();
    let mut workload = program.start_after(&format!("cgroup {}", root.folder()));
    let scrape = watched.during(|_| {
        for number in 0..scaled(3000).min(1000) {
            let container = root.child(&format!("docker-{number:012x}{}.scope", "0".repeat(52)));
            workload.run(&format!("fork 1 cgroup {} touch 100", container.folder()));
        }
    });
    assert_all_counted(&scrape, known_faults(&workload));
    drop(workload);
    watched.assert_back_at_baseline();
}

#[test]
#[ignore = "stress"]
fn a_user_who_floods_with_names_and_processes_crowds_out_no_configured_target() {
    let [flood, service] = [(); 2].map(|()| Program::new());
    let entries = format!(
        "{{name: service, exe: {service}}}, {{name: 'n{{{{n}}}}{{{{comm}}}}', exe: {flood}, cmdline: '(tag (?P<n>[0-9]+))?$'}}"
    );
    let Some(mut watched) = Watched::start(&entries) else {
        return;
    };
    let (mut workload, count) = (flood.start_after(&format!("user {NOBODY}")), scaled(20_000));
    let mut late = None;
    let scrape = watched.during(|exporter| {
        workload.run(&format!(
            "fork {count} exec /proc/self/exe rename %22%0a%ff{{}} touch 100 tag {{}}"
        ));
        workload.run(&format!("repeat {count} rename r{{}} touch 10"));
        workload.send("crowd 1000 rename %5c{} touch 20 sleep 3000");
        exporter.scrape_until("full limits", |now| {
            now.value("cpucache_sampler_processes_in_other", &[]) > 500.0
        });
        let late = late.insert(service.start_after("touch 2000"));
        exporter.scrape_until("the service's series", |now| {
            now.process_series(&[("pid", &late.pid().to_string())]) == 1
        });
        workload.wait();
    });
    scrape.assert_touched("service", 2000);
    assert!(scrape.targets().len() >= MAX_TARGETS);
    drop((workload, late));
    watched.assert_back_at_baseline();
}

#[test]
#[ignore = "stress"]
fn after_ten_seconds_stopped_during_churn_it_recovers_and_owns_up_to_its_losses() {
    const TAG_BYTES: usize = 30_000;
    let [spawner, survivor] = [(); 2].map(|()| Program::new());
    let entries = format!(
        "{{name: survivor, comm: {survivor}}}, {{name: churn, exe: {spawner}, cmdline: 'tag|listen'}}"
    );
    let Some(mut watched) = Watched::start(&entries) else {
        return;
    };
    let (mut workload, mut born_meanwhile, mut execs) = (spawner.start(), None, 0);
    let mut doomed = Some(survivor.start());
    let scrape = watched.during(|exporter| {
        let churn = format!(
            "fork 100 exec {} tag {} touch 300 fork 20",
            spawner.path(),
            "x".repeat(TAG_BYTES)
        );
        workload.run(&churn);
        exporter.signal(Signal::STOP);
        let resume = Instant::now() + Duration::from_secs(10);
        execs = 100;
        while Instant::now() < resume || execs < 1000 {
            workload.run(&churn);
            execs += 100;
        }
        // The ring is full by now, so neither of these is reported.
        (born_meanwhile, doomed) = (Some(survivor.start()), None);
        exporter.signal(Signal::CONT);
    });
    assert!(
        scrape.value("cpucache_sampler_lost_events_total", &[]) > 0.0,
        "the ring never filled"
    );
    assert!(
        scrape.value("cpucache_sampler_map_overflows_total", &[]) > 0.0,
        "no map filled"
    );
    let counted = scrape.faults("churn") + unattributed(&scrape);
    let known = known_faults(&workload);
    // Other processes of this machine may be among the unattributed.
    assert!(counted > 0.99 * known, "{counted} of {known}");
    assert!(scrape.faults("churn") < 1.01 * known_faults(&workload));

    // Until a scan, the one process of that target is the one whose exit was lost.
    let mut born_meanwhile = born_meanwhile.unwrap();
    let pid = born_meanwhile.pid().to_string();
    let before = watched.exporter.scrape_until("recovery", |now| {
        now.target("processes", "survivor") == 1.0
            && now.process_series(&[("target", "survivor"), ("pid", &pid)]) == 1
    });
    let start = known_faults(&workload);
    born_meanwhile.run("touch 5000");
    drop(born_meanwhile);
    workload.run("fork 100 touch 100");
    let after = watched.exporter.scrape();
    after.assert_faults(
        after.faults("survivor") - before.faults("survivor"),
        near(5000.0, 0.01),
    );
    after.assert_faults(
        after.faults("churn") - before.faults("churn"),
        near(known_faults(&workload) - start, 0.01),
    );
    assert_eq!(losses(&after), losses(&before));
    drop(workload);
    watched.assert_back_at_baseline();
}

#[test]
#[ignore = "stress"]
fn two_hundred_scrapers_are_served_beside_clients_that_stall() {
    let program = Program::new();
    let Some(mut watched) = Watched::start(&format!("{{name: t, comm: {program}}}")) else {
        return;
    };
    let mut workload = program.start();
    workload.send("crowd 300 sleep 600000");
    // With profiling on, each of the 260 clients takes two descriptors. Some are still closing.
    watched.connections = 2.0 * 300.0;
    watched.during(|exporter| {
        let requests = [
            "",
            "GET /metrics HTT",
            &"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n".repeat(100),
        ];
        let stall = |request: &&str| {
            let mut stream = TcpStream::connect(exporter.address()).unwrap();
            stream.write_all(request.as_bytes()).unwrap();
            stream
        };
        let _stalled: Vec<_> = requests.iter().cycle().take(60).map(stall).collect();
        let scrape_repeatedly = || {
            let mut faults = 0.0;
            for _ in 0..scaled(30) {
                let (status, body) = exporter.get("/metrics");
                assert_eq!(status, 200);
                let targets = body
                    .lines()
                    .filter(|line| line.starts_with("cpucache_target_"));
                let now = Scrape::parse(targets.collect::<Vec<_>>().join("\n"))
                    .target("page_faults_total", "bystander");
                assert!(now >= std::mem::replace(&mut faults, now));
            }
        };
        thread::scope(|scope| (0..200).for_each(|_| _ = scope.spawn(scrape_repeatedly)));
    });
    drop(workload);
    watched.assert_back_at_baseline();
}

/// Each kind of eBPF object: its key in `fdinfo`, and the command that finds the next id.
const BPF_OBJECTS: [(&str, libc::c_int); 3] = [("prog_id:", 11), ("map_id:", 12), ("link_id:", 31)];

fn bpf_objects_of(pid: u32) -> Vec<(libc::c_int, u32)> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let info: String = files
        .filter_map(|file| fs::read_to_string(file.ok()?.path()).ok())
        .collect();
    let ids = |(key, command)| {
        info.lines()
            .filter_map(move |it| Some((command, it.strip_prefix(key)?.trim().parse().ok()?)))
    };
    BPF_OBJECTS.into_iter().flat_map(ids).collect()
}

fn is_in_kernel(&(get_next_id, id): &(libc::c_int, u32)) -> bool {
    let mut start_and_next = [id - 1, 0];
    // SAFETY: the command reads the first word and writes the second, and the size is theirs.
    let found = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            get_next_id,
            &mut start_and_next,
            size_of::<[u32; 2]>(),
        )
    };
    found == 0 && start_and_next[1] == id
}

#[test]
#[ignore = "stress"]
fn kill_9_leaves_nothing_in_the_kernel_and_the_next_start_takes_the_same_port() {
    let [spawner, steady] = [(); 2].map(|()| Program::new());
    let entries = format!("{{name: steady, comm: {steady}}}, {{name: churn, comm: {spawner}}}");
    let Some(mut watched) = Watched::start(&entries) else {
        return;
    };
    let (mut churn, mut workload) = (spawner.start(), steady.start());
    churn.send("fork 50000 touch 10 sleep 1");
    watched.during(|_| ());
    let Watched {
        mut exporter,
        config,
        ..
    } = watched;
    for _ in 0..scaled(20) {
        let (address, objects) = (exporter.address(), bpf_objects_of(exporter.pid()));
        assert!(!objects.is_empty() && objects.iter().all(is_in_kernel));
        let _client = TcpStream::connect(address).unwrap();
        exporter.signal(Signal::HUP);
        exporter.signal(Signal::KILL);
        exporter.wait();
        exporter = Launch::new(&config).address(address).start().unwrap();
        workload.run("touch 1000");
        exporter.scrape().assert_touched("steady", 1000);
        eventually("the kernel to free everything", || {
            (!objects.iter().any(is_in_kernel)).then_some(())
        });
    }
}
