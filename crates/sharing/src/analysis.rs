//! Takes events in order of time, and keeps what the report needs.

use cpucache_symbols::{CodeId, Direction, NoAccess, Programs, Thread, ThreadState};
use foldhash::HashMap;

use crate::conflict::{Callers, Conflicts, MAX_CALLERS, Moment, Side, Site};
use crate::event::Event;
use crate::sample::{Access, Sample, Samples, Served};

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
    /// The thread on each CPU.
    running: HashMap<u32, Thread>,
}

impl Analysis {
    pub fn new(programs: Programs) -> Self {
        Self {
            line_size: USUAL_LINE_SIZE,
            programs,
            conflicts: Conflicts::default(),
            loads: HashMap::default(),
            samples: Samples::default(),
            span: None,
            saw_stores: false,
            running: HashMap::default(),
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
            if !matches!(event, Event::SwitchIn { .. } | Event::Process(_)) {
                self.samples.taken += 1;
                let (first, last) = self.span.unwrap_or((time, time));
                self.span = Some((first.min(time), last.max(time)));
            }
            match event {
                Event::Sample(Sample {
                    thread,
                    cpu,
                    access,
                }) => {
                    self.add(Moment { time, thread, cpu }, access, Callers::default());
                }
                Event::Unattributed { cpu, tid, access } => {
                    if let Some(thread) = self.thread_of(cpu, tid) {
                        self.add(Moment { time, thread, cpu }, access, Callers::default());
                    }
                }
                Event::Interrupt { thread, cpu, state } => {
                    self.recover(Moment { time, thread, cpu }, &state)
                }
                Event::Blank => {}
                Event::SwitchIn { thread, cpu } => _ = self.running.insert(cpu, thread),
                Event::Process(change) => self.programs.apply(change),
            }
        }
    }

    /// The thread id that the hardware records is the host's, and so unknown inside a PID namespace.
    fn thread_of(&self, cpu: Option<u32>, tid: Option<u32>) -> Option<Thread> {
        let named = tid.and_then(|tid| self.programs.thread(tid));
        named.or_else(|| self.running.get(&cpu?).copied())
    }

    fn recover(&mut self, moment: Moment, state: &ThreadState) {
        let pid = moment.thread.pid;
        match self.programs.recover_access(pid, state) {
            Ok(found) => {
                let access = Access {
                    pc: found.pc,
                    address: found.address,
                    direction: found.direction,
                    width: Some(found.width),
                    served: None,
                };
                let (mut callers, mut depth) = (Callers::default(), 0);
                self.programs.callers(pid, state, MAX_CALLERS, |caller| {
                    callers[depth] = Some(caller);
                    depth += 1;
                });
                self.add(moment, access, callers);
            }
            Err(why) => {
                self.samples.unreadable += u64::from(why == NoAccess::Unreadable);
                self.samples.address_lost += u64::from(matches!(why, NoAccess::AddressLost { .. }));
                self.conflicts.advance(moment, &mut self.programs);
            }
        }
    }

    fn add(&mut self, moment: Moment, mut access: Access, callers: Callers) {
        let place_in_timeline = self.conflicts.advance(moment, &mut self.programs);
        self.samples.with_address += 1;
        let code = self.programs.code_id(moment.thread.pid, access.pc);
        // The hardware tells neither the width, nor that an atomic both loads and stores. An instruction that does
        // something else is not the one that was sampled.
        if access.width.is_none()
            && let Some((direction, width)) = self.programs.operand(code)
            && (direction == access.direction || direction == Direction::Update)
        {
            access.direction = direction;
            access.width = Some(width);
        }
        if let Some(served) = access.served {
            *self.loads.entry((served, code)).or_default() += 1;
        }
        self.saw_stores |= access.direction.stores();

        // An access that straddles lines touches each.
        let mut start = (access.address % u64::from(self.line_size)) as u16;
        let mut line_address = access.address - u64::from(start);
        let mut bytes_left = access.width.unwrap_or(1);
        while bytes_left > 0 {
            let bytes = bytes_left.min(self.line_size - start);
            let site = Site {
                side: Side {
                    start,
                    end: start + bytes,
                    width_is_known: access.width.is_some(),
                    direction: access.direction,
                    code,
                },
                moment,
                line_address,
                callers,
                is_system: self.programs.is_system(code),
                samples: 1,
                snoops: access.served.is_some_and(Served::is_snoop).into(),
            };
            let line = self.programs.memory(moment.thread.pid, line_address);
            self.conflicts.add(line, site, place_in_timeline);
            line_address = line_address.wrapping_add(self.line_size.into());
            start = 0;
            bytes_left -= bytes;
        }
    }
}
