//! Drives the workload whose cache misses are known. Its steps are listed in `tests/chase/main.rs`.

#![allow(dead_code, reason = "it is there for any test that needs it")]

use std::fs;
use std::process::{Command, Stdio};

use crate::support::{Run, Running};

/// A running `chase`, which is killed when this is dropped.
pub struct Chase(Running);

impl Chase {
    /// The words of a command that runs these steps under this name, which is both its `comm` and its `exe`.
    pub fn command(name: &str, steps: &str) -> Vec<String> {
        let path = format!("/tmp/{name}");
        if !fs::exists(&path).unwrap() {
            fs::hard_link("/test/chase", &path).unwrap();
        }
        let steps = steps.split_whitespace().map(String::from);
        [path].into_iter().chain(steps).collect()
    }

    /// Starts a process that runs these steps, and then waits for more.
    pub fn start(name: &str, steps: &str) -> Self {
        let words = Self::command(name, steps);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg("listen");
        let mut chase = Self(command.start_with(Stdio::piped(), Stdio::piped()));
        chase.wait();
        chase
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    #[track_caller]
    pub fn run(&mut self, steps: &str) {
        self.send(steps);
        self.wait();
    }

    /// Begins steps without waiting for their end.
    pub fn send(&mut self, steps: &str) {
        self.0.send_line(steps);
    }

    #[track_caller]
    pub fn wait(&mut self) {
        assert_eq!(self.0.next_line(), "ready");
    }
}
