//! Why a sampler cannot start or collect.

use std::error::Error as StdError;
use std::io;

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
         Run it as root, or grant it CAP_BPF and CAP_PERFMON (`setcap cap_bpf,cap_perfmon+ep FILE`)."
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
    #[error(
        "cannot {0}: permission denied\n  \
         The capabilities must hold outside any user namespace, and seccomp, lockdown and security modules must allow \
         bpf(2).\n  Linux 5.10 also counts maps as locked memory: raise `ulimit -l` to 65536, or grant CAP_SYS_RESOURCE."
    )]
    Denied(&'static str),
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
            let mut causes =
                std::iter::successors(Some(&error as &dyn StdError), |cause| (*cause).source());
            // Not EACCES, which is how the verifier refuses a program.
            let is_denied = causes
                .any(|it| it.downcast_ref().and_then(io::Error::raw_os_error) == Some(libc::EPERM));
            if is_denied {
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
