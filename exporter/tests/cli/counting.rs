//! Counts agree with known answers, with `getrusage` and with `perf stat`.

use std::process::Command;

use crate::support::*;

fn following(program: &Program, settings: &str) -> Option<Exporter> {
    Exporter::exact(&format!(
        "targets: [{{name: t, comm: {program}}}]\n{settings}"
    ))
}

/// What the target `t` and the process gained during some steps, and what `getrusage` gained.
struct Gain {
    before: Scrape,
    after: Scrape,
    usage: Usage,
    stolen_seconds: f64,
}

impl Gain {
    fn of(exporter: &Exporter, workload: &mut Workload, steps: &str) -> Self {
        // The first report itself takes page faults, so start from a later one.
        let (start, before, stolen) = (workload.run(""), exporter.scrape(), stolen_seconds());
        let usage = workload.run(steps) - start;
        Self {
            before,
            after: exporter.scrape(),
            usage,
            stolen_seconds: stolen_seconds() - stolen,
        }
    }

    fn target(&self, family: &str) -> f64 {
        self.after.target(family, "t") - self.before.target(family, "t")
    }

    fn process(&self, family: &str, pid: u32) -> f64 {
        self.after.process(family, pid) - self.before.process(family, pid)
    }
}

#[test]
fn fresh_pages_are_page_faults_in_one_thread_or_eight_whoever_started_first() {
    let program = Program::new();
    let earlier = program.start_after("touch 3000");
    let Some(exporter) = following(&program, "") else {
        return;
    };
    assert!(exporter.scrape().faults("t") < 10.0, "counts start at zero");
    for mut workload in [earlier, program.start()] {
        for steps in ["touch 16000", "threads 8 touch 2000"] {
            let gain = Gain::of(&exporter, &mut workload, steps);
            for counted in [
                gain.target("page_faults_total"),
                gain.process("page_faults_total", workload.pid()),
            ] {
                gain.after.assert_faults(counted, near(16000.0, 0.01));
                gain.after
                    .assert_faults(counted, near(gain.usage.faults, 0.001));
            }
        }
    }
}

#[test]
fn a_whole_life_agrees_with_perf_stat() {
    let program = Program::new();
    let Some(exporter) = installed("perf").then(|| following(&program, "")).flatten() else {
        return;
    };
    let perf = [
        "stat",
        "-x,",
        "--log-fd=1",
        "-e",
        "page-faults",
        &program.path(),
        "threads",
        "4",
        "touch",
        "2500",
    ];
    let report = stdout_of(Command::new("perf").args(perf).run());
    let (scrape, perfs) = (
        exporter.scrape(),
        report.split(',').next().unwrap().trim().parse().unwrap(),
    );
    scrape.assert_faults(scrape.faults("t"), near(perfs, 0.001));
}

#[test]
fn with_no_configuration_every_process_is_followed_by_name() {
    let Some(exporter) = Exporter::start("") else {
        return;
    };
    let program = Program::new();
    let workload = program.start();
    let scrape = exporter.scrape();
    assert!(scrape.process("cpu_seconds_total", workload.pid()) > 0.0);
    assert_eq!(scrape.target("processes", program.name()), 1.0);
    assert!(
        !scrape
            .targets()
            .iter()
            .any(|name| name.starts_with("kworker") || name.starts_with("swapper"))
    );
}

#[test]
fn cpu_time_and_context_switches_agree_with_getrusage() {
    let program = Program::new();
    let Some(exporter) = following(&program, "") else {
        return;
    };
    let mut workload = program.start();
    let gain = Gain::of(
        &exporter,
        &mut workload,
        "threads 2 repeat 50 spin 3 sleep 0.1",
    );
    let (counted, used) = (gain.target("cpu_seconds_total"), gain.usage.cpu_seconds);
    assert!(
        (0.9 * used..1.1 * used + gain.stolen_seconds).contains(&counted),
        "{counted} s for {used} s"
    );

    // The two disagree on a few switches, as a thread ends and around a report.
    let gain = Gain::of(&exporter, &mut workload, "threads 2 repeat 500 sleep 0.2");
    assert_near(
        gain.target("context_switches_total"),
        gain.usage.switches,
        0.02,
    );
    assert_near(
        gain.process("context_switches_total", workload.pid()),
        gain.usage.switches,
        0.02,
    );
}

#[test]
fn cache_events_come_out_under_their_level_and_kind() {
    let program = Program::new();
    let mapping =
        "cache_events: {l1: {access: page-faults, miss: minor-faults}, llc: {miss: major-faults}}";
    let Some(exporter) = following(&program, mapping) else {
        return;
    };
    let _workload = program.start_after("touch 10000");
    let scrape = exporter.scrape();
    for scope in ["target", "process"] {
        let reads = |level, kind| {
            scrape.value(
                &format!("cpucache_{scope}_reads_total"),
                &[("level", level), ("kind", kind)],
            )
        };
        assert_eq!(reads("l1", "access"), scrape.faults("t"));
        scrape.assert_faults(reads("l1", "miss"), near(10000.0, 0.01));
        assert!(reads("llc", "miss") < 100.0);
    }
}

#[test]
fn a_sleeper_is_charged_for_neither_idle_time_nor_a_busy_neighbour() {
    let (sleeper, neighbour) = (Program::new(), Program::new());
    let Some(exporter) = following(&sleeper, "events: cpu-clock") else {
        return;
    };
    let pin = format!("pin {}", last_cpu());
    let (mut workload, mut busy) = (sleeper.start_after(&pin), neighbour.start_after(&pin));
    for beside in ["", "touch 20000 spin 150"] {
        busy.send(beside);
        let gain = Gain::of(&exporter, &mut workload, "repeat 20 sleep 15");
        busy.wait();
        let most = gain.usage.cpu_seconds + gain.stolen_seconds + 0.03;
        assert!(
            gain.target("cpu_seconds_total") < most,
            "{}",
            gain.target("cpu_seconds_total")
        );
        assert!(
            (1e-6..most).contains(&(gain.target("events_total") / 1e9)),
            "{} ns",
            gain.target("events_total")
        );
        gain.after
            .assert_faults(gain.target("page_faults_total"), ..=gain.usage.faults + 5.0);
    }
}

#[test]
fn a_pinned_task_that_never_sleeps_advances_between_scrapes() {
    let program = Program::new();
    let mut workload = program.start_after(&format!("pin {}", last_cpu()));
    // It is on its CPU before the exporter starts.
    workload.send("repeat 60000 touch 1 spin 1");
    let Some(exporter) = following(&program, "") else {
        return;
    };
    let faults_so_far = || {
        procfs::process::Process::new(workload.pid() as i32)
            .unwrap()
            .stat()
            .unwrap()
            .minflt as f64
    };
    let (first, start) = (exporter.scrape(), faults_so_far());
    let mut cpu_seconds = first.target("cpu_seconds_total", "t");
    for _ in 0..3 {
        let earlier = faults_so_far();
        let known = eventually("more work", || {
            Some(faults_so_far()).filter(|now| *now > earlier + 20.0)
        });
        let scrape = exporter.scrape();
        scrape.assert_faults(scrape.faults("t") - first.faults("t"), known - start..);
        assert!(scrape.target("cpu_seconds_total", "t") > cpu_seconds + 0.015);
        cpu_seconds = scrape.target("cpu_seconds_total", "t");
    }
}

#[test]
fn a_thousand_brief_processes_are_all_in_the_total_by_any_selector() {
    const PAGES: f64 = 100.0;
    let [spawner, by_comm, by_exe, by_cmdline] = [(); 4].map(|()| Program::new());
    let Some(exporter) = Exporter::exact(&format!(
        "targets:
          - {{name: comm, comm: {by_comm}}}
          - {{name: exe, exe: {by_exe}}}
          - {{name: cmdline, cmdline: 'tag {by_cmdline}$'}}
          - {{name: spawner, comm: {spawner}, children: false}}"
    )) else {
        return;
    };
    let mut workload = spawner.start();
    for (target, program) in [("comm", by_comm), ("exe", by_exe), ("cmdline", by_cmdline)] {
        let (start, before) = ((workload.usage(), workload.children()), exporter.scrape());
        let own = workload.run(&format!(
            "fork 1000 exec {} touch {PAGES} tag {program}",
            program.path()
        )) - start.0;
        let (children, after) = (workload.children() - start.1, exporter.scrape());
        // Until its exec, a child goes by the spawner's name.
        let before_exec = after.faults("spawner") - before.faults("spawner") - own.faults;
        after.assert_faults(after.faults(target), 1000.0 * PAGES..);
        let known = children.faults;
        after.assert_faults(after.faults(target) + before_exec, near(known, 0.01));
        assert_eq!(after.process_series(&[("target", target)]), 0);
        assert_eq!(after.target("processes", target), 0.0);
    }
}

#[test]
fn every_thread_counts_when_the_main_one_exits_or_another_one_execs() {
    let (program, next) = (Program::new(), Program::new());
    let targets = format!("targets: [{{name: t, comm: {program}}}, {{name: next, comm: {next}}}]");
    let Some(exporter) = Exporter::exact(&targets) else {
        return;
    };
    let mut workload = program.start();
    workload.run("outlive listen");
    workload.run("touch 2000");
    let scrape = exporter.scrape();
    scrape.assert_touched("t", 2000);
    assert_eq!(scrape.target("processes", "t"), 1.0);

    workload.run(&format!("threads 1 exec {} touch 4000 listen", next.path()));
    let scrape = exporter.scrape();
    scrape.assert_touched("t", 2000);
    scrape.assert_touched("next", 4000);
    assert_eq!(
        [
            scrape.target("processes", "t"),
            scrape.target("processes", "next")
        ],
        [0.0, 1.0]
    );
}

#[test]
fn an_exited_process_keeps_its_final_count_for_a_while_and_its_target_for_good() {
    let program = Program::new();
    let Some(exporter) = following(&program, "keep_exited: 1h") else {
        return;
    };
    let mut workload = program.start();
    let parent = workload.pid().to_string();
    workload.run("fork 1 listen");
    let child = workload.pid();
    workload.send("touch 1000 crowd 50 sleep 300");
    exporter.scrape();
    workload.wait();
    workload.run("touch 1000");
    workload.run("leave");
    let scrape = exporter.scrape();
    scrape.assert_faults(scrape.process("page_faults_total", child), 2000.0..);
    assert_eq!(scrape.target("processes", "t"), 1.0);

    exporter.reload(&exact(&format!(
        "targets: [{{name: t, comm: {program}}}]\nkeep_exited: 100ms"
    )));
    let later = exporter.scrape_until("the children's series to go", |now| {
        now.samples
            .iter()
            .all(|sample| ["", &parent].contains(&sample.label("pid")))
    });
    assert_eq!(later.process_series(&[]), 1);
    assert!(later.faults("t") >= scrape.faults("t"));
}

#[test]
fn nothing_is_counted_on_an_excluded_cpu() {
    if last_cpu() == 0 {
        return skip("needs two CPUs");
    }
    let program = Program::new();
    let Some(exporter) = following(&program, &format!("exclude_cpus: {}", last_cpu())) else {
        return;
    };
    let _workload = program.start_after(&format!("pin {} touch 5000 pin 0 touch 1000", last_cpu()));
    exporter.scrape().assert_touched("t", 1000);
}

#[test]
fn a_hardware_counter_either_counts_or_is_absent_with_a_reason() {
    let program = Program::new();
    let Some(exporter) = following(&program, "") else {
        return;
    };
    let mut workload = program.start();
    let reason = |scrape: &Scrape, counter| {
        let available = scrape.select("cpucache_counter_available", &[("counter", counter)])[0];
        assert_eq!(
            available.value == 1.0,
            available.label("reason").is_empty(),
            "{available:?}"
        );
        available.label("reason").to_owned()
    };
    let count =
        |scrape: &Scrape, counter| scrape.get(&format!("cpucache_target_{counter}_total"), &[]);
    // On a small or shared PMU, it takes the exporter seconds to find groups that run.
    workload.send("repeat 100000 spin 1 sleep 1");
    let scrape = exporter.scrape_until("a count or a reason", |now| {
        ["cycles", "instructions"]
            .into_iter()
            .all(|it| count(now, it) > Some(1e6) || !reason(now, it).is_empty())
    });
    for counter in ["cycles", "instructions"]
        .into_iter()
        .filter(|counter| !reason(&scrape, counter).is_empty())
    {
        skip(&format!(
            "needs a PMU that counts {counter}; checked their absence"
        ));
        assert_eq!(count(&scrape, counter), None);
    }
    if reason(&scrape, "cycles") == "no_pmu" {
        assert!(scrape.select("cpucache_target_reads_total", &[]).is_empty());
        assert_eq!(
            exporter
                .log()
                .lines()
                .filter(|line| line.contains("WARN") && line.contains("PMU"))
                .count(),
            1
        );
    }
}
