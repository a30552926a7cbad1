//! Has `java` and `node` write the names of the code that they compile, and removes the file afterwards.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;

use cpucache_symbols::perf_map_options;

use crate::logging::tell;

/// Adds the options to a command, and returns whether it did. A map that the user asked for is left to them.
pub fn request(words: &mut Vec<OsString>) -> bool {
    let options = perf_map_options(&words[0]);
    let is_needed = options
        .last()
        .is_some_and(|last| words.iter().all(|word| word != last));
    if is_needed {
        tell(format_args!("Adding {}, for names.", options.join(" ")));
        words.splice(1..1, options.iter().map(OsString::from));
    }
    is_needed
}

/// A process's perf map, which is removed when this is dropped.
pub struct TemporaryPerfMap(PathBuf);

impl TemporaryPerfMap {
    /// A JVM writes its map only as it exits. Creating the file now lets the analysis open it at the first sample, and
    /// so read it after it has been removed.
    pub fn create(pid: u32) -> Option<Self> {
        let path = PathBuf::from(format!("/tmp/perf-{pid}.map"));
        File::create_new(&path).ok().map(|_| Self(path))
    }
}

impl Drop for TemporaryPerfMap {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
