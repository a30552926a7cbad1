use std::fs;

use regex::Regex;

use super::*;
use crate::survey;

fn rule(name: &str) -> Rule {
    Rule::named(name.parse().unwrap())
}

fn target_of(
    rules: Vec<Rule>,
    comm: &str,
    exe: &str,
    cmdline: &str,
    cgroup: &str,
) -> Option<String> {
    let selection = Selection::new(rules, "/".as_ref()).unwrap();
    let mut program = std::sync::Arc::new(Program {
        exe: exe.as_bytes().into(),
        cmdline: selection.match_cmdline(cmdline),
        ..Program::default()
    });
    selection.add_aliases(&mut program);
    let mut process = Identity {
        program,
        cgroups: Cgroups::new(vec![(0, cgroup.to_owned())]).into(),
        ..Identity::default()
    };
    process.set_comm(comm.as_bytes());
    match selection.first_match(&process, &Surroundings::default()) {
        Outcome::Decided { found, .. } => found.map(|found| found.target.to_string()),
        Outcome::Undecided => panic!("nothing is awaited"),
    }
}

#[test]
fn a_name_longer_than_the_kernel_keeps_still_matches() {
    let rules = || {
        vec![Rule {
            comm: vec!["prometheus-node-exporter".into()],
            ..rule("t")
        }]
    };
    assert_eq!(
        target_of(rules(), "prometheus-node", "", "", "/").as_deref(),
        Some("t")
    );
    assert_eq!(target_of(rules(), "prometheus", "", "", "/"), None);
}

#[test]
fn all_selectors_of_a_rule_must_hold_and_the_first_such_rule_wins() {
    let pattern = Regex::new(r"-jar \S*?(?P<app>\w+)\.jar").unwrap();
    let java = Rule {
        exe: vec!["java".into()],
        cmdline: vec![pattern],
        ..rule("{{exe}}/{{app}}")
    };
    let target = |exe, cmdline| {
        target_of(
            vec![java.clone(), Rule::by_comm()],
            "main",
            exe,
            cmdline,
            "/",
        )
        .unwrap()
    };
    assert_eq!(
        target("/opt/jdk/bin/java", "java -jar /srv/cart.jar"),
        "java/cart"
    );
    assert_eq!(target("/opt/jdk/bin/java", "java Main"), "main");
    assert_eq!(
        target("/opt/jdk/bin/notjava", "java -jar /srv/cart.jar"),
        "main"
    );
}

#[test]
fn an_executable_path_matches_through_a_symbolic_link() {
    let folder = tempfile::tempdir().unwrap();
    let (link, file) = (
        folder.path().join("link"),
        folder.path().canonicalize().unwrap().join("file"),
    );
    fs::write(&file, "").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    let rules = vec![Rule {
        exe: vec![link.to_str().unwrap().into()],
        ..rule("t")
    }];
    assert!(target_of(rules, "x", file.to_str().unwrap(), "", "/").is_some());
}

#[test]
fn an_executable_that_does_not_exist_yet_matches_through_a_linked_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (link, real) = (
        folder.path().join("link"),
        folder.path().canonicalize().unwrap(),
    );
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let rules = vec![Rule {
        exe: vec![link.join("bin/later").to_str().unwrap().into()],
        ..rule("t")
    }];
    assert!(
        target_of(
            rules,
            "x",
            real.join("bin/later").to_str().unwrap(),
            "",
            "/"
        )
        .is_some()
    );
}

#[test]
fn a_cgroup_matches_by_whole_components() {
    let matches = |selector: &str, path| {
        target_of(
            vec![Rule {
                cgroup: vec![selector.into()],
                ..rule("t")
            }],
            "x",
            "",
            "",
            path,
        )
        .is_some()
    };
    assert!(
        matches("/a/b", "/a/b")
            && matches("/a/b/", "/a/b/c")
            && matches("a", "/a/b")
            && matches("/", "/z")
    );
    assert!(!matches("/a/b", "/a/bc") && !matches("/a/b", "/a") && !matches("/b", "/a/b"));
}

#[test]
fn a_misspelt_variable_names_the_nearest() {
    let error = |name| {
        Rule {
            comm: vec!["x".into()],
            ..rule(name)
        }
        .validate()
        .unwrap_err()
    };
    assert_eq!(
        error("{{Comn}}"),
        RuleError::UnknownVariable {
            variable: "Comn".into(),
            nearest: Some("comm".into())
        }
    );
    assert!(error("{{port}}").to_string().ends_with(
        "built in are `comm`, `exe`, `user`, `unit`, `container`, `cgroup`, `namespace`, `workload`"
    ));
}

#[test]
fn a_survey_finds_this_process_as_its_parents_descendant() {
    let rules = [Rule {
        pids: vec![std::os::unix::process::parent_id()],
        ..rule("t")
    }];
    let found = survey(&rules).unwrap().processes;
    assert!(
        found
            .iter()
            .any(|process| process.pid == std::process::id() && process.inherited)
    );
}
