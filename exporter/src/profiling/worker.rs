//! The child process that parses other tenants' programs. It reads messages from its standard input, and writes a
//! profile to its standard output.

use std::io;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use cpucache_hotspots::Collector;
use cpucache_pmu::sample::{Fields, Layout};
use cpucache_symbols::{Change, Mapping, Programs};

use super::NAMING_TIME;
use super::confine::{self, Heap};
use super::wire::{self, MAX_MESSAGE_BYTES, Message};

/// The hidden command that runs it.
pub const COMMAND: &str = "profile-worker";

pub fn run() -> anyhow::Result<ExitCode> {
    let heap = Heap::open().context("cannot watch the worker's memory")?;
    confine::this_process().context("cannot confine the worker")?;
    let (socket, mut buffer) = (io::stdin(), vec![0; MAX_MESSAGE_BYTES]);
    let first = wire::receive(&socket, &mut buffer).context("only `serve` can run this command")?;
    let (
        Message::Start {
            sampling,
            fields,
            user_registers,
        },
        _,
    ) = first
    else {
        bail!("the first message is not the start of a profile");
    };
    let layout = Layout {
        fields: Fields(fields),
        user_registers,
        origin_on_all: true,
        ..Layout::default()
    };
    let mut collector = Collector::new(Programs::provided(), sampling);
    let began = Instant::now();
    let duration = loop {
        let (message, file) = wire::receive(&socket, &mut buffer)?;
        match message {
            Message::Start { .. } => bail!("the profile has started already"),
            Message::Record { kind, misc, body } => {
                let record = layout.parse(kind, misc, body)?;
                if let Some(file) = file
                    && let Some(Change::Map { mapping, .. }) = cpucache_recording::change(&record)
                {
                    collector.programs().provide(&mapping.file, file);
                }
                collector.add(&record);
            }
            Message::RoundFinished => collector.finish_round(),
            Message::Mapped { pid, code } => {
                let mapping = Box::new(Mapping::from(code));
                if let Some(file) = file {
                    collector.programs().provide(&mapping.file, file);
                }
                collector.programs().apply(Change::Map { pid, mapping });
            }
            Message::Labels { pid, labels } => collector.set_labels(pid, labels),
            Message::PerfMap { pid } => {
                if let Some(file) = file {
                    collector.programs().provide_perf_map(pid, file);
                }
            }
            Message::End {
                started,
                duration,
                lost,
                counted_share,
            } => {
                collector.set_time(started, duration);
                collector.set_coverage(lost, counted_share);
                break duration;
            }
        }
    };
    // `go tool pprof` waits for one and a half times the duration, and 5 s more. Stop well within that and within
    // this process's own limits, since one more file may take long and much.
    let deadline = began + duration + (duration / 2 + Duration::from_secs(2)).min(NAMING_TIME / 2);
    let profile = collector.finish_within(|| {
        Instant::now() < deadline
            && heap
                .bytes()
                .is_some_and(|bytes| bytes < confine::MEMORY_BYTES / 2)
    });
    profile.write_pprof(io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}
