//! Turns the kernel's records, live or recorded, into events, and hands them to the analysis in order.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cpucache_pmu::sample::{self, Body, Mmap, Record};

use super::data_source::DataSource;
use super::{Source, spe};
use crate::analysis::Analysis;
use crate::code::{Modules, State};
use crate::event::{Event, FileIdentity, Mapping, Queue};
use crate::report::Report;
use crate::sample::{Access, Sample, Thread};

/// Names the thread that is running when a hardware trace starts.
const RECORD_ITRACE_START: u32 = 12;
const MISC_MODE: u16 = 7;
const MODE_KERNEL: u16 = 1;
const MODE_USER: u16 = 2;
/// Marks a fork that perf made up for a process that was already running.
const MISC_FORK_EXEC: u16 = 1 << 13;
const MAP_SHARED: u32 = 1;

pub(super) struct Collector {
    pub analysis: Analysis,
    pub spe: spe::Decoder,
    pub saw_hardware_samples: bool,
    queue: Queue,
}

impl Collector {
    pub fn new(modules: Modules) -> Self {
        let (spe, queue) = Default::default();
        Self {
            analysis: Analysis::new(modules),
            spe,
            saw_hardware_samples: false,
            queue,
        }
    }

    pub fn add(&mut self, record: &Record) {
        let cpu = record.origin.cpu;
        let thread = record
            .origin
            .pid
            .zip(record.origin.tid)
            .map(|(pid, tid)| Thread { pid, tid });
        let event = match record.body {
            Body::Sample(ref sample) => {
                let timed = thread.filter(|_| record.origin.time.is_some());
                timed
                    .and_then(|thread| sampled(sample, thread, cpu, record.misc & MISC_MODE))
                    .unwrap_or(Event::Blank)
            }
            Body::Mmap(mmap) if !record.in_kernel() => Event::Map {
                pid: mmap.pid,
                mapping: Box::new(mapping(&mmap)),
            },
            Body::Comm {
                pid,
                tid,
                name,
                exec,
            } => Event::Name {
                thread: Thread { pid, tid },
                name: String::from_utf8_lossy(name).into(),
                exec,
            },
            Body::Fork(task) if record.misc & MISC_FORK_EXEC == 0 => Event::Fork {
                parent: Thread {
                    pid: task.parent_pid,
                    tid: task.parent_tid,
                },
                child: Thread {
                    pid: task.pid,
                    tid: task.tid,
                },
            },
            Body::Exit(task) => Event::Exit(Thread {
                pid: task.pid,
                tid: task.tid,
            }),
            Body::Switch { out: false, .. } | Body::Other(RECORD_ITRACE_START) => {
                let Some((thread, cpu)) = thread.zip(cpu) else {
                    return;
                };
                Event::SwitchIn { thread, cpu }
            }
            _ => return,
        };
        self.saw_hardware_samples |= matches!(event, Event::Sample(_));
        push(
            &mut self.queue,
            &mut self.analysis,
            record.origin.time.unwrap_or(0),
            event,
        );
    }

    /// A piece of SPE's stream, from a CPU's buffer or a thread's.
    pub fn add_spe(&mut self, packets: &[u8], cpu: Option<u32>, tid: Option<u32>) {
        for (time, event) in self.spe.decode(packets, cpu, tid) {
            push(&mut self.queue, &mut self.analysis, time, event);
        }
    }

    /// Call when every buffer has been read once more.
    pub fn finish_round(&mut self) {
        self.analysis.observe(self.queue.finish_round());
    }

    pub fn finish(mut self, source: Source, lost: u64) -> Report {
        self.analysis.observe(self.queue.all());
        self.analysis.samples.lost = lost;
        Report::new(self.analysis, source)
    }
}

fn push(queue: &mut Queue, analysis: &mut Analysis, time: u64, event: Event) {
    queue.push(time, event);
    if queue.is_full() {
        analysis.observe(queue.older_half());
    }
}

fn sampled(sample: &sample::Sample, thread: Thread, cpu: Option<u32>, mode: u16) -> Option<Event> {
    // A guest's addresses mean nothing in the thread that runs it.
    let pc = sample
        .ip
        .filter(|_| matches!(mode, MODE_KERNEL | MODE_USER))?;
    if let Some(source) = sample.data_source.map(|source| DataSource(source.0))
        && let Some(direction) = source.direction()
    {
        let address = sample.address.filter(|&address| address != 0)?;
        let access = Access {
            pc,
            address,
            direction,
            width: None,
            served: source.served(),
        };
        return Some(Event::Sample(Sample {
            thread,
            cpu,
            access,
        }));
    }
    let registers = sample.user_registers.filter(|_| mode == MODE_USER)?;
    let state = State::new(
        pc,
        |number| registers.get(number.into()),
        sample.user_stack.unwrap_or_default(),
    );
    Some(Event::Interrupt {
        thread,
        cpu,
        state: Box::new(state),
    })
}

fn mapping(mmap: &Mmap) -> Mapping {
    Mapping {
        start: mmap.address,
        end: mmap.address.saturating_add(mmap.length),
        offset: mmap.offset,
        executable: mmap.executable,
        shared: mmap.flags.is_some_and(|flags| flags & MAP_SHARED != 0),
        file: FileIdentity {
            path: OsStr::from_bytes(mmap.path).into(),
            device: mmap.device.unwrap_or_default(),
            inode: mmap.inode,
            build_id: mmap.build_id.filter(|id| !id.is_empty()).map(Vec::from),
        },
    }
}
