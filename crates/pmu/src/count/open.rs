//! Opens a plan's groups on every thread or CPU of a scope.

use std::io;
use std::sync::Arc;

use super::group::{Member, OpenGroup, Span};
use super::turns::Rotation;
use crate::event::{Class, Encoding, explain_failure};
use crate::event_group::EventGroup;
use crate::machine::{self, Machine};
use crate::plan::{Plan, Schedule};
use crate::sys::{Attr, EventFd, Subject, UserPage, abi};
use crate::{Error, Reason, Scope, Unavailable};

/// Arm's `config1` bits that ask for a 64-bit counter, and for access from user space.
const ARM_LONG: u64 = 1;
const ARM_USER_ACCESS: u64 = 2;

const UNSCALABLE: &str = "An event of one type of core cannot take turns with others, because its time on the other \
    types would pass for waiting. Count fewer events.";

const NO_ROOM: &str =
    "Pinned events hold every counter that could count it. Stop the program that pins them.";

pub struct Opened {
    pub groups: Vec<OpenGroup>,
    pub rotations: Vec<Rotation>,
    /// For each slot, why the kernel would not count it.
    pub refused: Vec<Option<Unavailable>>,
    /// For each slot, whether it would open for user space only.
    pub left_kernel_out: Vec<bool>,
}

pub struct Opener<'a> {
    machine: &'a Machine,
    plan: &'a Plan,
    scope: &'a Scope,
    /// By core PMU.
    schedules: &'a [Schedule],
    /// For each core PMU, its CPUs if it is not on all.
    pmu_cpus: Vec<Option<Vec<u32>>>,
}

/// A group to open.
struct Wanted<'a> {
    pmu: Option<usize>,
    slots: &'a [usize],
    /// Its turn, if it takes turns.
    turn: Option<usize>,
}

/// The thread or CPU whose groups are being opened.
struct Place<'a> {
    subject: Subject<'a>,
    /// By slot: whether its time is accounted for already.
    is_timed: Vec<bool>,
}

impl<'a> Opener<'a> {
    pub fn new(
        machine: &'a Machine,
        plan: &'a Plan,
        schedules: &'a [Schedule],
        scope: &'a Scope,
    ) -> Self {
        Self {
            machine,
            plan,
            scope,
            schedules,
            pmu_cpus: machine.core_pmus().iter().map(|pmu| pmu.cpus()).collect(),
        }
    }

    pub fn open(&self) -> Result<Opened, Error> {
        self.scope.attach(false, |subjects| {
            let slots = self.plan.slots().len();
            let mut opened = Opened {
                groups: Vec::new(),
                rotations: Vec::new(),
                refused: vec![None; slots],
                left_kernel_out: vec![false; slots],
            };
            for &slot in self
                .schedules
                .iter()
                .flat_map(|schedule| &schedule.left_out)
            {
                opened.refused[slot] = Some(never_scheduled(NO_ROOM));
            }
            let mut any_is_alive = false;
            for &subject in subjects {
                any_is_alive |= self
                    .scope
                    .unless_gone(self.open_on(subject, &mut opened))?
                    .is_some();
            }
            if !any_is_alive {
                return Err(self.scope.empty());
            }
            // A counter that opened nowhere would read as zero.
            let members = || opened.groups.iter().flat_map(|group| &group.members);
            for (slot, refusal) in opened.refused.iter_mut().enumerate() {
                if refusal.is_none() && !members().any(|member| member.slot == slot) {
                    *refusal =
                        self.explain(slot, false, &io::Error::from_raw_os_error(libc::ENOENT));
                }
            }
            Ok(opened)
        })
    }

    fn open_on(&self, subject: Subject<'_>, opened: &mut Opened) -> Result<(), Error> {
        let exists_here =
            |(pmu, _): &(usize, _)| machine::covers(self.pmu_cpus[*pmu].as_deref(), subject.cpu());
        let schedules: Vec<_> = self
            .schedules
            .iter()
            .enumerate()
            .filter(exists_here)
            .collect();
        let takes_turns = |slot| {
            schedules
                .iter()
                .any(|(_, schedule)| schedule.takes_turns(slot))
        };
        let mut place = Place {
            subject,
            is_timed: (0..self.plan.slots().len()).map(takes_turns).collect(),
        };
        let mut open = |pmu, slots: &[usize], turn| {
            self.open_group(&Wanted { pmu, slots, turn }, &mut place, opened)
        };

        // One group for all software events makes starting and stopping them one system call each.
        let (software, others): (Vec<_>, Vec<_>) = self.plan.software_slots().partition(|&slot| {
            let encoding = self.plan.slots()[slot].encoding(None);
            encoding.is_some_and(|encoding| encoding.kind == abi::PERF_TYPE_SOFTWARE)
        });
        for slots in others.chunks(1).chain([&software[..]]) {
            open(None, slots, None)?;
        }
        let mut rounds = Vec::new();
        for &(pmu, schedule) in &schedules {
            open(Some(pmu), &schedule.always, None)?;
            let mut turns = Vec::new();
            for (turn, slots) in schedule.turns.iter().enumerate() {
                turns.push(open(Some(pmu), slots, Some(turn))?);
            }
            if !turns.is_empty() {
                rounds.push(
                    schedule
                        .round
                        .iter()
                        .map(|&turn| Arc::clone(&turns[turn]))
                        .collect(),
                );
            }
        }
        if !rounds.is_empty() {
            let slots = (0..self.plan.slots().len()).filter(|&slot| takes_turns(slot));
            if let Some(stopwatch) = self.open_stopwatch(subject)? {
                opened.rotations.push(Rotation {
                    rounds,
                    stopwatch,
                    slots: slots.collect(),
                });
            }
        }
        Ok(())
    }

    /// Opens those of the group's members that the kernel accepts.
    fn open_group(
        &self,
        wanted: &Wanted<'_>,
        place: &mut Place<'_>,
        opened: &mut Opened,
    ) -> Result<Arc<EventGroup>, Error> {
        let (mut events, mut members) = (EventGroup::default(), Vec::new());
        for &slot in wanted.slots {
            let is_partial = place.subject.cpu().is_none() && self.is_for_one_core_type(slot);
            if is_partial && wanted.turn.is_some() {
                opened.refused[slot] = Some(never_scheduled(UNSCALABLE));
                continue;
            }
            if !self.open_member(slot, wanted, place.subject, &mut events, opened)? {
                continue;
            }
            let event = events
                .members()
                .last()
                .filter(|_| self.may_read_directly(slot));
            // Before Linux 6.2, a cgroup's time also passes while the kernel switches its software events.
            let is_pinned_to_cgroup =
                wanted.pmu.is_some() && matches!(self.scope, Scope::Cgroup(_));
            let stands_for = match std::mem::replace(&mut place.is_timed[slot], true) {
                true => Span::Nothing,
                false if is_partial || is_pinned_to_cgroup => Span::Running,
                false => Span::Enabled,
            };
            members.push(Member {
                page: event.and_then(|event| UserPage::map(event).ok()),
                slot,
                stands_for,
            });
        }
        let events = Arc::new(events);
        if !members.is_empty() {
            opened.groups.push(OpenGroup {
                events: Arc::clone(&events),
                members,
                takes_turns: wanted.turn.is_some(),
                read_as_one: !self.scope.inherits(),
            });
        }
        Ok(events)
    }

    /// `None` if permission is denied, as it then was for the counters.
    fn open_stopwatch(&self, subject: Subject<'_>) -> Result<Option<EventGroup>, Error> {
        let dummy = Encoding {
            kind: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_DUMMY.into(),
            exclude_kernel: true,
            ..Encoding::default()
        };
        let mut attr = dummy.attr();
        attr.read_format = EventFd::FORMAT;
        self.scope.configure(&mut attr);
        match EventGroup::open([attr], subject) {
            Ok(stopwatch) => Ok(Some(stopwatch)),
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            Err(cause) => Err(Error::open("dummy", subject, cause, String::new())),
        }
    }

    /// False if the kernel refuses for a reason that concerns this event.
    fn open_member(
        &self,
        slot: usize,
        wanted: &Wanted<'_>,
        subject: Subject<'_>,
        group: &mut EventGroup,
        opened: &mut Opened,
    ) -> Result<bool, Error> {
        let encoding = self.plan.slots()[slot]
            .encoding(wanted.pmu)
            .expect("scheduled on a PMU that has it");
        let mut open = |encoding| {
            group
                .add(self.attr(slot, encoding, wanted), subject)
                .map(drop)
        };
        let mut with_kernel = !encoding.exclude_kernel;
        let mut outcome = open(encoding);
        let is_denied = outcome
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        let class = self.plan.slots()[slot].class();
        let has_user_part = encoding.kind == abi::PERF_TYPE_SOFTWARE && class != Class::Kernel;
        // Context switches and the like happen only in the kernel, and would count a false zero.
        if is_denied && with_kernel && !encoding.exclude_user && has_user_part {
            with_kernel = false;
            outcome = open(Encoding {
                exclude_kernel: true,
                ..encoding
            });
            // A clock goes on in the kernel whatever it is told.
            opened.left_kernel_out[slot] = class == Class::PageFault;
        }
        let cause = match outcome {
            Ok(()) => return Ok(true),
            Err(cause) => cause,
        };
        let Some(refusal) = self.explain(slot, with_kernel, &cause) else {
            return Err(Error::open(
                &self.plan.slots()[slot].event,
                subject,
                cause,
                String::new(),
            ));
        };
        opened.refused[slot] = Some(refusal);
        Ok(false)
    }

    fn attr(&self, slot: usize, encoding: Encoding, wanted: &Wanted<'_>) -> Attr {
        let mut attr = encoding.attr();
        self.scope.configure(&mut attr);
        if wanted.turn.is_some_and(|turn| turn > 0) {
            attr.set_enable_on_exec(0);
        }
        attr.read_format = if self.scope.inherits() {
            EventFd::FORMAT
        } else {
            EventFd::GROUP_FORMAT
        };
        // Unless they are pinned, a thread's events get the PMU only after per-CPU ones, such as an exporter's, and a
        // cgroup's only if it is running at a tick. Pinned on whole CPUs, they would leave the exporter nothing.
        let is_whole_cpus = matches!(self.scope, Scope::Cpus(_));
        attr.set_pinned((!is_whole_cpus && wanted.pmu.is_some()).into());
        if cfg!(target_arch = "aarch64")
            && self.may_read_directly(slot)
            && attr.config1 & ARM_LONG == 0
        {
            attr.config1 |= ARM_USER_ACCESS;
        }
        attr
    }

    fn may_read_directly(&self, slot: usize) -> bool {
        *self.scope == Scope::ThisThread && self.plan.slots()[slot].is_hardware
    }

    fn is_for_one_core_type(&self, slot: usize) -> bool {
        let has_it = |&pmu: &usize| self.plan.slots()[slot].encoding(Some(pmu)).is_some();
        self.pmu_cpus.len() > 1 && (0..self.pmu_cpus.len()).filter(has_it).count() == 1
    }

    fn explain(&self, slot: usize, with_kernel: bool, cause: &io::Error) -> Option<Unavailable> {
        let slot = &self.plan.slots()[slot];
        explain_failure(
            self.machine,
            &slot.event,
            slot.is_hardware,
            self.scope.privilege(with_kernel),
            cause,
        )
    }
}

fn never_scheduled(advice: &str) -> Unavailable {
    Unavailable {
        reason: Reason::NeverScheduled,
        advice: advice.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Measure;
    use crate::machine::fixture::Fixture;
    use crate::plan::{Fit, Request, WhenFull};

    /// The kernel's software PMU plays the big cores', and the small cores' opens nothing.
    fn spans(events: &[&str], small_cores: &str) -> (Vec<Span>, bool) {
        let fixture = Fixture::empty().pmu("cpu_core", abi::PERF_TYPE_SOFTWARE, &[("cpus", "0")]);
        let fixture = fixture.pmu("cpu_atom", 1 << 30, &[("cpus", small_cores)]);
        let machine = fixture.machine();
        let plan = Plan::of(
            &machine,
            &Request::default(),
            events.iter().map(|&name| Measure::Event(name.into())),
        )
        .unwrap();
        let fit = Fit::find(&machine, &plan, WhenFull::AllTakeTurns, &[]);
        let opened = Opener::new(&machine, &plan, &fit.schedules, &Scope::ThisThread)
            .open()
            .unwrap();
        let members = opened.groups.iter().flat_map(|group| &group.members);
        (
            members.map(|member| member.stands_for).collect(),
            opened.refused[0].is_some(),
        )
    }

    #[test]
    fn a_type_of_core_without_cpus_is_left_out() {
        assert_eq!(spans(&["r2"], ""), (vec![Span::Enabled], false));
        assert_eq!(spans(&["r2"], "1"), (vec![Span::Enabled], true));
    }

    #[test]
    fn an_event_of_one_type_of_core_is_not_scaled_to_the_time_on_the_others() {
        assert_eq!(spans(&["cpu_core/r2/"], "1"), (vec![Span::Running], false));
        assert_eq!(
            spans(&["cpu_core/r2/", "r3", "r4", "r5", "r6"], ""),
            (vec![Span::Nothing; 4], true)
        );
    }
}
