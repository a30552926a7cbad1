//! What every command has: examples, a manual page and completions; and the log level.

use std::process::Stdio;
use std::{fs, io};

use crate::support::*;

fn printed(arguments: &[&str]) -> String {
    stdout_of(cpucache().args(arguments).run())
}

fn commands() -> Vec<String> {
    let help = printed(&["--help"]);
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names
        .filter(|name| !matches!(*name, "" | "help"))
        .map(str::to_owned)
        .collect();
    assert!(names.len() >= 10, "{help}");
    names
}

#[test]
fn every_command_has_examples_that_use_flags_it_knows() {
    for name in commands() {
        let help = printed(&[&name, "--help"]);
        let (flags, examples) = help
            .split_once("Examples:")
            .unwrap_or_else(|| panic!("{name} has no examples"));
        let start = format!("cpucache {name}");
        let calls: Vec<_> = examples
            .lines()
            .filter_map(|line| Some(line.split_once(&start)?.1))
            .collect();
        assert!(!calls.is_empty(), "{help}");
        let words = calls.iter().flat_map(|call| {
            call.split_whitespace()
                .take_while(|word| !["--", "|"].contains(word))
        });
        for flag in words.filter(|word| word.starts_with("--")) {
            assert!(
                flags.contains(flag.split('=').next().unwrap()),
                "{name} has no {flag}"
            );
        }
    }
}

#[test]
fn every_command_has_a_manual_page_and_completions() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man1");
    printed(&["man", "--dir", pages.to_str().unwrap()]);
    assert_eq!(
        fs::read_to_string(pages.join("cpucache.1")).unwrap(),
        printed(&["man"])
    );
    let scripts = ["bash", "zsh", "fish"].map(|shell| printed(&["completions", shell]));
    for name in commands() {
        assert!(
            fs::read_to_string(pages.join(format!("cpucache-{name}.1")))
                .unwrap()
                .contains(".SH SYNOPSIS")
        );
        assert!(
            scripts.iter().all(|script| script.contains(&name)),
            "{name}"
        );
    }
}

#[test]
fn bash_completes_a_flag() {
    if !installed("bash") {
        return;
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=(cpucache profile --csv-fl); COMP_CWORD=2
        _cpucache cpucache --csv-fl profile; echo "${COMPREPLY[@]}""#;
    let completed = stdout_of(isolated("bash").args(["-c", script, &binary()]).run());
    assert_eq!(completed, "--csv-flush-samples\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in [
        &["--help"][..],
        &["man"],
        &["completions", "zsh"],
        &["stat", "-o", "-", "--", "true"],
    ] {
        let (_, closed) = io::pipe().unwrap();
        let output = cpucache()
            .args(arguments)
            .start_with(Stdio::null(), closed)
            .finish();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{arguments:?}: {output:?}"
        );
    }
}

#[test]
fn no_color_wins_over_a_wish_for_colour() {
    let help = |no_color| {
        cpucache()
            .arg("--help")
            .env("CLICOLOR_FORCE", "1")
            .env("NO_COLOR", no_color)
            .run()
    };
    assert!(help("").stdout.contains(&0x1b));
    assert!(!help("1").stdout.contains(&0x1b));
}

#[test]
fn a_bad_log_level_names_its_variable_and_the_flag_overrides_it() {
    let man = |flags: &[&str]| {
        cpucache()
            .arg("man")
            .args(flags)
            .env("CPUCACHE_LOG_LEVEL", "loud")
            .run()
    };
    assert!(refusal_of(man(&[])).contains("CPUCACHE_LOG_LEVEL is `loud`"));
    stdout_of(man(&["--log-level", "WARN"]));
}
