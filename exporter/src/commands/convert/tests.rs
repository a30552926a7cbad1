use regex::Regex;

use super::pattern::{Piece, literal, translate};
use super::*;

fn convert(file: &str) -> anyhow::Result<(String, Vec<String>)> {
    let args = Args {
        file: PathBuf::new(),
        threads: false,
        no_children: false,
    };
    let conversion =
        yaml::parse(file.as_bytes(), |file| Conversion::of(file, &args))?.unwrap_or_default();
    let notes = conversion.notes.clone();
    Ok((conversion.into_text()?, notes))
}

fn compile(go: &str) -> Option<Regex> {
    let text = |piece| match piece {
        Piece::Text(text) => text,
        Piece::Capture(_) => "(".into(),
    };
    Regex::new(
        &translate(go)
            .ok()?
            .into_iter()
            .map(text)
            .collect::<String>(),
    )
    .ok()
}

/// Go 1.19's `regexp` gives these answers.
#[test]
fn patterns_mean_what_they_do_in_go() {
    for (go, matched, unmatched) in [
        ("^[ab[0-9]+$", "a[7", "]"),
        ("^[a&&b]$", "&", "c"),
        ("^[a-c--/]$", ".", "d"),
        ("^[]~~]$", "~", "a"),
        ("^[^]a]$", "b", "]"),
        (r"^[\w-.]+$", "a-.", "/"),
        ("^[[:alpha:][]$", "[", "1"),
        ("^[:alpha:]$", ":", "b"),
        ("^a{,2}{x}$", "a{,2}{x}", "aa{x}"),
        ("^a{2}b{01}$", "aab{01}", "aab"),
        (r"^\Qa.b\E+\Q(", "a.bb(", "axb("),
        (r"^\101\0\x42\x{43}$", "A\0BC", "101"),
        (r"^\<a\>\_$", "<a>_", "a_"),
        (r"^\d\w\s$", "1a ", "٣a "),
        (r"^\W\S$", "é\u{a0}", "a!"),
        (r"a\b", "aé", "ab"),
        (r"^\p{^Greek}\pL$", "aα", "αα"),
        ("(?i)^(?P<1st>a)(?<x>b)$", "Ab", "b"),
    ] {
        let pattern = compile(go).unwrap_or_else(|| panic!("{go}"));
        assert!(
            pattern.is_match(matched) && !pattern.is_match(unmatched),
            "{go} became {pattern}"
        );
    }
    for bad in [
        r"\1", r"\Z", r"a\", "[a", "[a-", "(?P<a", "(?<=a)b>", r"\x4", r"\p{",
    ] {
        assert!(compile(bad).is_none(), "{bad}");
    }
}

#[test]
fn quoted_text_matches_itself_and_no_pattern_panics() {
    let mut random = fastrand::Rng::with_seed(16);
    let pieces = [
        "\\", "[", "]", "{", "}", "(", ")", "(?P<", ">", "^", "-", "&", ":", ",", "0", "7", "p",
        "x", "Q", "é", "\n", "*", " ",
    ];
    for round in 0..5000 {
        let text: String = (0..random.usize(..8))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        let _ = translate(&text);
        if round % 20 == 0 {
            assert!(
                compile(&format!(r"^\Q{text}x\E$"))
                    .unwrap()
                    .is_match(&format!("{text}x")),
                "{text}"
            );
            assert!(!literal(&text).contains('\n'));
        }
    }
}

#[test]
fn a_file_converts_the_same_however_it_was_saved() {
    let file = r#"process_names:
  - comm: [bash, bash, "it's"]
    name: "{{ .Username }} {{- .Comm }}"
  - exe: [postgres, /opt/a.b/c]
  - name: '{{.ExeFull}}:{{index .Matches "user"}}'
    cmdline: ['(?P<user>a)(?P<unused>b)', '-u (?P<user>\d+)']
"#;
    let expected = r"targets:
  - name: '{{user}}{{comm}}'
    comm:
      - 'bash'
      - 'it''s'
    per_process: false
  - name: '{{argv0_base}}'
    cmdline:
      - '^(?:(?:[^ ]*/)?(?:postgres)|/opt/a\.b/c)(?: |$)'
      - '^(?:[^ ]*/)?(?P<argv0_base>[^ /]*)'
    per_process: false
  - name: '{{argv0}}:{{match_user}}'
    cmdline:
      - '^(?P<argv0>[^ ]*)'
      - '(?:a)(?:b)'
      - '-u (?P<match_user>[0-9]+)'
    per_process: false
";
    for saved in [
        file.to_owned(),
        format!("\u{feff}---\r\n{}\r\n", file.replace('\n', "\r\n")),
    ] {
        let (text, notes) = convert(&saved).unwrap();
        assert!(
            text.ends_with(expected) && notes.is_empty(),
            "{text}{notes:?}"
        );
    }
}

#[test]
fn whatever_has_no_equal_is_named_with_its_line() {
    for (entry, note, kept) in [
        (
            "{name: 'a{{.PID}}', comm: [a]}",
            "`{{.PID}}` has no equal",
            "per_process: true",
        ),
        (
            "{name: '{{.Cgroups}}', comm: [a]}",
            "list of paths",
            "'{{cgroup}}'",
        ),
        (
            "{name: '{{printf \"%s\" .Comm}}', comm: [a]}",
            "printf",
            "'{{comm}}'",
        ),
        (
            "{name: 'a{{.Matches.b}}', comm: [a]}",
            "captures `b`",
            "name: 'a'",
        ),
        ("{comm: [a, systemd-journald]}", "over 15 bytes", "- 'a'"),
        ("{comm: [a, 'kworker*']}", "no plain name", "- 'a'"),
        ("{comm: [a], user: [root]}", "`user` means nothing", "- 'a'"),
        (
            "{comm: [first], name: again}",
            "an earlier one",
            "Not carried over",
        ),
        ("{exe: []}", "no process", "Not carried over"),
    ] {
        let (text, notes) = convert(&format!(
            "process_names:\n- {{name: f, comm: [first]}}\n- {entry}"
        ))
        .unwrap();
        assert!(
            notes[0].starts_with("line 3: ") && notes[0].contains(note),
            "{entry}: {notes:?}"
        );
        assert!(text.contains(note) && text.contains(kept), "{text}");
    }
}

#[test]
fn what_process_exporter_refuses_is_refused_with_its_cause() {
    for (file, cause) in [
        ("", "nothing to convert"),
        ("targets: [{name: a, comm: a}]", "nothing to convert"),
        (
            "process_names:\n- name: a",
            "line 2: this entry has no `comm`",
        ),
        (
            "process_names:\n- cmdline:\n  - '[a'",
            "line 3: this is not a regular expression",
        ),
        (
            "process_names:\n- cmdline: ['(a']",
            "not a regular expression",
        ),
        (
            "process_names:\n- {name: '{{.Comm', comm: [a]}",
            "never closes",
        ),
    ] {
        let error = format!("{:#}", convert(file).unwrap_err());
        assert!(error.contains(cause), "{file}: {error}");
    }
}

/// `into_text` reads its result as `serve` would.
#[test]
fn any_name_converts_or_is_refused_and_stays_text() {
    let mut random = fastrand::Rng::with_seed(16);
    let pieces = [
        "{{",
        "}}",
        "{{.Comm}}",
        "{{.Matches.a}}",
        "{{- ",
        " -}}",
        ".PID",
        "'",
        "#",
        "\n",
        "\x1b",
        "é",
        ": ",
        "a",
    ];
    let mut converted = 0;
    for _ in 0..300 {
        let name: String = (0..random.usize(..6))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        let file = serde_json::json!({"process_names": [{"name": name, "comm": [name, "a"], "cmdline": ["(?P<a>b)"]}]});
        if let Ok((text, _)) = convert(&file.to_string()) {
            assert!(
                !text.contains('\x1b') && text.matches("\n  - name:").count() == 1,
                "{text}"
            );
            converted += 1;
        }
    }
    assert!(converted > 150, "{converted}");
}
