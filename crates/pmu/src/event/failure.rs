//! Why an event cannot be counted here, in words.

use std::io;

use crate::machine::{Machine, Privilege};
use crate::{Reason, Unavailable};

pub(super) const SEE_LIST: &str = "`cpucache events` lists what this machine can count.";

/// What a failure to open an event says about it. `None` if the fault lies elsewhere, such as a lack of descriptors.
pub fn explain_failure(
    machine: &Machine,
    event: &str,
    is_hardware: bool,
    needed: Privilege,
    error: &io::Error,
) -> Option<Unavailable> {
    Some(match error.raw_os_error()? {
        _ if is_hardware && machine.core_pmus().is_empty() => no_pmu(),
        libc::EACCES | libc::EPERM => Unavailable {
            reason: Reason::NoPermission,
            advice: machine.permission_advice(needed),
        },
        libc::EBUSY => Unavailable {
            reason: Reason::NeverScheduled,
            advice: "Another program has the PMU to itself. Stop that program.".into(),
        },
        libc::ENOENT
        | libc::EOPNOTSUPP
        | libc::EINVAL
        | libc::ENODEV
        | libc::ENXIO
        | libc::ENODATA
        | libc::EFAULT => no_such_event(format!(
            "The kernel does not count `{event}` on this machine. {SEE_LIST}"
        )),
        _ => return None,
    })
}

pub(super) fn no_pmu() -> Unavailable {
    let advice = "This machine exposes no hardware PMU, so it cannot count cache reads, cycles or instructions. \
                  Bare-metal machines have one, and so do virtual machines that are given a virtual PMU.";
    Unavailable {
        reason: Reason::NoPmu,
        advice: advice.into(),
    }
}

pub(super) fn no_such_event(advice: String) -> Unavailable {
    Unavailable {
        reason: Reason::NoSuchEvent,
        advice,
    }
}
