//! `cpucache convert`, against the real process-exporter.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Each group that has processes, and their number.
type Groups = BTreeMap<String, f64>;

fn groups(scrape: &Scrape, family: &str, label: &str) -> Groups {
    let samples = scrape
        .select(family, &[])
        .into_iter()
        .filter(|sample| sample.value > 0.0);
    samples
        .map(|sample| (sample.label(label).to_owned(), sample.value))
        .collect()
}

fn process_exporters_groups(program: &str, config: &Path, children: bool) -> Groups {
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let _running = Command::new(program)
        .args([
            "-web.listen-address",
            &address,
            "-gather-smaps=false",
            &format!("-children={children}"),
            "-config.path",
        ])
        .arg(config)
        .start();
    let text = eventually("process-exporter's metrics", || {
        http()
            .get(format!("http://{address}/metrics"))
            .call()
            .ok()?
            .body_mut()
            .read_to_string()
            .ok()
    });
    let family = "namedprocess_namegroup_num_procs";
    let lines: String = text
        .split_inclusive('\n')
        .filter(|line| line.starts_with(family))
        .collect();
    groups(&Scrape::parse(lines), family, "groupname")
}

#[test]
fn both_exporters_put_the_same_processes_in_the_same_groups() {
    if !privileged() {
        return;
    }
    let tool = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/tool"))
        .arg("process-exporter")
        .run();
    if !tool.status.success() {
        return skip("needs process-exporter, which scripts/tool could not fetch");
    }
    let (program, parent, id) = (Program::new(), Program::new(), unique_name());
    let config = format!(
        r#"process_names:
  - exe: [{id}-alias, /opt/{id}.d/full]
  - name: "{{{{.ExeFull}}}}:{{{{.Matches.port}}}}"
    exe: [{id}-server]
    cmdline: ['tag (?P<port>[:[0-9]+)', 'tag \Q{{a.b}}\E\s']
  - name: "{{{{.Username}}}}/{{{{.Matches.user}}}}"
    comm: [{program}]
    cmdline: ['tag (?P<user>u)', 'tag u=(?P<user>\w*)']
  - name: "{{{{.Comm}}}}"
    comm: [{parent}, {program}]
    cmdline: ['tag {{,1}}']
"#
    );
    // No two groups have as many processes, so no swap between them goes unseen.
    let mut workloads = Vec::new();
    for (count, argv0, steps) in [
        (1, format!("/any/where/{id}-alias"), ""),
        (2, format!("/opt/{id}.d/full"), ""),
        (3, format!("./{id}-server"), "tag [:80 tag {a.b}"),
        (4, "a".into(), "tag u=annä"),
        (5, "a".into(), "user 65534 tag u=bob"),
        // Each of these narrowly misses an entry.
        (1, format!("/opt/{id}xd/full"), ""),
        (1, format!("{id}-alias2"), ""),
        (1, "a".into(), &format!("tag /bin/{id}-alias")),
        (1, format!("./{id}-server"), "tag 80 tag {axb}"),
    ] {
        for _ in 0..count {
            workloads.push(Workload::spawn(
                program.command(steps).arg0(&argv0).arg("listen"),
            ));
        }
    }
    workloads.push(parent.start_after(&format!("tag {{,1}} {}", "fork 1 rename child ".repeat(5))));

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    let process_exporter = stdout_of(tool);
    for (flags, family_size) in [(&[][..], 6.0), (&["--no-children"], 1.0)] {
        let expected = Groups::from([
            (format!("{id}-alias"), 1.0),
            ("full".into(), 2.0),
            (format!("./{id}-server:[:80"), 3.0),
            ("root/ann".into(), 4.0),
            ("nobody/bob".into(), 5.0),
            (parent.to_string(), family_size),
        ]);
        assert_eq!(
            process_exporters_groups(process_exporter.trim(), file.path(), flags.is_empty()),
            expected
        );
        let converted = cpucache().arg("convert").args(flags).arg(file.path()).run();
        assert!(converted.stderr.is_empty(), "{converted:?}");
        let exporter = Exporter::start(&stdout_of(converted)).unwrap();
        assert_eq!(
            groups(&exporter.scrape(), "cpucache_target_processes", "target"),
            expected
        );
    }
}

#[test]
fn what_has_no_equal_is_told_on_standard_error_and_the_file_still_checks() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| cpucache().args(arguments).current_dir(&folder).run();
    fs::write(
        folder.path().join("old.yaml"),
        "process_names:\n- name: '{{.Comm}}{{.PID}}'\n  cmdline: ['.+']\n",
    )
    .unwrap();
    let converted = run(&["convert", "--threads", "old.yaml"]);
    let warning = String::from_utf8_lossy(&converted.stderr).into_owned();
    assert!(
        warning.starts_with("warning: old.yaml: line 2: `{{.PID}}` has no equal"),
        "{warning}"
    );
    fs::write(folder.path().join("new.yaml"), stdout_of(converted)).unwrap();
    stdout_of(run(&["check", "--quiet", "--config", "new.yaml"]));
    assert!(refusal_of(run(&["convert", "new.yaml"])).contains("process_names"));
}
