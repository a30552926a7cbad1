//! How a test says that it did not run. The other crates have a link to this file, which `cargo package` copies.

#![allow(dead_code, reason = "not every test binary needs all of it")]

use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, thread};

/// Announces a skip on the real standard error, which the harness does not capture.
pub fn skip(reason: &str) {
    let line = format!(
        "SKIPPED {}: {reason}\n",
        thread::current().name().unwrap_or("a test")
    );
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether a program is on the PATH. If not, it announces a skip.
pub fn installed(program: &str) -> bool {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file());
    if !found {
        skip(&format!("needs `{program}`"));
    }
    found
}

/// A path among the recordings from real machines. Without them, it announces a skip.
pub fn test_data(path: &str) -> Option<PathBuf> {
    let folder = env::var_os("CPUCACHE_TEST_DATA").map(PathBuf::from);
    if folder.is_none() {
        skip("needs $CPUCACHE_TEST_DATA");
    }
    folder.map(|folder| folder.join(path))
}
