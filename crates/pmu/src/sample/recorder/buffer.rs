//! One ring, and the events that write to it.

use std::collections::HashMap;
use std::io;

use super::Options;
use crate::event::explain_failure;
use crate::event_group::EventGroup;
use crate::machine::Machine;
use crate::sample::{Code, Fields, Layout, Rate, Trigger};
use crate::sys::{Attr, EventFd, Ring, Subject, abi};
use crate::{Error, Scope};

/// A ring for one CPU or one thread, and the events that write to it.
#[derive(Debug)]
pub struct RingBuffer {
    pub cpu: Option<u32>,
    pub ring: Ring,
    pub writers: Vec<Writer>,
    /// The writers before this one follow threads that have ended.
    pub first_alive: usize,
    pub trigger_by_id: HashMap<u64, usize>,
}

/// An opened trigger, or the event that carries only side-band records.
#[derive(Debug)]
pub struct Writer {
    /// The event, after its leader if it needs one.
    group: EventGroup,
    pub trigger: Option<usize>,
}

impl Writer {
    /// The event that starts and stops this one.
    pub fn leader(&self) -> &EventFd {
        &self.group.members()[0]
    }

    /// The event that writes the records.
    pub fn event(&self) -> &EventFd {
        self.group.members().last().expect("an opened event")
    }

    /// All zeros for a pinned event that found no counter.
    pub fn status(&self) -> io::Result<WriterStatus> {
        let [_count, enabled, running, id, lost] = self.event().read_words()?.unwrap_or_default();
        Ok(WriterStatus {
            enabled,
            running,
            id,
            lost,
        })
    }
}

/// What reading a [`Writer`]'s event gives.
pub struct WriterStatus {
    /// The nanoseconds for which it was started.
    pub enabled: u64,
    /// Those in which it had a counter.
    pub running: u64,
    pub id: u64,
    /// How many of its records found no room. Before Linux 6.0 it is always 0.
    pub lost: u64,
}

/// Everything that buffers are opened from.
pub struct Opener<'a> {
    pub triggers: &'a [Trigger],
    pub scope: &'a Scope,
    pub options: &'a Options,
    pub layout: &'a Layout,
}

impl Opener<'_> {
    /// Opens a buffer for subjects that may share a ring. `None` if there is nothing to record on them.
    pub fn buffer(&self, subjects: &[Subject<'_>]) -> Result<Option<RingBuffer>, Error> {
        let mut writers = Vec::new();
        for &subject in subjects {
            writers.extend(
                self.scope
                    .unless_gone(self.writers(subject))?
                    .into_iter()
                    .flatten(),
            );
        }
        let Some((owner, others)) = writers.split_first() else {
            return Ok(None);
        };
        let (data_bytes, aux_bytes) = self.options.ring_sizes()?;
        let aux_bytes = if owner.trigger.is_some() {
            aux_bytes
        } else {
            0
        };
        let ring = Ring::map(owner.event(), data_bytes, aux_bytes).map_err(ring_error)?;
        for writer in others {
            writer
                .event()
                .redirect_to(owner.event())
                .map_err(|e| Error::system("share a ring between events", e))?;
        }
        let mut trigger_by_id = HashMap::new();
        for writer in &writers {
            let WriterStatus { id, .. } = writer
                .status()
                .map_err(|e| Error::system("read an event's id", e))?;
            trigger_by_id.extend(writer.trigger.map(|trigger| (id, trigger)));
        }
        Ok(Some(RingBuffer {
            cpu: subjects[0].cpu(),
            ring,
            writers,
            first_alive: 0,
            trigger_by_id,
        }))
    }

    fn writers(&self, subject: Subject<'_>) -> Result<Vec<Writer>, Error> {
        let mut writers = Vec::new();
        let mut needs_side_band = self.options.wants_side_band();
        for (index, trigger) in self
            .triggers
            .iter()
            .enumerate()
            .filter(|(_, t)| t.exists_on(subject.cpu()))
        {
            let mut attr = trigger.attr();
            self.options.ask_for_samples(self.layout, &mut attr);
            // A full AUX ring disables its event, which would silence the side band too.
            if needs_side_band && self.options.aux_bytes == 0 {
                self.options.ask_for_side_band(&mut attr);
                needs_side_band = false;
            }
            let mut group = EventGroup::default();
            for attr in trigger.leader_attr().into_iter().chain([attr]) {
                self.add(trigger, attr, subject, &mut group)?;
            }
            writers.push(Writer {
                group,
                trigger: Some(index),
            });
        }
        if needs_side_band {
            let dummy = Trigger {
                name: "dummy".into(),
                ..Trigger::new(Code::DUMMY, Rate::Period(1))
            };
            let mut attr = dummy.attr();
            attr.sample_type = self.layout.fields.0 & Fields::ORIGIN.0;
            attr.set_sample_id_all(1);
            self.options.ask_for_side_band(&mut attr);
            let mut group = EventGroup::default();
            self.add(&dummy, attr, subject, &mut group)?;
            writers.push(Writer {
                group,
                trigger: None,
            });
        }
        Ok(writers)
    }

    fn add(
        &self,
        trigger: &Trigger,
        mut attr: Attr,
        subject: Subject<'_>,
        group: &mut EventGroup,
    ) -> Result<(), Error> {
        self.scope.configure(&mut attr);
        let mut open_with = |read_format: u32| {
            attr.read_format = read_format.into();
            group.add(attr, subject).map(drop)
        };
        let always = abi::PERF_FORMAT_TOTAL_TIME_ENABLED
            | abi::PERF_FORMAT_TOTAL_TIME_RUNNING
            | abi::PERF_FORMAT_ID;
        match open_with(always | abi::PERF_FORMAT_LOST) {
            Err(old_kernel) if old_kernel.kind() == io::ErrorKind::InvalidInput => {
                open_with(always)
            }
            opened => opened,
        }
        .map_err(|cause| {
            let advice = self.advice(trigger, &cause);
            Error::open(&trigger.name, subject, cause, advice)
        })
    }

    fn advice(&self, trigger: &Trigger, cause: &io::Error) -> String {
        match cause.raw_os_error() {
            Some(libc::ENOSPC) => {
                "The CPU's breakpoints, of which it has about four, are all in use.".into()
            }
            Some(libc::EINVAL | libc::EOPNOTSUPP) if trigger.access.is_some() => {
                "A breakpoint covers 1, 2, 4 or 8 bytes, at an address that is a multiple of that."
                    .into()
            }
            Some(libc::EINVAL | libc::EOPNOTSUPP) => {
                "The event may not offer these fields or this precision, or the \
                 frequency may exceed kernel.perf_event_max_sample_rate."
                    .into()
            }
            _ => {
                let is_hardware = matches!(
                    trigger.code.pmu_type,
                    abi::PERF_TYPE_HARDWARE | abi::PERF_TYPE_HW_CACHE | abi::PERF_TYPE_RAW
                );
                let privilege = self.scope.privilege(trigger.include_kernel);
                explain_failure(
                    &Machine::detect(),
                    &trigger.name,
                    is_hardware,
                    privilege,
                    cause,
                )
                .map(|it| it.advice)
                .unwrap_or_default()
            }
        }
    }
}

fn ring_error(cause: io::Error) -> Error {
    let advice = match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "The rings exceed kernel.perf_event_mlock_kb and the locked-memory limit.\n\
             Raise one of them, use smaller rings, or grant CAP_IPC_LOCK."
        }
        _ => "",
    };
    Error::System {
        action: "map a ring for samples".into(),
        cause,
        advice: advice.into(),
    }
}
