//! Names for code that was compiled at run time, from the `/tmp/perf-PID.map` that its runtime writes.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::files::{Root, Roots};

/// What follows this much of a map is not read.
const MAX_BYTES: u64 = 256 << 20;

/// The options, to go straight after `program`, with which it writes a perf map. The last is the one that asks for
/// the map. A JVM writes it as it exits.
pub fn perf_map_options(program: &OsStr) -> &'static [&'static str] {
    match Path::new(program).file_name().and_then(OsStr::to_str) {
        // Before Java 17 the last option is unknown.
        Some("java") => &[
            "-XX:+IgnoreUnrecognizedVMOptions",
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:+DumpPerfMapAtExit",
        ],
        // The last option alone also leaves a log in the current folder. `+` is a nameless temporary file.
        Some("node" | "nodejs") => &[
            "--no-logfile-per-isolate",
            "--logfile=+",
            "--perf-basic-prof",
        ],
        _ => &[],
    }
}

/// Opens a running process's perf map, inside its container if it has one.
pub fn open_perf_map(pid: u32) -> Option<File> {
    Location::of_running(pid, &mut Roots::default())?.open()
}

/// Where a process's map would be, and how to know it from another's: anyone may write to `/tmp`, and pids are reused.
pub(crate) struct Location {
    root: Root,
    /// In the process's own namespace.
    pid: u32,
    user: u32,
    started: SystemTime,
}

impl Location {
    pub fn of_running(pid: u32, roots: &mut Roots) -> Option<Self> {
        /// Allows for the coarseness of a file's times.
        const MARGIN: Duration = Duration::from_secs(1);
        let process = procfs::process::Process::new(pid.cast_signed()).ok()?;
        let status = process.status().ok()?;
        let started = process.stat().ok()?.starttime / procfs::ticks_per_second();
        let uptime = clock_gettime(ClockId::Boottime).tv_sec.cast_unsigned();
        let age = Duration::from_secs(uptime.saturating_sub(started) + 1);
        let own_pid = status.nspid.and_then(|pids| pids.last().copied());
        Some(Self {
            root: roots.of(pid)?,
            pid: own_pid.map_or(pid, i32::cast_unsigned),
            user: status.euid,
            started: SystemTime::now().checked_sub(age + MARGIN)?,
        })
    }

    pub fn of_recorded(pid: u32) -> Self {
        Self {
            root: Root::Own,
            pid,
            user: rustix::process::geteuid().as_raw(),
            started: SystemTime::UNIX_EPOCH,
        }
    }

    fn open(&self) -> Option<File> {
        let file = self
            .root
            .open(format!("/tmp/perf-{}.map", self.pid).as_ref())?;
        let metadata = file.metadata().ok()?;
        let is_theirs = [self.user, 0].contains(&metadata.uid());
        (is_theirs && metadata.modified().ok()? >= self.started).then_some(file)
    }
}

/// Each function's end and name, by its start.
type Functions = BTreeMap<u64, (u64, Box<str>)>;

pub(crate) struct PerfMap {
    location: Option<Location>,
    /// Opened at the first sample, since a container's `/tmp` may go with it.
    opened_early: Option<File>,
    functions: OnceCell<Option<Functions>>,
}

impl PerfMap {
    pub fn at(location: Option<Location>) -> Self {
        Self {
            opened_early: location.as_ref().and_then(Location::open),
            location,
            functions: OnceCell::new(),
        }
    }

    pub fn provided(file: File) -> Self {
        Self {
            opened_early: Some(file),
            ..Self::at(None)
        }
    }

    /// The map is read at the first call, and so knows only what had been compiled by then.
    pub fn name(&self, address: u64) -> Option<&str> {
        let read = || {
            let current = self.location.as_ref().and_then(Location::open);
            let file = current.as_ref().or(self.opened_early.as_ref())?;
            Some(parse(BufReader::new(file.take(MAX_BYTES)))).filter(|it| !it.is_empty())
        };
        let functions = self.functions.get_or_init(read).as_ref()?;
        let (_, (end, name)) = functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    /// Whether a name was asked for, and there was no map or an empty one.
    pub fn was_missed(&self) -> bool {
        matches!(self.functions.get(), Some(None))
    }
}

/// A later line replaces those that it overlaps, since a runtime reuses the memory of code that it has dropped.
fn parse(text: impl BufRead) -> Functions {
    let mut functions = Functions::new();
    for line in text.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let Some((start, end, name)) = parse_line(&line) else {
            continue;
        };
        while let Some((&old_start, &(old_end, _))) = functions.range(..end).next_back()
            && old_end > start
        {
            functions.remove(&old_start);
        }
        functions.insert(start, (end, name.into()));
    }
    functions
}

/// `START SIZE name`, in hexadecimal.
fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let mut fields = line.trim().splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number().filter(|&size| size > 0)?);
    Some((start, start.checked_add(size)?, fields.next()?))
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;

    #[test]
    fn the_latest_line_that_covers_an_address_names_it() {
        let mut file = tempfile::tempfile().unwrap();
        let text = b"0x0000000000001000 0x0000000000000100 void Old.run(int, long)\n\
            2000 10 JS:*work /app/a b.js:3:14\r\n\nnot a line\n3000 ffffffffffffffff endless\n\
            1080 20 new \xff\n";
        file.write_all(text).unwrap();
        file.rewind().unwrap();
        let map = PerfMap::provided(file);
        assert_eq!(map.name(0x200f), Some("JS:*work /app/a b.js:3:14"));
        assert_eq!(map.name(0x1080), Some("new \u{fffd}"));
        for address in [0xfff, 0x1000, 0x10a0, 0x2010, 0x3000] {
            assert_eq!(map.name(address), None, "{address:x}");
        }
    }

    #[test]
    fn a_function_stays_unless_a_later_one_overlaps_it_whatever_lies_between() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..500 {
            let (mut text, mut expected) = (Vec::new(), Vec::<(u64, u64, String)>::new());
            for number in 0..random.u32(..12) {
                let (start, size) = (random.u64(..100), random.u64(1..30));
                writeln!(text, "{start:x} {size:x} f{number}").unwrap();
                expected.retain(|old| old.1 <= start || start + size <= old.0);
                expected.push((start, start + size, format!("f{number}")));
                // No digit starts this line.
                text.extend((0..random.u8(..9)).map(|_| random.u8(b'g'..)));
                text.push(b'\n');
            }
            expected.sort();
            let found = parse(&text[..]).into_iter();
            let found: Vec<_> = found
                .map(|(start, (end, name))| (start, end, name.into()))
                .collect();
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_map_from_before_the_process_started_is_not_its_own() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("tmp")).unwrap();
        let pid = std::process::id();
        let location = Location {
            root: Root::at(root.path()).unwrap(),
            ..Location::of_running(pid, &mut Roots::default()).unwrap()
        };
        let map = File::create(root.path().join(format!("tmp/perf-{}.map", location.pid))).unwrap();
        assert!(location.open().is_some());
        map.set_modified(SystemTime::now() - Duration::from_secs(86_400))
            .unwrap();
        assert!(location.open().is_none());
    }
}
