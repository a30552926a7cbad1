//! `cpucache hotspots`, `cpucache why` and the pprof endpoint, on work whose answer is known.

mod endpoint;
mod ranking;
mod why;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const WORKLOADS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../crates/hotspots/tests/workloads"
);

/// A C workload, optimised and without frame pointers, under a name of its own in a folder that anyone may read.
struct Compiled {
    folder: TempDir,
    name: String,
}

impl Compiled {
    fn new(workload: &str) -> Self {
        let compiled = Self {
            folder: tempfile::tempdir().unwrap(),
            name: unique_name(),
        };
        fs::set_permissions(&compiled.folder, fs::Permissions::from_mode(0o755)).unwrap();
        let source = compiled.file(&format!("{workload}.c"));
        fs::copy(format!("{WORKLOADS}/{workload}.c"), &source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-g", "-fomit-frame-pointer", "-Wl,--build-id", "-o"]);
        stdout_of(cc.arg(compiled.path()).arg(source).run());
        compiled
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn path(&self) -> PathBuf {
        self.file(&self.name)
    }

    fn start(&self, arguments: &str) -> Running {
        Command::new(self.path()).args(arguments.split(' ')).start()
    }

    /// cpucache in this folder, with these words, in which `PROGRAM` stands for the workload.
    fn cpucache(&self, words: &str) -> Command {
        let mut command = cpucache();
        let words = words.replace("PROGRAM", self.path().to_str().unwrap());
        command.current_dir(&self.folder).args(words.split(' '));
        command
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&stdout_of(self.cpucache(words).run())).unwrap()
    }
}

/// A figure of a function in the JSON of `hotspots`, or 0 if it is not listed.
fn figure(ranking: &Value, function: &str, name: &str) -> f64 {
    let mut functions = ranking["functions"].as_array().unwrap().iter();
    let row = functions.find(|row| row["function"] == function);
    row.map_or(0.0, |row| row[name].as_f64().unwrap())
}

/// The text of a line of the JSON.
fn source_text(line: &Value) -> &str {
    let mut source = line["source"].as_array().unwrap().iter();
    let found = source.find(|it| it["line"] == line["line"]);
    found.map_or("", |it| it["text"].as_str().unwrap())
}
