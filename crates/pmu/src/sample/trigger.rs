//! The events that cause samples.

use crate::event::{self, Class, Encoding};
use crate::machine::{self, Machine};
use crate::sys::{Attr, abi};
use crate::{Error, plan};

/// An event as the kernel knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code {
    /// A `PERF_TYPE_*`, or a PMU's `type` in sysfs.
    pub pmu_type: u32,
    /// The event.
    pub config: u64,
    /// A further word, such as Intel's latency threshold.
    pub config1: u64,
    /// A further word, such as Arm's.
    pub config2: u64,
}

impl Code {
    /// A timer, whose period is in nanoseconds of CPU time.
    pub const CPU_CLOCK: Self = Self::software(abi::PERF_COUNT_SW_CPU_CLOCK);
    /// Likewise, by the clock of the thread that is followed.
    const TASK_CLOCK: Self = Self::software(abi::PERF_COUNT_SW_TASK_CLOCK);
    /// Page faults. Their samples have a data address.
    pub const PAGE_FAULTS: Self = Self::software(abi::PERF_COUNT_SW_PAGE_FAULTS);
    /// Never fires.
    pub const DUMMY: Self = Self::software(abi::PERF_COUNT_SW_DUMMY);

    /// Whether its period is in nanoseconds of CPU time.
    pub fn is_clock(self) -> bool {
        self == Self::CPU_CLOCK || self == Self::TASK_CLOCK
    }

    const fn software(config: u32) -> Self {
        Self {
            pmu_type: abi::PERF_TYPE_SOFTWARE,
            config: config as u64,
            config1: 0,
            config2: 0,
        }
    }

    fn attr(self, include_kernel: bool) -> Attr {
        let encoding = Encoding {
            kind: self.pmu_type,
            config: self.config,
            config1: self.config1,
            config2: self.config2,
            exclude_user: false,
            exclude_kernel: !include_kernel,
        };
        encoding.attr()
    }
}

impl From<Encoding> for Code {
    fn from(
        Encoding {
            kind,
            config,
            config1,
            config2,
            ..
        }: Encoding,
    ) -> Self {
        Self {
            pmu_type: kind,
            config,
            config1,
            config2,
        }
    }
}

/// How often a trigger fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Once in this many events.
    Period(u64),
    /// About this many times in a second of CPU time; the kernel adjusts the period.
    Frequency(u64),
}

/// What a breakpoint watches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Writes.
    Write,
    /// Reads and writes.
    ReadWrite,
    /// Running the instruction there.
    Execute,
}

/// An event that causes samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trigger {
    /// What errors call it.
    pub name: String,
    /// The event.
    pub code: Code,
    /// How often it fires.
    pub rate: Rate,
    /// How exact the instruction pointer must be, from 0 to 3. Intel gives data addresses only above 0.
    pub precise_ip: u8,
    /// Whether it also fires in the kernel. This sets no exclusion at all, which some PMUs insist on.
    pub include_kernel: bool,
    /// Whether it takes its counter ahead of other programs', such as an exporter's, and never takes turns.
    pub pinned: bool,
    /// An event that must lead the trigger's group, such as Intel's `mem-loads-aux`. It only counts.
    pub leader: Option<Code>,
    /// The only CPUs that have the event, on a machine with several kinds of core.
    pub cpus: Option<Vec<u32>>,
    /// What it watches for, if it is a breakpoint.
    pub access: Option<Access>,
}

impl Trigger {
    /// A trigger in user space.
    pub fn new(code: Code, rate: Rate) -> Self {
        let name = format!("type={},config={:#x}", code.pmu_type, code.config);
        Self {
            name,
            code,
            rate,
            precise_ip: 0,
            include_kernel: false,
            pinned: false,
            leader: None,
            cpus: None,
            access: None,
        }
    }

    /// The triggers for an event of any [name](crate::event): one for each kind of core, and each counter of a sum. They fire in user space,
    /// and with the suffix `:uk`, or for an event that only the kernel causes, there too.
    pub fn named(name: &str, rate: Rate) -> Result<Vec<Self>, Error> {
        let machine = Machine::detect();
        let found = event::resolve(&machine, name, false).map_err(plan::Error::from)?;
        let event = found
            .map_err(|why| Error::Invalid(format!("cannot sample `{name}`\n  {}", why.advice)))?;
        if event.encodings[0].1.exclude_user {
            return Err(Error::Invalid(format!(
                "cannot sample `{name}`: a trigger always fires in user space too"
            )));
        }
        let name_decides_modes = event.class() == Class::Kernel
            || event.class() == Class::Hardware
            || name.contains(':');
        let trigger = |&(pmu, encoding): &(Option<usize>, Encoding)| Self {
            name: name.to_owned(),
            include_kernel: name_decides_modes && !encoding.exclude_kernel,
            cpus: pmu.and_then(|pmu| machine.core_pmus()[pmu].cpus()),
            ..Self::new(encoding.into(), rate)
        };
        let encodings = event.parts().flat_map(|part| &part.encodings);
        Ok(encodings.map(trigger).collect())
    }

    /// A hardware breakpoint that fires at every access to the 1, 2, 4 or 8 aligned bytes at `address`. A CPU has about
    /// four, and they work without a PMU.
    pub fn breakpoint(address: u64, length: u64, access: Access) -> Self {
        let code = Code {
            pmu_type: abi::PERF_TYPE_BREAKPOINT,
            config: 0,
            config1: address,
            config2: length,
        };
        Self {
            name: format!("breakpoint at {address:#x}"),
            access: Some(access),
            ..Self::new(code, Rate::Period(1))
        }
    }

    pub(super) fn exists_on(&self, cpu: Option<u32>) -> bool {
        machine::covers(self.cpus.as_deref(), cpu)
    }

    /// It is not precise, which x86 allows only of an event that samples.
    pub(super) fn leader_attr(&self) -> Option<Attr> {
        let mut attr = self.leader?.attr(self.include_kernel);
        attr.set_pinned(self.pinned.into());
        Some(attr)
    }

    pub(super) fn attr(&self) -> Attr {
        let mut attr = self.code.attr(self.include_kernel);
        let (Rate::Period(rate) | Rate::Frequency(rate)) = self.rate;
        attr.sample_period = rate;
        attr.set_freq(matches!(self.rate, Rate::Frequency(_)).into());
        attr.set_precise_ip(self.precise_ip.min(3).into());
        attr.set_pinned((self.pinned && self.leader.is_none()).into());
        attr.bp_type = match self.access {
            None => abi::HW_BREAKPOINT_EMPTY,
            Some(Access::Write) => abi::HW_BREAKPOINT_W,
            Some(Access::ReadWrite) => abi::HW_BREAKPOINT_RW,
            Some(Access::Execute) => abi::HW_BREAKPOINT_X,
        };
        attr
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leader_is_pinned_and_only_what_samples_is_precise() {
        let alone = Trigger {
            precise_ip: 2,
            pinned: true,
            ..Trigger::new(Code::default(), Rate::Period(100))
        };
        let led = Trigger {
            leader: Some(Code::default()),
            ..alone.clone()
        };
        let summary = |attr: Attr| (attr.pinned(), attr.precise_ip(), attr.sample_period);
        assert_eq!(summary(alone.attr()), (1, 2, 100));
        assert_eq!(
            [led.leader_attr().unwrap(), led.attr()].map(summary),
            [(1, 0, 0), (0, 2, 100)]
        );
    }
}
