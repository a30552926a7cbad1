//! Reads command lines from `/proc`, on a thread that can be left behind.
//!
//! The read takes the process's memory lock, which a process stuck on a dead file server can hold for ever.

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Once, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cpucache_ebpf::MAX_CMDLINE_BYTES;

use crate::select::join_arguments;

/// Waited for twice, since one wait also runs out when this whole process is stopped.
const TIMEOUT: Duration = Duration::from_millis(500);
const MAX_STUCK: usize = 32;
const READ_AHEAD: usize = 64;

#[derive(Default)]
pub struct Cmdlines {
    stuck: Vec<(u32, JoinHandle<()>)>,
}

impl Cmdlines {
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
                let answer = receiver
                    .recv_timeout(TIMEOUT)
                    .or_else(|_| receiver.recv_timeout(TIMEOUT));
                answer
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

fn cmdline(pid: u32) -> Option<String> {
    let mut raw = Vec::with_capacity(1024);
    let read = |file: File| file.take(MAX_CMDLINE_BYTES as u64).read_to_end(&mut raw);
    // With `hidepid=2` a hidden process looks like one that has ended, but process 1 never has.
    if let Err(error) = File::open(format!("/proc/{pid}/cmdline")).and_then(read)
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
        let (mut cmdlines, mut seen) = (Cmdlines::default(), String::new());
        for _ in 0..2 {
            cmdlines.read_with(hang_at_2, vec![1, 2, 3], |_, cmdline| seen += cmdline);
        }
        assert_eq!((seen.as_str(), cmdlines.stuck.len()), ("1313", 1));
    }
}
