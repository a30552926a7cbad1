//! Opens triggers and collects their records.

mod buffer;
mod options;

use std::time::Duration;

use buffer::{Opener, RingBuffer, Writer};
pub use options::Options;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::{Body, Clock, Layout, Rate, Record, Trigger};
use crate::sys::EventFd;
use crate::{Error, Scope};

/// A record, with what the recorder knows about it.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The record.
    pub record: Record<'a>,
    /// Its type. With its flags and `body`, this lets another process parse it again.
    pub kind: u32,
    /// Its bytes after the header.
    pub body: &'a [u8],
    /// The index of the trigger that wrote it.
    pub trigger: Option<usize>,
    /// The CPU whose ring held it. A thread's own ring has none.
    pub cpu: Option<u32>,
    /// The data that a [`Body::Aux`] announces, before and after the ring's end.
    pub aux: [&'a [u8]; 2],
}

/// Opened triggers, and the rings that hold their records until [`Recorder::drain`] takes them.
///
/// A list of threads has a ring for each thread, and any other scope a ring for each CPU.
#[derive(Debug)]
pub struct Recorder {
    layout: Layout,
    buffers: Vec<RingBuffer>,
    running: bool,
    /// Whether each thread has an event on every CPU.
    is_inherited: bool,
    reported_lost: u64,
    dropped_by_hardware: u64,
}

impl Recorder {
    /// Opens the triggers, stopped.
    pub fn open(triggers: &[Trigger], scope: &Scope, options: &Options) -> Result<Self, Error> {
        if triggers.is_empty() && !options.wants_side_band() {
            return Err(Error::Invalid("there is no trigger to record".into()));
        }
        if let Some(idle) = triggers
            .iter()
            .find(|t| matches!(t.rate, Rate::Period(0) | Rate::Frequency(0)))
        {
            return Err(Error::Invalid(format!(
                "the trigger `{}` needs a period or frequency above 0",
                idle.name
            )));
        }
        let layout = options.layout()?;
        let opener = Opener {
            triggers,
            scope,
            options,
            layout: &layout,
        };
        // The kernel maps no ring for an inherited event that may run on any CPU.
        let buffers: Vec<_> = scope.attach(scope.inherits(), |subjects| {
            let sharing_a_ring = subjects.chunk_by(|a, b| a.cpu().is_some() && a.cpu() == b.cpu());
            sharing_a_ring
                .filter_map(|subjects| opener.buffer(subjects).transpose())
                .collect()
        })?;
        if buffers.is_empty() {
            return Err(scope.empty());
        }
        let running = matches!(scope, Scope::Command(_));
        Ok(Self {
            layout,
            buffers,
            running,
            is_inherited: scope.inherits(),
            reported_lost: 0,
            dropped_by_hardware: 0,
        })
    }

    /// Starts recording, or goes on with it.
    pub fn start(&mut self) -> Result<(), Error> {
        self.running = true;
        self.writers()
            .map(Writer::leader)
            .try_for_each(EventFd::enable)
            .map_err(|e| Error::system("start sampling", e))
    }

    /// Stops recording. Records that wait in the rings stay there.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.running = false;
        self.writers()
            .map(Writer::leader)
            .try_for_each(EventFd::disable)
            .map_err(|e| Error::system("stop sampling", e))
    }

    /// Has the triggers announce the AUX data that they hold, which they otherwise do only when half of their ring is
    /// full or their thread leaves the CPU. Each pauses for a moment; the side band does not.
    pub fn flush_aux(&mut self) -> Result<(), Error> {
        let mut triggers = self
            .writers()
            .filter(|writer| self.running && writer.trigger.is_some())
            .map(Writer::leader);
        let flushed = triggers.try_for_each(|event| event.disable().and_then(|()| event.enable()));
        flushed.map_err(|e| Error::system("flush the AUX rings", e))
    }

    /// Waits until a ring is half full, a signal comes or the time is up. Returns false once all the threads that are
    /// followed have ended; their last records still wait to be drained.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool, Error> {
        // Any writer signals for its whole ring, but one whose thread has ended only reports that, again and again.
        let mut polled: Vec<_> = self
            .buffers
            .iter()
            .filter_map(|buffer| buffer.writers.get(buffer.first_alive))
            .map(|writer| PollFd::new(writer.event(), PollFlags::IN))
            .collect();
        if polled.is_empty() {
            return Ok(false);
        }
        match poll(&mut polled, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(Error::system("wait for samples", error.into())),
        }
        // A pinned event that found no room reports an error for good.
        let ended: Vec<_> = polled
            .iter()
            .map(|fd| fd.revents().intersects(PollFlags::HUP | PollFlags::ERR))
            .collect();
        let is_alive = |buffer: &RingBuffer| buffer.first_alive < buffer.writers.len();
        for (buffer, ended) in self
            .buffers
            .iter_mut()
            .filter(|buffer| is_alive(buffer))
            .zip(ended)
        {
            buffer.first_alive += usize::from(ended);
        }
        Ok(self.buffers.iter().any(is_alive))
    }

    /// Passes every waiting record to `each`, ring by ring, without allocating. Records are in order within a ring.
    pub fn drain(&mut self, mut each: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        let mut malformed = None;
        for buffer in &mut self.buffers {
            let mut aux_was_full = false;
            buffer.ring.drain(|kind, misc, body, aux_reader| {
                let Ok(record) = self
                    .layout
                    .parse(kind, misc, body)
                    .map_err(|error| malformed = Some(error))
                else {
                    return;
                };
                let mut aux: [&[u8]; 2] = [&[], &[]];
                match record.body {
                    Body::Lost(count) => self.reported_lost += count,
                    Body::LostSamples(count) => self.dropped_by_hardware += count,
                    Body::Aux(piece) => {
                        aux_was_full |= piece.truncated();
                        aux = aux_reader.take(piece.offset..piece.offset + piece.size);
                    }
                    _ => {}
                }
                let trigger = record
                    .origin
                    .id
                    .and_then(|id| buffer.trigger_by_id.get(&id).copied());
                each(Entry {
                    record,
                    kind,
                    body,
                    trigger,
                    cpu: buffer.cpu,
                    aux,
                });
            });
            if aux_was_full && self.running {
                let resumed = buffer
                    .writers
                    .iter()
                    .try_for_each(|writer| writer.event().enable());
                resumed.map_err(|e| Error::system("resume sampling", e))?;
            }
        }
        malformed.map_or(Ok(()), |error| Err(error.into()))
    }

    /// How many records found no room in a ring, or were dropped by the hardware.
    ///
    /// Before Linux 6.0 a loss is known only once a later record has been drained from the same ring.
    pub fn lost(&self) -> u64 {
        let counted: u64 = self
            .writers()
            .filter_map(|writer| writer.status().ok())
            .map(|status| status.lost)
            .sum();
        counted.max(self.reported_lost) + self.dropped_by_hardware
    }

    /// The share of the time in which the triggers had a counter. It is below 1 if they took turns with other events.
    pub fn counted_share(&self) -> f64 {
        let (mut enabled, mut running, mut cpus) = (0.0, 0.0, 0.0);
        for buffer in &self.buffers {
            let triggers = buffer
                .writers
                .iter()
                .filter(|writer| writer.trigger.is_some());
            cpus += f64::from(triggers.clone().next().is_some());
            for status in triggers.filter_map(|writer| writer.status().ok()) {
                enabled += status.enabled as f64;
                running += status.running as f64;
            }
        }
        // A thread's events are enabled on every CPU at once, and run only on the one that it is on.
        if self.is_inherited {
            enabled /= cpus;
        }
        if enabled > 0.0 {
            (running / enabled).min(1.0)
        } else {
            1.0
        }
    }

    /// How to parse the records.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// How the CPU's ticks relate to the times in records, if the kernel says.
    pub fn clock(&self) -> Option<Clock> {
        self.buffers.iter().find_map(|buffer| buffer.ring.clock())
    }

    fn writers(&self) -> impl Iterator<Item = &Writer> {
        self.buffers.iter().flat_map(|buffer| &buffer.writers)
    }
}
