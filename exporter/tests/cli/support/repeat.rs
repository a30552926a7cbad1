//! Another attempt for a test that the kernel may have spoilt.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::process::Command;
use std::{env, thread};

const ATTEMPTS: u32 = 3;
const ATTEMPT_VARIABLE: &str = "CPUCACHE_TEST_ATTEMPT";

/// Runs the current test afresh in another process, says so, and tells whether it passed there.
pub fn passes_when_repeated(failure: &str) -> bool {
    thread_local!(static OUTCOME: OnceCell<bool> = const { OnceCell::new() });
    OUTCOME.with(|outcome| *outcome.get_or_init(|| repeat(failure)))
}

fn repeat(failure: &str) -> bool {
    let attempt = env::var(ATTEMPT_VARIABLE).map_or(1, |number| number.parse().unwrap());
    let thread = thread::current();
    let Some(test) = thread.name().filter(|_| attempt < ATTEMPTS) else {
        return false;
    };
    // The harness does not capture the real standard error.
    let line = format!("REPEATED {test}: {failure}\n");
    io::stderr().write_all(line.as_bytes()).unwrap();
    // Every wait in the test has its own limit.
    let output = Command::new(env::current_exe().unwrap())
        .args(["--include-ignored", "--exact", test])
        .env(ATTEMPT_VARIABLE, (attempt + 1).to_string())
        .output()
        .unwrap();
    io::stderr().write_all(&output.stderr).unwrap();
    let results = String::from_utf8_lossy(&output.stdout);
    println!("{results}");
    results.contains("test result: ok. 1 passed")
}
