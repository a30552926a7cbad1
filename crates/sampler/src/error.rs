//! Why a sampler cannot start or collect.

use std::error::Error as StdError;
use std::io;

use aya::programs::ProgramError;
use cpucache_pmu::machine::Machine;
use rustix::thread::CapabilitySet;

use crate::RuleError;

/// Why a sampler cannot start or collect.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rule cannot be used.
    #[error(transparent)]
    Rule(#[from] RuleError),
    /// A counter cannot be opened.
    #[error(transparent)]
    Counters(#[from] cpucache_pmu::plan::Error),
    /// `/proc` cannot be read.
    #[error("cannot list the processes in /proc")]
    Proc(#[source] procfs::ProcError),
    /// The process may not load eBPF programs.
    #[error(
        "cannot load the eBPF sampler: this process lacks {0}\n  \
         Run it as root, or grant it CAP_BPF and CAP_PERFMON (`setcap cap_bpf,cap_perfmon+ep FILE`).\n  \
         Docker 20.10 does not know CAP_BPF: give it `--cap-add SYS_ADMIN` instead."
    )]
    MissingCapabilities(&'static str),
    /// The kernel does not describe its types.
    #[error(
        "cannot read the kernel's BTF at /sys/kernel/btf/vmlinux: {0}\n  \
         The eBPF sampler needs Linux 5.10 or later, built with CONFIG_DEBUG_INFO_BTF=y, and /sys mounted."
    )]
    NoBtf(io::Error),
    /// The kernel's types are not the expected ones.
    #[error(
        "this kernel's BTF has no `{0}`\n  The eBPF sampler needs Linux 5.10 or later, built with CONFIG_CGROUPS=y."
    )]
    KernelLacks(&'static str),
    /// The kernel refused a call although the capabilities are there.
    #[error("cannot {0}: permission denied\n  {advice}", advice = denial_advice().replace('\n', "\n  "))]
    Denied(&'static str),
    /// The kernel is locked down against reads of its memory.
    #[error(
        "cannot load the eBPF programs: the kernel is in lockdown mode `confidentiality`, which forbids them to read \
         its memory\n  Boot with `lockdown=integrity`. `stat` and `hotspots` need no eBPF."
    )]
    Lockdown,
    /// A call to the kernel failed.
    #[error("cannot {action}")]
    Kernel {
        /// What was tried.
        action: &'static str,
        /// The kernel's answer.
        source: Box<dyn StdError + Send + Sync>,
    },
}

impl Error {
    pub(crate) fn kernel<E: StdError + Send + Sync + 'static>(
        action: &'static str,
    ) -> impl Fn(E) -> Self {
        move |error| {
            let causes =
                std::iter::successors(Some(&error as &dyn StdError), |cause| (*cause).source());
            let code = causes
                .clone()
                .find_map(|it| it.downcast_ref().and_then(io::Error::raw_os_error));
            let verifier_log = causes.clone().find_map(|it| match it.downcast_ref() {
                Some(ProgramError::LoadError { verifier_log, .. }) => {
                    Some(verifier_log.to_string())
                }
                _ => None,
            });
            let verifier_log = verifier_log.unwrap_or_default();
            if verifier_log.lines().any(refuses_kernel_reads) {
                Self::Lockdown
            // SELinux answers EACCES. So does the verifier, which also writes a log.
            } else if code == Some(libc::EPERM)
                || code == Some(libc::EACCES) && verifier_log.is_empty()
            {
                Self::Denied(action)
            } else {
                Self::Kernel {
                    action,
                    source: error.into(),
                }
            }
        }
    }

    /// Without this check, the first call to fail would blame something else.
    pub(crate) fn check_capabilities() -> Result<(), Self> {
        let held = rustix::thread::capabilities(None)
            .map_err(Self::kernel("read the capabilities"))?
            .effective;
        let has = |capability| held.intersects(capability | CapabilitySet::SYS_ADMIN);
        match (has(CapabilitySet::BPF), has(CapabilitySet::PERFMON)) {
            (true, true) => Ok(()),
            (false, true) => Err(Self::MissingCapabilities("CAP_BPF")),
            (true, false) => Err(Self::MissingCapabilities("CAP_PERFMON")),
            (false, false) => Err(Self::MissingCapabilities("CAP_BPF and CAP_PERFMON")),
        }
    }
}

/// Lockdown hides the helpers that read kernel memory. Linux 5.10 and later kernels word that differently.
fn refuses_kernel_reads(log_line: &str) -> bool {
    let refusals = ["unknown func", "cannot use helper"];
    refusals
        .iter()
        .any(|refusal| log_line.contains(&format!("{refusal} bpf_probe_read")))
}

fn denial_advice() -> String {
    let machine = Machine::detect();
    if machine.capabilities().namespaced {
        return "Capabilities held inside a user namespace do not count for eBPF.\n\
                Run outside the namespace, not in a rootless container."
            .into();
    }
    let mut advice = machine.confinement_advice("the `bpf` system call");
    if machine
        .kernel_release()
        .is_some_and(|release| release.starts_with("5.10."))
    {
        advice += "\nLinux 5.10 also counts maps as locked memory: raise `ulimit -l` to 65536, or grant CAP_SYS_RESOURCE.";
    }
    advice
}
