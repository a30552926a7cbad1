//! Takes events in order of time, and keeps what the report needs.

use foldhash::{HashMap, HashMapExt};

use cpucache_symbols::{CodeId, NoAccess, Programs, ThreadState};

use crate::conflict::{Callers, Conflicts, MAX_CALLERS, Side, Site};
use crate::event::Event;
use crate::report::Samples;
use crate::sample::{Access, Sample, Served, Thread};

/// The size of the lines of nearly every CPU, for a machine or a recording that does not say.
const USUAL_LINE_SIZE: u16 = 64;

pub(crate) struct Analysis {
    pub line_size: u16,
    pub programs: Programs,
    pub conflicts: Conflicts,
    pub loads: HashMap<(Served, CodeId), u64>,
    pub samples: Samples,
    /// The times of the first and the last sample.
    pub span: Option<(u64, u64)>,
    pub saw_stores: bool,
    pub saw_two_threads: bool,
    /// Also true if the samples name no CPU.
    pub saw_two_cpus: bool,
    first: Option<(Thread, Option<u32>)>,
    running: HashMap<u32, Thread>,
}

impl Analysis {
    pub fn new(programs: Programs) -> Self {
        Self {
            line_size: USUAL_LINE_SIZE,
            programs,
            conflicts: Conflicts::new(),
            loads: HashMap::new(),
            samples: Samples::default(),
            span: None,
            saw_stores: false,
            saw_two_threads: false,
            saw_two_cpus: false,
            first: None,
            running: HashMap::new(),
        }
    }

    /// Ignores a size that no CPU has.
    pub fn set_line_size(&mut self, size: u64) {
        if size.is_power_of_two() && (16..=256).contains(&size) {
            self.line_size = size as u16;
        }
    }

    pub fn observe(&mut self, events: impl IntoIterator<Item = (u64, Event)>) {
        for (time, event) in events {
            if matches!(
                event,
                Event::Sample(_)
                    | Event::Unattributed { .. }
                    | Event::Interrupt { .. }
                    | Event::Blank
            ) {
                self.samples.taken += 1;
                self.span = Some(self.span.map_or((time, time), |(first, last)| {
                    (first.min(time), last.max(time))
                }));
                self.conflicts.advance(time, &mut self.programs);
            }
            match event {
                Event::Sample(sample) => self.add(sample, Callers::default()),
                Event::Unattributed { cpu, tid, access } => self.attribute(cpu, tid, access),
                Event::Interrupt { thread, cpu, state } => self.recover(thread, cpu, &state),
                Event::Blank => {}
                Event::SwitchIn { thread, cpu } => _ = self.running.insert(cpu, thread),
                Event::Process(change) => self.programs.apply(change),
            }
        }
    }

    /// The thread id that the hardware records is the host's, and so unknown inside a PID namespace.
    fn attribute(&mut self, cpu: Option<u32>, tid: Option<u32>, access: Access) {
        let named = tid.and_then(|tid| self.programs.thread(tid));
        if let Some(thread) = named.or_else(|| self.running.get(&cpu?).copied()) {
            self.add(
                Sample {
                    thread,
                    cpu,
                    access,
                },
                Callers::default(),
            );
        }
    }

    fn recover(&mut self, thread: Thread, cpu: Option<u32>, state: &ThreadState) {
        match self.programs.recover_access(thread.pid, state) {
            Ok(found) => {
                let access = Access {
                    pc: found.pc,
                    address: found.address,
                    direction: found.direction,
                    width: Some(found.width),
                    served: None,
                };
                let mut callers = Callers::default();
                let mut depth = 0;
                self.programs
                    .callers(thread.pid, state, MAX_CALLERS, |caller| {
                        callers[depth] = Some(caller);
                        depth += 1;
                    });
                self.add(
                    Sample {
                        thread,
                        cpu,
                        access,
                    },
                    callers,
                );
            }
            Err(NoAccess::Unreadable) => self.samples.unreadable += 1,
            Err(_) => {}
        }
    }

    fn add(
        &mut self,
        Sample {
            thread,
            cpu,
            mut access,
        }: Sample,
        callers: Callers,
    ) {
        self.samples.with_address += 1;
        let (first_thread, first_cpu) = *self.first.get_or_insert((thread, cpu));
        self.saw_two_threads |= thread != first_thread;
        self.saw_two_cpus |= cpu.is_none() || cpu != first_cpu;
        let code = self.programs.code_id(thread.pid, access.pc);
        // The hardware tells neither the width, nor that an atomic both loads and stores. An instruction that does
        // something else is not the one that was sampled.
        if access.width.is_none()
            && let Some((direction, width)) = self.programs.operand(code)
            && (direction == access.direction || direction == crate::Direction::Update)
        {
            access.direction = direction;
            access.width = Some(width);
        }
        if let Some(served) = access.served {
            *self.loads.entry((served, code)).or_default() += 1;
        }
        let Access {
            address,
            direction,
            width,
            served,
            ..
        } = access;
        self.saw_stores |= direction.stores();
        let (is_system, snoops) = (
            self.programs.is_system(code),
            served.is_some_and(Served::is_snoop).into(),
        );
        // An access that straddles lines touches each.
        let mut start = (address % u64::from(self.line_size)) as u16;
        let (mut line_address, mut left) = (address - u64::from(start), width.unwrap_or(1));
        while left > 0 {
            let bytes = left.min(self.line_size - start);
            let side = Side {
                start,
                end: start + bytes,
                width_is_known: width.is_some(),
                direction,
                code,
            };
            let site = Site {
                side,
                thread,
                cpu,
                line_address,
                callers,
                is_system,
                samples: 1,
                snoops,
            };
            self.conflicts
                .add(self.programs.memory(thread.pid, line_address), site);
            (line_address, start, left) = (
                line_address.wrapping_add(self.line_size.into()),
                0,
                left - bytes,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Direction, Report, Source};

    #[test]
    fn threads_that_share_one_cpu_get_a_warning() {
        let warns = |tids_and_cpus: [(u32, Option<u32>); 2]| {
            let access = Access {
                pc: 4,
                address: 64,
                direction: Direction::Store,
                width: Some(8),
                served: None,
            };
            let sample = |(tid, cpu)| {
                (
                    1,
                    Event::Sample(Sample {
                        thread: Thread { pid: 1, tid },
                        cpu,
                        access,
                    }),
                )
            };
            let mut analysis = Analysis::new(Programs::recorded());
            analysis.observe(tids_and_cpus.map(sample));
            Report::new(analysis, Source::Timer)
                .warnings
                .iter()
                .any(|warning| warning.contains("one CPU"))
        };
        assert!(warns([(1, Some(0)), (2, Some(0))]));
        assert!(!warns([(1, Some(0)), (2, Some(1))]));
        assert!(!warns([(1, Some(0)), (1, Some(0))]));
        assert!(!warns([(1, None), (2, None)]));
    }
}
