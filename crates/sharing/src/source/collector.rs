//! Turns the kernel's records, live or recorded, into events, and hands them to the analysis in order.

use cpucache_pmu::sample::{self, Body, DataSource, Record};
use cpucache_recording::{Queue, change, thread, thread_state};
use cpucache_symbols::{Direction, Programs, Thread};

use super::{Source, spe};
use crate::analysis::Analysis;
use crate::conflict::Resolution;
use crate::event::Event;
use crate::report::Report;
use crate::sample::{Access, Sample};

/// Names the thread that is running when a hardware trace starts.
const RECORD_ITRACE_START: u32 = 12;
const MISC_MODE: u16 = 7;
const MODE_KERNEL: u16 = 1;
const MODE_USER: u16 = 2;

pub(super) struct Collector {
    pub analysis: Analysis,
    pub spe: spe::Decoder,
    pub saw_hardware_samples: bool,
    /// The indexes of the events that sample only stores.
    store_events: Vec<usize>,
    queue: Queue<Event>,
}

impl Collector {
    pub fn new(programs: Programs) -> Self {
        Self {
            analysis: Analysis::new(programs),
            spe: spe::Decoder::default(),
            saw_hardware_samples: false,
            store_events: Vec::new(),
            queue: Queue::default(),
        }
    }

    /// Many kernels label the PEBS samples of stores on Intel's E-cores as loads. The event that fired knows better.
    pub fn name_event(&mut self, index: usize, name: &str) {
        if name.contains("mem-stores") {
            self.store_events.push(index);
        }
    }

    /// `event` is the index of the event that wrote the record.
    pub fn add(&mut self, record: &Record, event: Option<usize>) {
        let event = match record.body {
            Body::Sample(ref sample) => {
                let is_store = event.is_some_and(|event| self.store_events.contains(&event));
                Some(sampled(record, sample, is_store).unwrap_or(Event::Blank))
            }
            Body::Switch { out: false, .. } | Body::Other(RECORD_ITRACE_START) => thread(record)
                .zip(record.origin.cpu)
                .map(|(thread, cpu)| Event::SwitchIn { thread, cpu }),
            _ => change(record).map(Event::Process),
        };
        let Some(event) = event else {
            return;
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

    /// Call at the end, while the processes may still be there to read.
    pub fn flush(&mut self) {
        self.analysis.observe(self.queue.all());
    }

    pub fn finish(mut self, source: Source, resolution: Resolution, lost: u64) -> Report {
        self.flush();
        self.analysis.samples.lost = lost;
        Report::new(self.analysis, source, resolution)
    }
}

fn push(queue: &mut Queue<Event>, analysis: &mut Analysis, time: u64, event: Event) {
    queue.push(time, event);
    if queue.is_full() {
        analysis.observe(queue.older_half());
    }
}

/// Absent if the sample is not of a load or a store.
fn direction(source: DataSource) -> Option<Direction> {
    match (source.is_load(), source.is_store(), source.is_locked()) {
        (false, false, _) => None,
        (true, false, false) => Some(Direction::Load),
        (false, true, false) => Some(Direction::Store),
        _ => Some(Direction::Update),
    }
}

fn sampled(record: &Record, sample: &sample::Sample, is_store: bool) -> Option<Event> {
    let (cpu, mode) = (record.origin.cpu, record.misc & MISC_MODE);
    let thread: Thread = thread(record).filter(|_| record.origin.time.is_some())?;
    // A guest's addresses mean nothing in the thread that runs it.
    let pc = sample
        .ip
        .filter(|_| matches!(mode, MODE_KERNEL | MODE_USER))?;
    if let Some(source) = sample.data_source
        && let Some(labelled) = direction(source)
    {
        let access = Access {
            pc,
            address: sample.address.filter(|&address| address != 0)?,
            direction: if is_store && labelled == Direction::Load {
                Direction::Store
            } else {
                labelled
            },
            width: None,
            served: source.served().filter(|_| !is_store),
        };
        return Some(Event::Sample(Sample {
            thread,
            cpu,
            access,
        }));
    }
    // A precise event's registers are from a later instruction than its sample.
    let state = thread_state(sample).filter(|state| mode == MODE_USER && state.pc() == pc)?;
    Some(Event::Interrupt {
        thread,
        cpu,
        state: Box::new(state),
    })
}
