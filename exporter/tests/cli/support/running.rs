//! Commands that cannot hang a test: each wait has a limit, and what is left over is killed.

use std::fs::File;
use std::io::{Read, Write};
use std::mem;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{eventually, patience};

/// What tests use in place of `spawn` and `output`.
pub trait Run {
    fn start_with(&mut self, stdin: impl Into<Stdio>, stdout: impl Into<Stdio>) -> Running;

    fn start(&mut self) -> Running {
        self.start_with(Stdio::null(), Stdio::piped())
    }

    #[track_caller]
    fn run(&mut self) -> Output {
        self.start().finish()
    }
}

impl Run for Command {
    fn start_with(&mut self, stdin: impl Into<Stdio>, stdout: impl Into<Stdio>) -> Running {
        let command = format!("{self:?}");
        let spawned = self
            .stdin(stdin)
            .stdout(stdout)
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command}: {error}"));
        let (stdout, stderr) = (
            Stream::new(child.stdout.take()),
            Stream::new(child.stderr.take()),
        );
        Running {
            command,
            child,
            stdout,
            stderr,
            is_finished: false,
        }
    }
}

/// A command in a process group of its own. Unless it has finished, the group is killed when this is dropped.
pub struct Running {
    command: String,
    child: Child,
    stdout: Stream,
    stderr: Stream,
    is_finished: bool,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn send_line(&mut self, line: &str) {
        self.child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    /// Waits for the next line of standard output.
    #[track_caller]
    pub fn next_line(&mut self) -> String {
        self.read_until("a line", |this| this.stdout.take_through(""))
    }

    /// Waits for a line of standard error that holds `text`, and drops those before it.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        self.read_until(&format!("`{text}`"), |this| this.stderr.take_through(text))
    }

    /// Waits for its end, and for that of every process that shares its output. Gives what has not been taken yet.
    #[track_caller]
    pub fn finish(&mut self) -> Output {
        self.read_until("the end", |this| {
            this.open_streams().is_empty().then_some(())
        });
        let status = eventually(&format!("the end of {}", self.command), || {
            self.child.try_wait().unwrap()
        });
        self.is_finished = true;
        Output {
            status,
            stdout: mem::take(&mut self.stdout.unread),
            stderr: mem::take(&mut self.stderr.unread),
        }
    }

    fn open_streams(&mut self) -> Vec<&mut Stream> {
        [&mut self.stdout, &mut self.stderr]
            .into_iter()
            .filter(|stream| stream.pipe.is_some())
            .collect()
    }

    #[track_caller]
    fn read_until<T>(&mut self, what: &str, attempt: impl Fn(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + patience();
        loop {
            if let Some(found) = attempt(self) {
                return found;
            }
            let (left, open) = (
                deadline.saturating_duration_since(Instant::now()),
                self.open_streams(),
            );
            if left.is_zero() || open.is_empty() {
                let outcome = if open.is_empty() {
                    "the output ended while"
                } else {
                    "gave up"
                };
                let [stdout, stderr] =
                    [&self.stdout, &self.stderr].map(|it| String::from_utf8_lossy(&it.unread));
                panic!(
                    "{outcome} waiting for {what} from {}\n{stdout:.4000}\n{stderr:.4000}",
                    self.command
                );
            }
            let mut pipes: Vec<_> = open
                .iter()
                .flat_map(|it| &it.pipe)
                .map(|it| PollFd::new(it, PollFlags::IN))
                .collect();
            retry_on_intr(|| poll(&mut pipes, Some(&Timespec::try_from(left).unwrap()))).unwrap();
            let ready: Vec<_> = pipes
                .iter()
                .map(|pipe| !pipe.revents().is_empty())
                .collect();
            open.into_iter()
                .zip(ready)
                .filter(|(_, is_ready)| *is_ready)
                .for_each(|(stream, _)| stream.read());
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_finished {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
    }
}

struct Stream {
    /// `None` after its end.
    pipe: Option<File>,
    unread: Vec<u8>,
}

impl Stream {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> Self {
        Self {
            pipe: pipe.map(|pipe| pipe.into().into()),
            unread: Vec::new(),
        }
    }

    fn read(&mut self) {
        let mut buffer = [0; 4096];
        match self.pipe.as_ref().unwrap().read(&mut buffer).unwrap() {
            0 => self.pipe = None,
            size => self.unread.extend(&buffer[..size]),
        }
    }

    /// Takes everything up to the first whole line that holds `text`, and gives that line.
    fn take_through(&mut self, text: &str) -> Option<String> {
        let mut end = 0;
        let lines = self
            .unread
            .split_inclusive(|&byte| byte == b'\n')
            .inspect(|line| end += line.len());
        let line = lines
            .map(String::from_utf8_lossy)
            .find(|line| line.ends_with('\n') && line.contains(text))?;
        let line = line.trim_end().to_owned();
        self.unread.drain(..end);
        Some(line)
    }
}
