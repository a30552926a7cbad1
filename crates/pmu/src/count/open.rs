//! Opens a plan's groups on every thread or CPU of a scope.

use std::io;

use super::fit;
use super::group::{Member, OpenGroup, Span};
use crate::event::{Class, Encoding, explain_failure};
use crate::machine::{self, Machine};
use crate::plan::{Group, Plan};
use crate::sys::{Attr, EventFd, Subject, UserPage, abi};
use crate::{Error, Reason, Scope, Unavailable};

/// Arm's `config1` bits that ask for a 64-bit counter, and for access from user space.
const ARM_LONG: u64 = 1;
const ARM_USER_ACCESS: u64 = 2;

const UNSCALABLE: &str = "An event of one type of core cannot take turns with others, because its time on the other \
    types would pass for waiting. Count fewer events.";

pub struct Opened {
    pub groups: Vec<OpenGroup>,
    /// For each slot, why the kernel would not count it.
    pub refused: Vec<Option<Unavailable>>,
    /// For each slot, whether it would open for user space only.
    pub left_kernel_out: Vec<bool>,
}

pub struct Opener<'a> {
    machine: &'a Machine,
    plan: &'a Plan,
    scope: &'a Scope,
    groups: Vec<Group>,
    /// For each core PMU, its CPUs if it is not on all.
    pmu_cpus: Vec<Option<Vec<u32>>>,
    pin: bool,
}

impl<'a> Opener<'a> {
    pub fn new(machine: &'a Machine, plan: &'a Plan, scope: &'a Scope) -> Self {
        // One group for all software events makes starting and stopping them one system call each.
        let (software, mut groups): (Vec<_>, Vec<_>) =
            (plan.groups().iter().filter(|it| it.pmu.is_none()).cloned())
                .partition(|group| group.members[0].1.kind == abi::PERF_TYPE_SOFTWARE);
        groups.push(Group {
            pmu: None,
            members: software
                .into_iter()
                .flat_map(|group| group.members)
                .collect(),
        });
        let (hardware, all_fit) = fit::hardware_groups(plan);
        groups.extend(hardware);
        // The kernel gives per-CPU events, such as an exporter's, the PMU ahead of a thread's unless those are pinned.
        let pin = all_fit && !matches!(scope, Scope::Cpus(_) | Scope::Cgroup(_));
        Self {
            machine,
            plan,
            scope,
            groups,
            pmu_cpus: machine.core_pmus().iter().map(|pmu| pmu.cpus()).collect(),
            pin,
        }
    }

    pub fn open(&self) -> Result<Opened, Error> {
        self.scope.attach(false, |subjects| {
            let slots = self.plan.slots().len();
            let mut opened = Opened {
                groups: Vec::new(),
                refused: vec![None; slots],
                left_kernel_out: vec![false; slots],
            };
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
        let mut is_timed = vec![false; self.plan.slots().len()];
        for group in self
            .groups
            .iter()
            .filter(|group| self.exists_on(group, subject))
        {
            let mut members: Vec<Member> = Vec::new();
            for &(slot, encoding) in &group.members {
                let is_partial = subject.cpu().is_none() && self.is_for_one_core_type(slot);
                if is_partial && !self.pin {
                    opened.refused[slot] = Some(Unavailable {
                        reason: Reason::NeverScheduled,
                        advice: UNSCALABLE.into(),
                    });
                    continue;
                }
                let leader = members.first().map(|leader| &leader.event);
                let Some(event) = self.open_member(slot, encoding, subject, leader, opened)? else {
                    continue;
                };
                let page = self
                    .may_read_directly(slot)
                    .then(|| UserPage::map(&event).ok())
                    .flatten();
                let stands_for = match std::mem::replace(&mut is_timed[slot], true) {
                    true => Span::Nothing,
                    false if is_partial => Span::Running,
                    false => Span::Enabled,
                };
                members.push(Member {
                    event,
                    page,
                    slot,
                    stands_for,
                });
            }
            if !members.is_empty() {
                opened.groups.push(OpenGroup {
                    members,
                    read_as_one: !self.scope.inherits(),
                });
            }
        }
        Ok(())
    }

    /// `None` if the kernel refuses for a reason that concerns this event.
    fn open_member(
        &self,
        slot: usize,
        encoding: Encoding,
        subject: Subject<'_>,
        leader: Option<&EventFd>,
        opened: &mut Opened,
    ) -> Result<Option<EventFd>, Error> {
        let open = |encoding| {
            EventFd::open(
                &self.attr(slot, encoding, leader.is_none()),
                subject,
                leader,
            )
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
            Ok(event) => return Ok(Some(event)),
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
        Ok(None)
    }

    fn attr(&self, slot: usize, encoding: Encoding, leads: bool) -> Attr {
        let mut attr = encoding.attr();
        self.scope.configure(&mut attr);
        attr.set_disabled(leads.into());
        attr.set_enable_on_exec(attr.enable_on_exec() & u64::from(leads));
        attr.read_format = if self.scope.inherits() {
            EventFd::FORMAT
        } else {
            EventFd::GROUP_FORMAT
        };
        attr.set_pinned((leads && self.pin && self.plan.slots()[slot].is_hardware).into());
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

    fn exists_on(&self, group: &Group, subject: Subject<'_>) -> bool {
        machine::covers(
            group.pmu.and_then(|pmu| self.pmu_cpus[pmu].as_deref()),
            subject.cpu(),
        )
    }

    fn is_for_one_core_type(&self, slot: usize) -> bool {
        let types = self
            .groups
            .iter()
            .filter(|group| group.pmu.is_some() && group.holds(slot))
            .count();
        types == 1 && self.pmu_cpus.len() > 1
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Measure;
    use crate::machine::fixture::Fixture;
    use crate::plan::Request;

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
        let opened = Opener::new(&machine, &plan, &Scope::ThisThread)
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
            (vec![Span::Enabled; 4], true)
        );
    }
}
