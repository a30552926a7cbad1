//! `cpucache hotspots`. Page faults stand in for misses, since every machine can sample them.

use std::os::unix::process::CommandExt;

use serde_json::json;

use super::*;

/// With this period the kernel drops no sample, however late the rings are read.
const FAULTS: &str = "hotspots -e page-faults --period 199 --stack-bytes 512";

#[test]
fn counts_are_events_and_stacks_need_no_frame_pointers() {
    let faults = Compiled::new("faults");
    let ranking = faults.json(&format!(
        "{FAULTS} --json --folded stacks -- PROGRAM 2000 10"
    ));
    assert_eq!(ranking["functions"][0]["function"], "inlined");
    assert_near(figure(&ranking, "inlined", "count"), 60_000.0, 0.05);
    assert_near(figure(&ranking, "few", "count"), 20_000.0, 0.1);
    assert_eq!(figure(&ranking, "compute", "count"), 0.0);
    assert_eq!(
        (&ranking["precision"], &ranking["whole_run"]),
        (&json!("exact"), &json!(true))
    );

    let line = &ranking["lines"][0];
    assert!(
        source_text(line).contains("the line with most faults"),
        "{line}"
    );
    let folded = fs::read_to_string(faults.file("stacks")).unwrap();
    let stack = folded
        .lines()
        .find(|it| it.contains(";main;one_round;many;inlined "));
    assert!(
        stack.is_some_and(|it| it.starts_with(&faults.name)),
        "{folded}"
    );
}

#[test]
fn the_timer_ranks_a_pointer_chase_above_arithmetic_that_takes_longer() {
    let waits = Compiled::new("waits");
    let time = waits.json("hotspots --json -e cpu-clock -- PROGRAM chase");
    assert_eq!(time["functions"][0]["function"], "arithmetic");

    let ranking = waits.json("hotspots --json --timer -- PROGRAM chase");
    assert_eq!(
        (&ranking["event"], &ranking["unit"]),
        (&json!("load_store_time"), &json!("nanoseconds"))
    );
    assert_eq!(ranking["functions"][0]["function"], "chase", "{ranking:#}");
    assert!(
        figure(&ranking, "arithmetic", "share") < 0.02,
        "{ranking:#}"
    );
    assert!(source_text(&ranking["lines"][0]).contains("the load that misses"));
}

#[test]
fn the_timer_ranks_column_order_above_row_order() {
    let ranking = Compiled::new("waits").json("hotspots --json --timer -- PROGRAM matrix 600");
    let [columns, rows] = ["by_columns", "by_rows"].map(|it| figure(&ranking, it, "count"));
    assert!(columns > 2.0 * rows && columns > 1e8, "{ranking:#}");
}

#[test]
fn a_baseline_shows_the_functions_that_changed() {
    let faults = Compiled::new("faults");
    let before = faults.json(&format!("{FAULTS} --json -- PROGRAM 2000 3"));
    fs::write(faults.file("before.json"), before.to_string()).unwrap();
    let compare = |rounds| {
        let words = format!("{FAULTS} --baseline before.json -- PROGRAM 2000 {rounds}");
        let text = stdout_of(faults.cpucache(&words).run());
        text.split_once("Against the baseline")
            .unwrap()
            .1
            .to_owned()
    };
    assert!(compare(3).contains("No function changed"));
    let changes = compare(9);
    assert!(
        changes.lines().nth(3).unwrap().starts_with("inlined"),
        "{changes}"
    );

    let other_event = faults
        .cpucache("hotspots --timer --baseline before.json -- PROGRAM 1")
        .run();
    assert!(refusal_of(other_event).contains("it is of `page-faults`"));
}

#[test]
fn a_recording_gives_the_counts_that_perf_reports() {
    if !installed("perf") {
        return;
    }
    let faults = Compiled::new("faults");
    let perf = |words: &str| {
        let mut command = Command::new("perf");
        stdout_of(
            command
                .current_dir(&faults.folder)
                .args(words.split(' '))
                .run(),
        )
    };
    let program = &faults.name;
    perf(&format!(
        "record -N -o perf.data -e page-faults:u -c 199 --call-graph dwarf,512 ./{program} 2000 5"
    ));
    let report =
        perf("report -i perf.data --stdio --no-children --no-inline -g none -F period,sym");
    let by_perf = |symbol: &str| -> f64 {
        let row = report
            .lines()
            .find(|row| row.split_whitespace().nth(2) == Some(symbol));
        row.unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let ranking = faults.json("hotspots --json -i perf.data");
    assert_eq!(figure(&ranking, "inlined", "count"), by_perf("many"));
    assert_eq!(figure(&ranking, "few", "count"), by_perf("few"));
    assert_eq!(ranking["lines"][0]["callers"][1], "one_round");

    let absent = refusal_of(faults.cpucache("hotspots -e cycles -i perf.data").run());
    assert!(absent.contains("Its events are: page-faults"), "{absent}");
}

#[test]
fn a_damaged_recording_program_or_baseline_gives_a_profile_or_an_error() {
    if !installed("perf") {
        return;
    }
    let faults = Compiled::new("faults");
    let record = "record -N -B -o perf.data -e page-faults:u -c 199 --call-graph dwarf,128";
    let mut perf = Command::new("perf");
    perf.current_dir(&faults.folder).args(record.split(' '));
    stdout_of(perf.arg(faults.path()).arg("1000").run());
    let baseline = faults.json("hotspots --json -n 0 -i perf.data").to_string();
    fs::write(faults.file("baseline"), baseline).unwrap();

    let (mut random, mut profiles) = (fastrand::Rng::with_seed(19), 0);
    let rounds = if is_long() { 1000 } else { 20 };
    for path in [
        faults.file("perf.data"),
        faults.path(),
        faults.file("baseline"),
    ] {
        let whole = fs::read(&path).unwrap();
        for round in 0..rounds {
            let mut bytes = whole.clone();
            for _ in 0..1 + whole.len() / 1000 {
                let byte = [random.u8(..), 0xff, b'9'][random.usize(..3)];
                bytes[random.usize(..whole.len())] = byte;
            }
            fs::write(&path, bytes).unwrap();
            let words =
                "hotspots -i perf.data --baseline baseline --pprof out --flamegraph out.svg";
            let output = faults.cpucache(words).run();
            assert!(
                matches!(output.status.code(), Some(0 | 1)),
                "{path:?}, round {round}: {output:?}"
            );
            profiles += usize::from(output.status.success());
        }
        fs::write(&path, whole).unwrap();
    }
    assert!(profiles >= rounds, "{profiles}");
}

#[test]
fn an_ordinary_user_samples_a_running_process_of_their_own() {
    if !privileged() {
        return;
    }
    if cpucache_pmu::machine::Machine::detect().paranoid() > Some(2) {
        return skip("needs kernel.perf_event_paranoid of 2 or less");
    }
    let faults = Compiled::new("faults");
    fs::copy(binary(), faults.file("cpucache")).unwrap();
    let running = Command::new(faults.path())
        .args(["500", "1000000"])
        .uid(NOBODY)
        .gid(NOBODY)
        .start();
    let mut sampler = isolated(faults.file("cpucache").to_str().unwrap());
    sampler
        .args(FAULTS.split(' '))
        .args(["-d", "0.5", "-p", &running.pid().to_string()]);
    sampler.uid(NOBODY).gid(NOBODY);
    eventually("the line with most faults", || {
        let text = stdout_of(sampler.run());
        (text.contains("called from many < one_round < main") && text.contains("most faults"))
            .then_some(())
    });
}

#[test]
fn a_cgroup_has_only_its_own_processes_and_the_whole_machine_has_all() {
    let Some(cgroup) = Cgroup::scratch() else {
        return;
    };
    let [inside, outside] = [(); 2].map(|()| Compiled::new("faults"));
    let running = [&inside, &outside].map(|faults| faults.start("500 1000000"));
    cgroup.add(running[0].pid());
    let has_stacks = |subject: &str| {
        inside.json(&format!("{FAULTS} --json --folded stacks -d 1 {subject}"));
        let folded = fs::read_to_string(inside.file("stacks")).unwrap();
        [&inside, &outside].map(|faults| {
            let mut stacks = folded.lines().filter(|it| it.starts_with(&faults.name));
            stacks.any(|stack| stack.contains(";main;one_round;many;inlined "))
        })
    };
    assert_eq!(has_stacks(&format!("-c {}", cgroup.path())), [true, false]);
    assert_eq!(has_stacks("-a"), [true, true]);
}

#[test]
fn a_process_in_another_mount_namespace_has_names_and_source() {
    if !privileged() {
        return;
    }
    let faults = Compiled::new("faults");
    // The program and its source exist only in a file system that the sampler cannot see.
    let script = format!(
        "mkdir in && mount -t tmpfs none in && cp faults.c in && cd in && cc -O2 -g -o {0} faults.c && echo && \
         exec ./{0} 500 1000000",
        faults.name
    );
    let mut unshare = Command::new("unshare");
    let mut running = unshare
        .current_dir(&faults.folder)
        .args(["--mount", "sh", "-c", &script])
        .start();
    running.next_line();
    eventually("the line with most faults", || {
        let ranking = faults.json(&format!("{FAULTS} --json -d 0.5 -p {}", running.pid()));
        let line = ranking["lines"].get(0)?;
        source_text(line)
            .contains("the line with most faults")
            .then_some(())
    });
}

#[test]
fn bad_input_is_refused_before_the_command_runs_and_spoils_no_earlier_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kept"), "earlier").unwrap();
    for (options, cause) in [
        ("-e no-such-event", "no-such-event"),
        ("--pprof missing/file", "cannot write `missing/file`"),
        (
            "--baseline kept",
            "not the output of `cpucache hotspots --json`",
        ),
        ("--period 0 -e page-faults", "--period"),
        ("-a", "cannot be used with"),
    ] {
        let words = format!("hotspots --folded kept {options} -- touch ran");
        let message = refusal_of(cpucache().current_dir(&folder).args(words.split(' ')).run());
        assert!(message.contains(cause), "{options}: {message}");
        assert!(!folder.path().join("ran").exists());
        assert_eq!(
            fs::read_to_string(folder.path().join("kept")).unwrap(),
            "earlier"
        );
    }
    let failed = refusal_of(cpucache().args(["hotspots", "--", "false"]).run());
    assert!(failed.contains("the command failed"), "{failed}");
}
