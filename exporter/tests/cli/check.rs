//! `cpucache check`.

use std::fs;
use std::process::Output;

use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config.example.yaml");

/// With 200 MiB of memory and 20 s of CPU time at most, which even a debug build must not need.
fn check(config: &str, flags: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    let capped = [
        "-c",
        "ulimit -d 204800 && ulimit -t 20 && exec \"$@\"",
        "sh",
        &binary(),
        "check",
        "--config",
    ];
    isolated("sh")
        .args(capped)
        .arg(file.path())
        .args(flags)
        .run()
}

#[test]
fn it_lists_the_processes_of_each_target() {
    let program = Program::new();
    let plain = program.start();
    let child = program.start_after("fork 1 rename %1b[2Jchild");
    let tagged = program.start_after("tag app=cart");
    let config = format!(
        "targets:
          - {{name: idle, comm: no-such-name}}
          - {{name: 'app/{{{{app}}}}', exe: {program}, cmdline: 'app=(?P<app>[a-z]+)'}}
          - {{name: rest, comm: {program}}}"
    );
    let output = stdout_of(check(&config, &[]));
    let sections: Vec<_> = output.split("\n\n").collect();
    assert!(sections[0].ends_with("is valid"));
    assert_eq!(sections[1], "idle: no running process");
    assert_eq!(
        sections[2],
        format!("app/cart: 1 process\n  {:>7}  {program}", tagged.pid())
    );
    assert!(
        sections[3].starts_with("rest: 3 processes")
            && sections[3].contains(&format!("{}  {program}", plain.pid()))
    );
    assert!(
        sections[3]
            .lines()
            .any(|it| it.contains(&child.pid().to_string()) && it.ends_with("child  (descendant)"))
    );
    assert!(!output.contains('\x1b'));
    assert_eq!(stdout_of(check(&config, &["--quiet"])), "");
}

#[test]
fn check_and_serve_refuse_a_bad_file_with_its_name_line_and_the_nearest_word() {
    let bad = "targets:\n  - name: a\n    cmdlin: b\n";
    let expected = "line 3: targets[0]: unknown key `cmdlin`; did you mean `cmdline`?";
    assert!(refusal_of(check(bad, &[])).contains(expected));
    let exporter = Launch::new(bad).spawn();
    assert_eq!(exporter.wait().code(), Some(1));
    assert!(
        exporter.log().contains(&format!("config.yaml: {expected}")),
        "{}",
        exporter.log()
    );
    let missing = refusal_of(
        cpucache()
            .args(["check", "--config", "/no/such.yaml"])
            .run(),
    );
    assert!(missing.contains("cannot read /no/such.yaml"), "{missing}");
}

#[test]
fn it_explains_an_executable_that_is_only_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let (link, file) = (unique_name(), folder.path().join("config.yaml"));
    fs::write(&file, format!("targets: {{name: t, exe: {link}}}")).unwrap();
    std::os::unix::fs::symlink(binary(), folder.path().join(&link)).unwrap();
    let output = cpucache()
        .env("PATH", folder.path())
        .args(["check", "--config"])
        .arg(file)
        .run();
    assert!(stdout_of(output).contains(&format!("`{link}` is a link to `cpucache`")));
}

#[test]
fn it_refuses_an_otlp_block_that_serve_would_refuse() {
    assert!(refusal_of(check("otlp: {protocol: grpc}", &["--quiet"])).contains("endpoint"));
}

#[test]
fn two_entries_with_one_name_get_a_message() {
    let output = check(
        "targets: [{name: a, comm: x}, {name: a, exe: y}]",
        &["--quiet"],
    );
    assert!(
        output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("count as one target")
    );
}

#[test]
fn a_file_past_a_limit_is_refused_in_bounded_time_and_memory() {
    let laughs: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    let heavy: String = (0..900)
        .map(|n| format!("- {{name: t{n}, cmdline: '{n}a{{60000}}'}}\n"))
        .collect();
    for (config, cause) in [
        ("# padding\n".repeat(1 << 20), "larger than 256 KiB"),
        (
            format!("targets: {}", "[".repeat(250_000)),
            "nested more than",
        ),
        (
            format!("targets: {}", "{'}': ".repeat(40_000)),
            "nested more than",
        ),
        (
            format!("targets:\n{}x", "- ".repeat(100_000)),
            "nested more than",
        ),
        ("targets: &a [*a]".to_owned(), "nested more than"),
        (format!("a0: &a0 x\n{laughs}"), "aliases expanded"),
        (
            format!(
                "a: &a {}\nb: [{}]",
                "x".repeat(100_000),
                "*a,".repeat(40_000)
            ),
            "aliases expanded",
        ),
        (
            "targets: {name: t, cmdline: '((a{1000}){1000}){1000}'}".to_owned(),
            "compiles to more than",
        ),
        (
            format!("targets: {{name: t, cmdline: '{}'}}", "(".repeat(4000)),
            "not a regular expression",
        ),
        (
            format!("targets: {{name: t, cmdline: {}}}", "a".repeat(5000)),
            "longer than",
        ),
        (format!("targets:\n{heavy}"), "in all"),
        ("exclude_cpus: 0-4000000000".to_owned(), "line 1"),
    ] {
        let message = refusal_of(check(&config, &[]));
        assert!(
            message.contains(cause) && message.len() < 600,
            "{cause}: {message}"
        );
    }
    let endless = refusal_of(cpucache().args(["check", "--config", "/dev/zero"]).run());
    assert!(endless.contains("larger than"), "{endless}");
}

#[test]
fn the_example_runs_as_it_is() {
    assert!(
        stdout_of(cpucache().args(["check", "--config", EXAMPLE]).run())
            .contains("init: 1 process")
    );
    let Some(exporter) = Launch::new("").arg("--config").arg(EXAMPLE).start() else {
        return;
    };
    let mut redis = Program::named("valkey-server").start();
    let pid = redis.pid().to_string();
    // The example has an overhead budget, so on a busy machine a little work may go unread.
    eventually("the server's page faults", || {
        redis.run("touch 1000");
        let faults = exporter.scrape().value(
            "cpucache_process_page_faults_total",
            &[("target", "redis"), ("pid", &pid)],
        );
        (faults >= 1000.0).then_some(())
    });
}

#[test]
fn the_commented_parts_of_the_example_and_the_manuals_examples_are_valid() {
    let uncomment = |line: &str| match line.split_once("# ") {
        Some((indent, rest))
            if indent.trim().is_empty()
                && (rest.starts_with([' ', '-']) || rest.ends_with(':') && !rest.contains(' ')) =>
        {
            format!("{indent}{rest}\n")
        }
        _ => format!("{line}\n"),
    };
    let example = fs::read_to_string(EXAMPLE).unwrap();
    let whole: String = example
        .lines()
        .skip_while(|line| *line != "targets:")
        .map(uncomment)
        .collect();
    assert!(whole.contains("\notlp:"));
    let manual =
        fs::read_to_string(EXAMPLE.replace("config.example.yaml", "docs/configuration.md"))
            .unwrap();
    let blocks = manual
        .split("```yaml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    for config in blocks.chain([whole.as_str()]) {
        stdout_of(check(config, &["--quiet"]));
    }
}

#[test]
fn it_explains_a_link_by_a_running_process_even_if_the_target_has_others() {
    let (program, other, link) = (Program::new(), Program::new(), unique_name());
    let path = std::path::Path::new(&program.path()).with_file_name(&link);
    std::os::unix::fs::symlink(program.path(), &path).unwrap();
    let _workloads = [
        Workload::spawn(isolated(path.to_str().unwrap()).arg("listen")),
        other.start(),
    ];
    let output = stdout_of(check(
        &format!("targets: {{name: t, exe: [{link}, {other}]}}"),
        &[],
    ));
    assert!(
        output.contains(&format!("`{link}` is a link to `{program}`")),
        "{output}"
    );
}

#[test]
fn it_refuses_a_selector_that_can_never_match_and_names_the_fix() {
    for (selector, advice) in [
        ("exe: '^etcd$'", "only `cmdline` takes patterns"),
        ("exe: '!proxy'", "except: {exe: proxy}"),
        ("cgroup: redis.service", "unit: redis.service"),
        ("unit: system.slice", "cgroup: /system.slice"),
        ("cgroup: /, except: {comm: 'java*'}", "wildcard"),
    ] {
        let message = refusal_of(check(
            &format!("targets: {{name: t, {selector}}}"),
            &["--quiet"],
        ));
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn it_sees_whole_cgroup_paths_from_a_private_cgroup_namespace() {
    let program = Program::new();
    for hierarchy in Hierarchy::all() {
        let root = hierarchy.scratch();
        let [own, service] = ["own", "service"].map(|name| root.child(name));
        let workload = program.start_after(&format!("cgroup {}", service.folder()));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(
            &file,
            format!("targets: {{name: t, cgroup: {}}}", service.path()),
        )
        .unwrap();
        let enter = format!(
            "echo 0 > {}/cgroup.procs && exec unshare --cgroup \"$@\"",
            own.folder()
        );
        let mut command = isolated("sh");
        let output = stdout_of(
            command
                .args(["-c", &enter, "sh", &binary(), "check", "--config"])
                .arg(file.path())
                .run(),
        );
        assert!(
            output.contains(&format!("{}  {program}", workload.pid())),
            "{output}"
        );
    }
}
