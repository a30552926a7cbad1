use cpucache_pmu::{BuiltIn, Kind, Level};

use super::*;

const CLEAN: &str = r#"targets:
  - name: redis
    comm: [redis-server]
    children: false
  - name: "java/{{app}}"
    exe: [java]
    cmdline: ['-jar \S*?(?P<app>[a-z]+)\.jar']
    children: false
  - name: batch
    pids: [4242]
keep_exited: 90s
"#;

fn parse(bytes: &[u8]) -> anyhow::Result<Config> {
    yaml::parse(bytes, File::resolve)?.context("the file is empty")
}

fn sampler(yaml: &str) -> Settings {
    parse(yaml.as_bytes())
        .unwrap_or_else(|error| panic!("{error:#} in:\n{yaml}"))
        .sampler
}

fn refusal(yaml: impl AsRef<[u8]>) -> String {
    format!("{:#}", parse(yaml.as_ref()).unwrap_err())
}

#[test]
fn every_key_reaches_the_settings() {
    let yaml = "
targets:
  - {name: db, cgroup: /system.slice/db.service, per_process: no}
  - {name: '{{namespace}}', kubernetes: {namespaces: shop, labels: {canary: true, tier: 2}}}
  - {name: pods, kubernetes: {}}
include_kernel: true
counters: [l1, LLC, page-faults]
profiling: {enabled: yes}
events: cpu-clock
cache_events: {L1: {access: page-faults}, llc: {miss: minor-faults}}
max_processes: 0
max_targets: '7'
keep_exited: 1h 30M
overhead_budget: 5%
exclude_cpus: [8, 2-4, '3,9']
otlp: {endpoint: 'http://localhost:4317'}";
    let settings = sampler(yaml);
    let [db, shop, pods] = &settings.rules[..] else {
        panic!()
    };
    assert_eq!(
        (&db.cgroup[0][..], db.per_process, db.children),
        ("/system.slice/db.service", false, true)
    );
    let shop = shop.kubernetes.as_ref().unwrap();
    assert_eq!(
        [
            &shop.namespaces[0],
            &shop.labels["canary"],
            &shop.labels["tier"]
        ],
        ["shop", "true", "2"]
    );
    assert_eq!(pods.kubernetes, Some(Default::default()));
    assert!(settings.counters.include_kernel);
    assert_eq!(settings.counters.events, ["cpu-clock"]);
    assert_eq!(
        settings.counters.cache_events[&(Level::L1, Kind::Access)],
        "page-faults"
    );
    assert_eq!(
        settings.counters.cache_events[&(Level::Llc, Kind::Miss)],
        "minor-faults"
    );
    assert_eq!((settings.max_processes, settings.max_targets), (0, 7));
    assert_eq!(
        (settings.keep_exited, settings.overhead_budget),
        (Duration::from_mins(90), Some(0.05))
    );
    assert_eq!(settings.exclude_cpus, [2, 3, 4, 8, 9]);
    assert_eq!(
        settings.counters.built_ins,
        [
            BuiltIn::Cache(Level::L1),
            BuiltIn::Cache(Level::Llc),
            BuiltIn::PageFaults
        ]
        .into()
    );
    let config = parse(yaml.as_bytes()).unwrap();
    assert!(config.otlp.is_some() && config.profiling);
}

#[test]
fn units_users_exceptions_and_threads_reach_the_rule() {
    let yaml = "
targets:
  - name: '{{unit}}'
    unit: '*.service'
    user: [www-data, 1000]
    except: {comm: docker-proxy}
    per_thread: true
  - {name: rest, cgroup: /, except: [{user: 0}, {kubernetes: {}}]}";
    let [units, rest] = &sampler(yaml).rules[..] else {
        panic!()
    };
    assert_eq!(units.unit, ["*.service"]);
    assert_eq!(units.user, ["www-data", "1000"]);
    assert_eq!(units.except[0].comm, ["docker-proxy"]);
    assert!(units.per_thread && !rest.per_thread);
    assert_eq!(rest.except[0].user, ["0"]);
    assert!(rest.needs_pods());
}

#[test]
fn what_is_left_out_has_its_default() {
    let settings = sampler("overhead_budget: off");
    assert_eq!(
        format!("{settings:?}"),
        format!(
            "{:?}",
            Settings {
                overhead_budget: None,
                ..Settings::default()
            }
        )
    );
    assert_eq!(sampler("overhead_budget: false").overhead_budget, None);
    assert_eq!(sampler("exclude_cpus: 2-5,8").exclude_cpus, [2, 3, 4, 5, 8]);
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let anchored = CLEAN.replacen(
        "children: false",
        "<<: &alone {children: false, name: x}",
        1,
    );
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("\u{feff}---\r\n{CLEAN}...\n"),
        format!("%YAML 1.2\n---\n{CLEAN}---\n"),
        CLEAN.replace('\n', "\t#\ta comment\n\t# another\n \t\r\n\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN
            .replace("[redis-server]", "redis-server")
            .replace("[4242]", "\"4242\""),
        CLEAN
            .replace("[4242]", "\n      - '4242'")
            .replace("false", "No"),
        CLEAN
            .replacen("false", "&alone false", 1)
            .replace(": false", ": *alone"),
        anchored.replace("    children: false", "    <<: [*alone]"),
    ] {
        assert_eq!(
            format!("{:?}", sampler(&variant)),
            format!("{:?}", sampler(CLEAN)),
            "{variant}"
        );
    }
}

#[test]
fn text_that_looks_like_a_number_stays_as_it_was_written() {
    let names = [
        "1.10",
        "0x1f",
        "+5",
        "1e3",
        "True",
        "007",
        "-170141183460469231731687303715884105728",
    ];
    let yaml = format!(
        "max_targets: &n 1e+02\ntargets: {{name: *n, exe: [{}]}}",
        names.join(", ")
    );
    let settings = sampler(&yaml);
    assert_eq!(settings.rules[0].exe, names);
    assert_eq!(
        (
            settings.rules[0].name.to_string().as_str(),
            settings.max_targets
        ),
        ("1e+02", 100)
    );
}

#[test]
fn the_otlp_block_is_read_like_the_rest() {
    let otlp = |yaml: &str| parse(yaml.as_bytes()).unwrap().otlp;
    let clean = otlp("otlp: {endpoint: 'c:1', insecure: true, interval: 2m}");
    assert!(clean.is_some() && otlp("otlp:").is_none());
    assert_eq!(
        otlp("otlp: {<<: {endpoint: 'c:1'}, insecure: Yes, interval: 2M, timeout: }"),
        clean
    );
    assert_eq!(
        otlp("<<: {otlp: {endpoint: 'c:1', insecure: 'true', interval: 120s}}"),
        clean
    );
}

#[test]
fn a_bad_selector_is_refused_with_its_line_and_cause() {
    for (line, cause) in [
        ("comn: a", "did you mean `comm`?"),
        ("Exe: a", "did you mean `exe`?"),
        ("name: b", "`name` appears twice"),
        ("comm: []", "selector is empty"),
        ("comm:", "selector is empty"),
        ("cmdline: ''", "selector is empty"),
        ("comm: [a, a]", "`a` is listed twice"),
        ("comm: redis*", "only `cmdline` takes patterns"),
        ("comm: redis, nginx", "[redis, nginx] for several"),
        ("  comm: a", "indentation"),
        ("comm: !x y", "in quotes"),
        ("exe: bin/java", "relative path"),
        ("unit: system.slice", "`cgroup: /system.slice`"),
        ("user: []", "selector is empty"),
        ("except:", "has no selector"),
        ("except: [{comm: a}, {}]", "has no selector"),
        ("except: {comm: a, children: false}", "only selectors"),
        ("except: {exe: 'a*'}", "can never match"),
        ("pids: 0", "from 1 to"),
        ("pids: [-1]", "from 1 to"),
        ("pids: 12, 13", "not a whole number"),
        ("cmdline: '(a'", "unclosed group"),
        ("cmdline: '(?=a)'", "look-around"),
        (r#"cmdline: "a\.b""#, "single quotes"),
        ("cmdline: '(a{1000}){1000}'", "more than 4 MiB"),
        ("cgroup: /sys/fs/cgroup/a", "/proc/PID/cgroup"),
        ("cgroup: 0::/a", "/proc/PID/cgroup"),
        (
            "cgroup: /1/2/3/4/5/6/7/8/9/10/11/12/13/14/15/16",
            "more than 15 levels",
        ),
        ("kubernetes:", "`{}` for every pod"),
        ("kubernetes: {namespace: a}", "did you mean `namespaces`?"),
        ("kubernetes: {namespaces: []}", "selector is empty"),
        ("kubernetes: {labels: {}}", "selector is empty"),
        ("children: maybe", "neither `true` nor `false`"),
        ("\tcomm: a", "has a tab"),
        ("comm:\u{a0}a: b", "no-break space"),
        ("```", "Markdown"),
    ] {
        let message = refusal(format!("targets:\n  - name: 'a'\n    {line}\n"));
        assert!(
            message.starts_with("line 3: ") && message.contains(cause),
            "{line}: {message}"
        );
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_line_and_cause() {
    for (line, cause) in [
        ("target: []", "did you mean `targets`?"),
        ("max-processes: 1", "did you mean `max_processes`?"),
        ("targets: []", "no target"),
        ("targets: [{name: a}]", "no selector"),
        ("targets: [{comm: a}]", "no `name`"),
        ("targets: [redis]", "`key: value`"),
        ("targets: [{name: {{comm}}, comm: a}]", "in quotes"),
        (
            "targets: [{name: '{{.Comm}}', comm: a}]",
            "did you mean `{{comm}}`?",
        ),
        ("targets: [{name: '{{comm', comm: a}]", "never closes"),
        (
            "targets: [{name: 'a/${comm}', comm: a}]",
            "double braces: `{{comm}}`",
        ),
        ("keep_exited: 120", "with a unit"),
        ("keep_exited: 2y", "between 0s and 24h"),
        ("overhead_budget: 0", "above 0"),
        ("overhead_budget: 2", "`2%`"),
        ("overhead_budget: .nan", "above 0"),
        ("max_processes: 2,000", "not a whole number"),
        ("counters: [cycle]", "did you mean `cycles`?"),
        ("counters: [branch-misses]", "under `events`"),
        ("counters:", "write `[]`"),
        ("profiling: {enable: true}", "did you mean `enabled`?"),
        ("events: [page-fault]", "page-faults"),
        ("events: [cpu-clock, cpu-clock]", "listed twice"),
        ("events: [cpu/event=0xa3,umask=6/]", "in quotes"),
        (
            "cache_events: {l1: {miss: cpu/event=1,umask=6/}}",
            "in quotes",
        ),
        ("process_names: [{exe: [sshd]}]", "`cpucache convert FILE`"),
        ("cache_events: {l4: {miss: cycles}}", "unknown key `l4`"),
        (
            "cache_events: {l1: {misss: cycles}}",
            "did you mean `miss`?",
        ),
        (
            "cache_events: {l1: {miss: cycles}, L1: {miss: cycles}}",
            "appears twice",
        ),
        ("exclude_cpus: 5-2", "5-2"),
        ("otlp: {endpont: a}", "did you mean `endpoint`?"),
        ("otlp: {interval: 30}", "duration"),
        ("max_targets: 2", "appears twice"),
        ("--- {max_processes: 1}", "second document"),
        ("events: *missing", "unknown anchor"),
        ("\"\\e[31m\": 1", "unknown key"),
    ] {
        let message = refusal(format!("max_targets: 1\n{line}\n"));
        assert!(
            message.starts_with("line 2: ") && message.contains(cause),
            "{line}: {message}"
        );
        assert!(!message.contains(char::is_control), "{message:?}");
    }
    assert!(
        refusal("max_targets:\u{a0}1\nkeep_exited: 1s").contains("line 1 has a no-break space")
    );
    assert!(
        load(Some(Path::new("/dev/null")))
            .unwrap_err()
            .to_string()
            .contains("empty")
    );
    assert!(refusal(b"# a\n# caf\xe9\n").starts_with("line 2: this is not UTF-8"));
    assert!(refusal("targets:\n- name: a\n  comm:\n  - b\n  - b\n").starts_with("line 5: "));
}

#[test]
fn an_entry_that_can_never_match_is_refused() {
    let pair = |first, second| format!("targets:\n- {{name: a, {first}}}\n- {{name: b, {second}}}");
    for (wide, narrow) in [
        ("cgroup: /", "comm: x"),
        ("cgroup: /a/", "cgroup: a/b"),
        ("comm: [x, y]", "comm: y"),
        ("unit: [x, y]", "unit: y"),
        ("user: [0, ann]", "user: 0, comm: x"),
        ("cgroup: /", "cgroup: /, except: {comm: x}"),
        ("exe: java", "exe: java, cmdline: cart"),
        ("kubernetes: {}", "kubernetes: {labels: {a: b}}"),
    ] {
        assert!(
            refusal(pair(wide, narrow)).starts_with("line 3: targets[1]: `b` can never match"),
            "{wide}"
        );
        assert_eq!(sampler(&pair(narrow, wide)).rules.len(), 2);
    }
    assert!(
        refusal(pair("comm: prometheus-node-a", "comm: prometheus-node-b"))
            .contains("can never match")
    );
    assert_eq!(sampler(&pair("cgroup: /a", "cgroup: /ab")).rules.len(), 2);
}

#[test]
fn the_most_entries_are_read_and_one_more_is_refused() {
    let entries = |count| {
        (0..count)
            .map(|n| format!("\n- {{name: t{n}, comm: c{n}}}"))
            .collect::<String>()
    };
    assert_eq!(
        sampler(&format!("targets:{}", entries(1000))).rules.len(),
        1000
    );
    assert!(refusal(format!("targets:{}", entries(1001))).starts_with("line 1002: "));
}

#[test]
fn many_brackets_are_read_wherever_they_stand() {
    let (quoted, padding) = ("[".repeat(2000), "{".repeat(2000));
    let yaml = format!(
        "# {padding}\ntargets: [{{name: a, comm: '{quoted}'}}, {{name: b, comm: \"x{padding}\"}}]"
    );
    assert_eq!(sampler(&yaml).rules[0].comm, [quoted]);
    // Cuts fall at every kind of place, as the number of brackets in an entry is odd.
    let entry = |n| {
        format!(
            r#"{{"name": "é{n}", "comm": ["c{n}"], exe: [e], kubernetes: {{labels: {{a: b}}}}}}"#
        )
    };
    let entries: Vec<_> = (0..700).map(entry).collect();
    for targets in [
        format!("[{}]", entries.join(",")),
        format!("\n- {}", entries.join("\n- ")),
    ] {
        assert_eq!(sampler(&format!("targets: {targets}")).rules.len(), 700);
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_with_a_line() {
    let mut random = fastrand::Rng::with_seed(2);
    let clean = CLEAN.replace(r"\S*?", "");
    for _ in 0..500 {
        let mut bytes = clean.clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = *random.choice(b"{}[]:-,&*!|>'\"#%` \t\r\n\0\xff0a").unwrap();
        }
        if let Err(error) = parse(&bytes) {
            assert!(
                error.to_string().starts_with("line "),
                "{error} in:\n{}",
                String::from_utf8_lossy(&bytes)
            );
        }
    }
}

#[test]
fn a_file_of_version_1_reads_whole() {
    let config = parse(include_bytes!("version-1.yaml")).unwrap();
    let settings = config.sampler;
    let names: Vec<_> = settings
        .rules
        .iter()
        .map(|it| it.name.to_string())
        .collect();
    assert_eq!(
        names,
        [
            "redis",
            "java/{{app}}",
            "1.10",
            "init",
            "{{namespace}}/{{workload}}",
            "user/{{user}}"
        ]
    );
    let [redis, java, postgres, init, pods, _] = &settings.rules[..] else {
        unreachable!()
    };
    assert_eq!(redis.comm, ["redis-server", "valkey-server", "-"]);
    assert_eq!(java.exe, ["java", "!proxy"]);
    assert_eq!(java.cmdline[0].as_str(), r"-jar (?P<app>\w+)\.jar");
    assert_eq!(postgres.cgroup, ["/system.slice/postgresql.service"]);
    assert!(!postgres.per_process && !init.per_process && !init.children);
    assert_eq!(init.pids, [1]);
    assert_eq!(pods.kubernetes.as_ref().unwrap().labels["tier"], "2");
    assert!(settings.counters.include_kernel);
    assert_eq!(settings.counters.events, ["branch-misses", "cpu-clock"]);
    assert_eq!(settings.counters.cache_events.len(), 2);
    assert_eq!(
        (settings.max_processes, settings.max_targets),
        (1_000_000, 50)
    );
    assert_eq!(settings.keep_exited, Duration::from_secs(90));
    assert_eq!(settings.overhead_budget, Some(0.05));
    assert_eq!(settings.exclude_cpus, [2, 3, 8]);
    assert!(config.otlp.is_some());
}
