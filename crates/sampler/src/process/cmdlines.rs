//! Reads command lines from `/proc`, on a thread that can be left behind.
//!
//! The read takes the process's memory lock, which a process stuck on a dead file server can hold for ever.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Once, mpsc};
use std::thread::{self, JoinHandle};

use cpucache_ebpf::MAX_CMDLINE_BYTES;

use super::blocking::wait_for;
use super::select::join_arguments;

const MAX_STUCK: usize = 32;
const READ_AHEAD: usize = 64;

#[derive(Default)]
pub struct CmdlineReader {
    stuck: Vec<(u32, JoinHandle<()>)>,
}

impl CmdlineReader {
    /// Visits each process whose command line can be read. One that is exiting has none.
    pub fn read(&mut self, pids: Vec<u32>, visit: impl FnMut(u32, &str)) {
        self.read_with(cmdline, pids, visit);
    }

    fn read_with(
        &mut self,
        read: fn(u32) -> Option<String>,
        mut pids: Vec<u32>,
        mut visit: impl FnMut(u32, &str),
    ) {
        self.stuck.retain(|(_, reader)| !reader.is_finished());
        pids.retain(|pid| self.stuck.iter().all(|(stuck, _)| stuck != pid));
        let mut pids = pids.into_iter();
        while pids.len() > 0 && self.stuck.len() < MAX_STUCK {
            let ((sender, receiver), mut rest) = (mpsc::sync_channel(READ_AHEAD), pids.clone());
            let reader = thread::Builder::new()
                .spawn(move || drop(rest.try_for_each(|pid| sender.send(read(pid)))));
            let Ok(reader) = reader else {
                return tracing::error!("cannot start a thread to read command lines");
            };
            let stuck = pids.find(|&pid| {
                wait_for(&receiver)
                    .map(|cmdline| cmdline.map(|cmdline| visit(pid, &cmdline)))
                    .is_err()
            });
            if let Some(pid) = stuck {
                tracing::warn!(
                    "process {pid} does not give up its command line, so `cmdline` cannot match it"
                );
                self.stuck.push((pid, reader));
            }
        }
    }
}

/// The folder of a thread that runs on after the main thread, which no longer knows the program, has exited.
pub fn other_thread(pid: u32) -> io::Result<PathBuf> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let mut others = threads.filter(|thread| thread.file_name() != *pid.to_string());
    Ok(others.next().ok_or(io::ErrorKind::NotFound)?.path())
}

fn cmdline(pid: u32) -> Option<String> {
    cmdline_in(Path::new(&format!("/proc/{pid}")), pid)
        .or_else(|| cmdline_in(&other_thread(pid).ok()?, pid))
}

fn cmdline_in(folder: &Path, pid: u32) -> Option<String> {
    let mut raw = Vec::with_capacity(1024);
    let read = |file: File| file.take(MAX_CMDLINE_BYTES as u64).read_to_end(&mut raw);
    // With `hidepid=2` a hidden process looks like one that has ended, but process 1 never has.
    if let Err(error) = File::open(folder.join("cmdline")).and_then(read)
        && (error.kind() == io::ErrorKind::PermissionDenied || pid == 1)
    {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "/proc hides other users' processes, so `cmdline` cannot match those that were already running; \
                 run in the group of its `gid=` mount option"
            );
        });
    }
    (!raw.is_empty()).then(|| join_arguments(&raw))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_hangs_is_left_behind_and_not_tried_again() {
        fn hang_at_2(pid: u32) -> Option<String> {
            while std::hint::black_box(pid) == 2 {
                thread::park();
            }
            Some(pid.to_string())
        }
        let (mut cmdlines, mut seen) = (CmdlineReader::default(), String::new());
        for _ in 0..2 {
            cmdlines.read_with(hang_at_2, vec![1, 2, 3], |_, cmdline| seen += cmdline);
        }
        assert_eq!((seen.as_str(), cmdlines.stuck.len()), ("1313", 1));
    }
}
