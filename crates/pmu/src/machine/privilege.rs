//! What the kernel asks of whoever opens a counter, and what to tell someone it refused.

use rustix::thread::CapabilitySet;

use super::Machine;

/// The privilege that a counter takes, by what it watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    /// The user-space part of one's own processes.
    OwnUserSpace,
    /// One's own processes, with the kernel's work for them.
    OwnWithKernel,
    /// A process that may be another user's.
    OtherProcess,
    /// Everything on a CPU.
    WholeCpu,
}

/// The capabilities that bear on counting, as this process holds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// CAP_PERFMON.
    pub perfmon: bool,
    /// CAP_BPF.
    pub bpf: bool,
    /// CAP_SYS_ADMIN, which stands in for both.
    pub sys_admin: bool,
    /// Whether they hold only inside a user namespace, where perf events and eBPF ignore them.
    pub namespaced: bool,
}

impl Machine {
    /// This process's effective capabilities.
    pub fn capabilities(&self) -> Capabilities {
        let status = self.read("proc/self/status").unwrap_or_default();
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
        let held = CapabilitySet::from_bits_retain(mask.unwrap_or(0));
        let maps_every_id = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
        Capabilities {
            perfmon: held.contains(CapabilitySet::PERFMON),
            bpf: held.contains(CapabilitySet::BPF),
            sys_admin: held.contains(CapabilitySet::SYS_ADMIN),
            namespaced: !self.read("proc/self/uid_map").is_none_or(maps_every_id),
        }
    }

    /// Why the kernel denied permission for a counter, and what to do about it.
    pub(crate) fn permission_advice(&self, needed: Privilege) -> String {
        let Some(paranoid) = self.paranoid() else {
            return "This kernel shows no kernel.perf_event_paranoid. It needs CONFIG_PERF_EVENTS."
                .into();
        };
        // The kernel's maker decides, and a container's own distribution may be another.
        let kernel = self.read("proc/version").unwrap_or_default();
        advice(needed, paranoid, self.capabilities(), &kernel).unwrap_or_else(|| {
            let confinement = self.confinement_advice("perf_event_open");
            format!("kernel.perf_event_paranoid is {paranoid}, which allows this.\n{confinement}")
        })
    }
}

/// `None` if the paranoid level and the capabilities allow the counter.
pub(super) fn advice(
    needed: Privilege,
    paranoid: i32,
    held: Capabilities,
    kernel: &str,
) -> Option<String> {
    let (activity, free_up_to) = match needed {
        Privilege::OwnUserSpace | Privilege::OtherProcess => ("counting", 2),
        Privilege::OwnWithKernel => ("counting inside the kernel", 1),
        Privilege::WholeCpu => ("counting on a whole CPU", 0),
    };
    let level = format!("kernel.perf_event_paranoid is {paranoid}");
    // Levels above 2 are a patch that some distributions carry.
    let maker = match kernel {
        _ if kernel.contains("Ubuntu") => "Ubuntu's kernel asks",
        _ if kernel.contains("Debian") => "Debian's kernel asks",
        _ => "some distributions' kernels ask",
    };
    let privileged = held.perfmon || held.sys_admin;
    Some(if held.namespaced && privileged && paranoid > free_up_to {
        format!(
            "{level}, and capabilities held inside a user namespace do not count for perf events.\n\
             Run outside the namespace (not in a rootless container), or set it to {free_up_to}."
        )
    } else if paranoid > 2 && !held.sys_admin {
        let remedy = match (privileged, free_up_to) {
            (true, _) | (_, 2) => "Set it to 2, or grant that capability.".into(),
            _ => format!(
                "Set it to 2 and grant CAP_PERFMON, or set it to {free_up_to}, or grant CAP_SYS_ADMIN."
            ),
        };
        format!("{level}, at which {maker} for CAP_SYS_ADMIN.\n{remedy}")
    } else if !privileged && paranoid > free_up_to {
        format!(
            "{level}, at which {activity} takes CAP_PERFMON.\nGrant that capability, or set it to {free_up_to}."
        )
    } else if !privileged && needed == Privilege::OtherProcess {
        "Counting another user's process, or one that is not dumpable, takes CAP_PERFMON.\n\
         Grant that capability, or run as that user."
            .into()
    } else {
        return None;
    })
}
