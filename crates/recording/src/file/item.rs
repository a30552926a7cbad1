//! What a recording holds.

use std::path::Path;

use cpucache_pmu::sample::{Clock, Record};

/// One thing that a recording says. They come in the file's order, which is that of time only within one CPU.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// An event that was recorded, before any of its records.
    Event {
        /// From 0.
        index: usize,
        /// The bytes of its `perf_event_attr`.
        attr: &'a [u8],
    },
    /// What perf calls an event.
    EventName {
        /// The event's index.
        index: usize,
        /// Such as `cpu/mem-stores/P`.
        name: &'a str,
    },
    /// The build of a file that was sampled.
    BuildId {
        /// The file.
        path: &'a Path,
        /// Older versions of perf pad it with zeros.
        id: &'a [u8],
    },
    /// Such as `GenuineIntel,6,85,4`, or on arm64 the MIDR.
    CpuId(&'a str),
    /// The size of a cache line, in bytes.
    LineSize(u64),
    /// A record from the kernel.
    Record {
        /// The index of the event that wrote it.
        event: usize,
        /// The record.
        record: &'a Record<'a>,
    },
    /// perf had read every CPU's buffer once more. See [`Queue::finish_round`](crate::Queue::finish_round).
    RoundFinished,
    /// How the times in a hardware trace convert to those of records.
    Clock(Clock),
    /// The recording has a trace from Arm's statistical profiling extension.
    HasSpeTrace,
    /// Which kind of core made a CPU's part of that trace.
    SpeCpu {
        /// The CPU.
        cpu: u32,
        /// Its MIDR.
        midr: u64,
    },
    /// A piece of that trace.
    SpePackets {
        /// The bytes.
        packets: &'a [u8],
        /// The CPU whose buffer held it.
        cpu: Option<u32>,
        /// Or else the thread.
        tid: Option<u32>,
    },
    /// How many samples the kernel dropped. It comes once, last.
    Lost(u64),
}
