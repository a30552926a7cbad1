//! Opens a plan's groups on every thread or CPU of a scope.

use std::io;

use super::fit;
use super::group::{Member, OpenGroup};
use crate::event::{Encoding, explain_failure};
use crate::machine::Machine;
use crate::plan::{Group, Plan};
use crate::sys::{Attr, EventFd, Subject, UserPage, abi};
use crate::{Error, Scope, Unavailable};

/// Arm's `config1` bits that ask for a 64-bit counter, and for access from user space.
const ARM_LONG: u64 = 1;
const ARM_USER_ACCESS: u64 = 2;

const CLOCKS: [u32; 2] = [abi::PERF_COUNT_SW_CPU_CLOCK, abi::PERF_COUNT_SW_TASK_CLOCK];
const FAULTS: [u32; 3] =
    [abi::PERF_COUNT_SW_PAGE_FAULTS, abi::PERF_COUNT_SW_PAGE_FAULTS_MIN, abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ];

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
        let (software, mut groups): (Vec<_>, Vec<_>) = (plan.groups().iter().filter(|it| it.pmu.is_none()).cloned())
            .partition(|group| group.members[0].1.kind == abi::PERF_TYPE_SOFTWARE);
        groups.push(Group { pmu: None, members: software.into_iter().flat_map(|group| group.members).collect() });
        let (hardware, all_fit) = fit::hardware_groups(plan);
        groups.extend(hardware);
        // The kernel gives per-CPU events, such as an exporter's, the PMU ahead of a thread's unless those are pinned.
        let pin = all_fit && !matches!(scope, Scope::Cpus(_) | Scope::Cgroup(_));
        Self { machine, plan, scope, groups, pmu_cpus: machine.core_pmus().iter().map(|pmu| pmu.cpus()).collect(), pin }
    }

    pub fn open(&self) -> Result<Opened, Error> {
        self.scope.attach(false, |subjects| {
            let slots = self.plan.slots().len();
            let mut opened =
                Opened { groups: Vec::new(), refused: vec![None; slots], left_kernel_out: vec![false; slots] };
            let mut any_is_alive = false;
            for &subject in subjects {
                any_is_alive |= self.scope.unless_gone(self.open_on(subject, &mut opened))?.is_some();
            }
            if !any_is_alive {
                return Err(self.scope.empty());
            }
            // A counter that opened nowhere would read as zero.
            let members = || opened.groups.iter().flat_map(|group| &group.members);
            for (slot, refusal) in opened.refused.iter_mut().enumerate() {
                if refusal.is_none() && !members().any(|member| member.slot == slot) {
                    *refusal = self.explain(slot, false, &io::Error::from_raw_os_error(libc::ENOENT));
                }
            }
            Ok(opened)
        })
    }

    fn open_on(&self, subject: Subject<'_>, opened: &mut Opened) -> Result<(), Error> {
        let mut is_timed = vec![false; self.plan.slots().len()];
        for group in self.groups.iter().filter(|group| self.exists_on(group, subject)) {
            let mut members: Vec<Member> = Vec::new();
            for &(slot, encoding) in &group.members {
                let leader = members.first().map(|leader| &leader.event);
                let Some(event) = self.open_member(slot, encoding, subject, leader, opened)? else { continue };
                let page = self.may_read_directly(slot).then(|| UserPage::map(&event).ok()).flatten();
                let repeats_enabled_time = std::mem::replace(&mut is_timed[slot], true);
                members.push(Member { event, page, slot, repeats_enabled_time });
            }
            if !members.is_empty() {
                opened.groups.push(OpenGroup { members, read_as_one: !self.scope.inherits() });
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
        let open = |encoding| EventFd::open(&self.attr(slot, encoding, leader.is_none()), subject, leader);
        let mut with_kernel = !encoding.exclude_kernel;
        let mut outcome = open(encoding);
        let is_denied = outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        let is_software = |ids: &[u32]| {
            encoding.kind == abi::PERF_TYPE_SOFTWARE && ids.iter().any(|&id| encoding.config == u64::from(id))
        };
        let (is_clock, is_fault) = (is_software(&CLOCKS), is_software(&FAULTS));
        // Context switches and the like happen only in the kernel, and would count a false zero.
        if is_denied && with_kernel && !encoding.exclude_user && (is_clock || is_fault) {
            with_kernel = false;
            outcome = open(Encoding { exclude_kernel: true, ..encoding });
            // A clock goes on in the kernel whatever it is told.
            opened.left_kernel_out[slot] = is_fault;
        }
        let cause = match outcome {
            Ok(event) => return Ok(Some(event)),
            Err(cause) => cause,
        };
        let Some(refusal) = self.explain(slot, with_kernel, &cause) else {
            return Err(Error::open(&self.plan.slots()[slot].event, subject, cause, String::new()));
        };
        opened.refused[slot] = Some(refusal);
        Ok(None)
    }

    fn attr(&self, slot: usize, encoding: Encoding, leads: bool) -> Attr {
        let mut attr = encoding.attr();
        self.scope.configure(&mut attr, leads);
        attr.read_format = if self.scope.inherits() { EventFd::FORMAT } else { EventFd::GROUP_FORMAT };
        attr.set_pinned((leads && self.pin && self.plan.slots()[slot].is_hardware).into());
        if cfg!(target_arch = "aarch64") && self.may_read_directly(slot) && attr.config1 & ARM_LONG == 0 {
            attr.config1 |= ARM_USER_ACCESS;
        }
        attr
    }

    fn may_read_directly(&self, slot: usize) -> bool {
        *self.scope == Scope::ThisThread && self.plan.slots()[slot].is_hardware
    }

    fn exists_on(&self, group: &Group, subject: Subject<'_>) -> bool {
        let cpus = group.pmu.and_then(|pmu| self.pmu_cpus[pmu].as_ref());
        subject.cpu().zip(cpus).is_none_or(|(cpu, cpus)| cpus.contains(&cpu))
    }

    fn explain(&self, slot: usize, with_kernel: bool, cause: &io::Error) -> Option<Unavailable> {
        let slot = &self.plan.slots()[slot];
        explain_failure(self.machine, &slot.event, slot.is_hardware, self.scope.privilege(with_kernel), cause)
    }
}
