//! Samples every CPU, and passes the records to the worker with the labels and open files that it needs.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::{Context, bail, ensure};
use cpucache_hotspots::{Labels, Settings, Source};
use cpucache_pmu::Scope;
use cpucache_pmu::machine::Machine;
use cpucache_pmu::sample::{Body, Entry, Rate};
use cpucache_sampler::Membership;
use cpucache_symbols::{Change, FileIdentity, Mapping, open_mapped, open_perf_map, read_maps};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::request::{Request, TIMER};
use super::wire::{self, Message};
use super::{confine, worker};
use crate::metrics::Reporter;

/// Samples a second from all CPUs together, so that one worker keeps up on a large machine.
const MACHINE_FREQUENCY: u64 = 4000;
const MAX_FILES: usize = 4096;
const MAX_PERF_MAPS: usize = 1024;
const MAX_PROFILE_BYTES: u64 = 32 << 20;

/// Opens the event on every CPU.
pub fn open(request: &Request) -> anyhow::Result<Source> {
    let cpus = Machine::detect().online_cpus()?;
    // Odd, so as not to keep step with the scheduler's tick.
    let frequency = (MACHINE_FREQUENCY / cpus.len() as u64).min(Settings::FREQUENCY) | 1;
    let settings = Settings {
        event: request.event.map(String::from),
        timer: request.event == Some(TIMER),
        rate: Rate::Frequency(frequency),
        // A pinned event could keep the exporter's own counters off the PMU.
        pinned: false,
        ..Settings::default()
    };
    Ok(Source::open(&settings, &Scope::Cpus(cpus))?)
}

/// Kills the worker when dropped.
pub struct WorkerGuard(OwnedFd);

impl Drop for WorkerGuard {
    fn drop(&mut self) {
        _ = pidfd_send_signal(&self.0, Signal::KILL);
    }
}

pub struct Capture {
    source: Source,
    forwarder: Forwarder,
    worker: Child,
    /// The worker's standard output and error.
    output: PipeReader,
}

impl Capture {
    /// Starts the worker.
    pub fn start(
        source: Source,
        request: Request,
        reporter: Arc<Reporter>,
    ) -> anyhow::Result<(Self, WorkerGuard)> {
        let (socket, workers_socket) = wire::connect()?;
        let (output, workers_output) = io::pipe()?;
        let worker = Command::new("/proc/self/exe")
            .arg(worker::COMMAND)
            .env_clear()
            .stdin(workers_socket)
            .stdout(workers_output.try_clone()?)
            .stderr(workers_output)
            .spawn()
            .context("cannot start the worker")?;
        let guard = WorkerGuard(pidfd_open(Pid::from_child(&worker), PidfdFlags::empty())?);
        let forwarder = Forwarder {
            socket,
            request,
            reporter,
            is_included: HashMap::new(),
            sent_files: HashSet::new(),
            sent_perf_maps: 0,
        };
        let capture = Self {
            source,
            forwarder,
            worker,
            output,
        };
        Ok((capture, guard))
    }

    /// Gives the gzipped profile.
    pub fn run(mut self) -> anyhow::Result<Vec<u8>> {
        let forwarded = self.forwarder.forward_all(self.source);
        // A worker that still waits for messages now finds their end.
        drop(self.forwarder);
        let mut output = Vec::new();
        let read = self.output.take(MAX_PROFILE_BYTES).read_to_end(&mut output);
        let status = self.worker.wait()?;
        ensure!((read? as u64) < MAX_PROFILE_BYTES, "it is over 32 MiB");
        if !status.success() {
            let message = String::from_utf8_lossy(&output[..output.len().min(200)]);
            let cause = forwarded.err().map(|error| format!("; {error:#}"));
            bail!(
                "the worker, which may use {} MiB, failed ({status}): {:?}{}",
                confine::MEMORY_BYTES >> 20,
                message.trim(),
                cause.unwrap_or_default()
            );
        }
        Ok(output)
    }
}

struct Forwarder {
    socket: OwnedFd,
    request: Request,
    reporter: Arc<Reporter>,
    /// For each living process that has been seen, whether it belongs in the profile.
    is_included: HashMap<u32, bool>,
    sent_files: HashSet<FileIdentity>,
    sent_perf_maps: usize,
}

impl Forwarder {
    fn forward_all(&mut self, mut source: Source) -> anyhow::Result<()> {
        let layout = source.recorder.layout();
        self.send(&Message::Start {
            sampling: source.sampling.clone(),
            fields: layout.fields.0,
            user_registers: layout.user_registers,
        })?;
        let (started, clock) = (SystemTime::now(), Instant::now());
        source.run(self.request.duration, |recorder| {
            let mut outcome = Ok(());
            recorder.drain(|entry| {
                if outcome.is_ok() {
                    outcome = self.forward(&entry);
                }
            })?;
            outcome?;
            self.send(&Message::RoundFinished).map(|()| true)
        })?;
        self.send(&Message::End {
            started,
            duration: clock.elapsed(),
            lost: source.recorder.lost(),
            counted_share: source.recorder.counted_share(),
        })
    }

    /// Forks are left out: a new process is read from `/proc` at its first sample.
    fn forward(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let mut file = None;
        let is_needed = match entry.record.body {
            Body::Sample(_) => self.includes(entry.record.origin.pid.unwrap_or(0))?,
            Body::Mmap(mmap) if mmap.executable && self.includes(mmap.pid)? => {
                if let Some(Change::Map { pid, mapping }) =
                    cpucache_recording::change(&entry.record)
                {
                    file = self.open_if_new(pid, &mapping);
                }
                true
            }
            // Under its new name, the process may belong to another target.
            Body::Comm { pid, tid, exec, .. } if pid == tid => {
                self.is_included.remove(&pid) == Some(true) && exec
            }
            Body::Exit(task) if task.pid == task.tid => {
                self.is_included.remove(&task.pid) == Some(true)
            }
            Body::Throttle => true,
            _ => false,
        };
        if is_needed {
            let record = Message::Record {
                kind: entry.kind,
                misc: entry.record.misc,
                body: entry.body,
            };
            wire::send(&self.socket, &record, file.as_ref())?;
        }
        Ok(())
    }

    /// Whether a process belongs in the profile. The first time, this tells the worker about it.
    fn includes(&mut self, pid: u32) -> anyhow::Result<bool> {
        // The kernel gives this pid to the processes outside our namespace.
        if pid == 0 {
            return Ok(false);
        }
        if let Some(&included) = self.is_included.get(&pid) {
            return Ok(included);
        }
        let membership = self.reporter.sampler.memberships(&[pid])?.remove(&pid);
        let target = membership.as_ref().map(|it| &*it.target);
        let included = self.request.target.is_none() || self.request.target.as_deref() == target;
        self.is_included.insert(pid, included);
        if included {
            self.describe(pid, membership.map(labels).unwrap_or_default())?;
        }
        Ok(included)
    }

    fn describe(&mut self, pid: u32, labels: Labels) -> anyhow::Result<()> {
        self.send(&Message::Labels { pid, labels })?;
        for mapping in read_maps(pid).iter().filter(|it| it.executable) {
            let file = self.open_if_new(pid, mapping);
            let code = mapping.into();
            wire::send(&self.socket, &Message::Mapped { pid, code }, file.as_ref())?;
        }
        if self.sent_perf_maps < MAX_PERF_MAPS
            && let Some(file) = open_perf_map(pid)
        {
            self.sent_perf_maps += 1;
            wire::send(&self.socket, &Message::PerfMap { pid }, Some(&file))?;
        }
        Ok(())
    }

    fn open_if_new(&mut self, pid: u32, mapping: &Mapping) -> Option<File> {
        if self.sent_files.len() >= MAX_FILES || self.sent_files.contains(&mapping.file) {
            return None;
        }
        let file = open_mapped(pid, mapping)?;
        self.sent_files.insert(mapping.file.clone());
        Some(file)
    }

    fn send(&self, message: &Message) -> anyhow::Result<()> {
        wire::send(&self.socket, message, None)
    }
}

fn labels(membership: Membership) -> Labels {
    let mut labels = vec![("target", &*membership.target)];
    if let Some(container) = &membership.container {
        labels.push(("namespace", &container.namespace));
        labels.push(("pod", &container.pod));
        labels.push(("container", &container.name));
    }
    labels
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}
