//! Gives up each capability that `serve` does not need once its ports are bound.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::Context;
use cpucache_pmu::machine::Machine;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{self, CapabilitySet as Set, CapabilitySets};

/// Enough for every counter on each of a thousand CPUs, and for the clients.
const DESCRIPTORS: u64 = 65_536;

/// Call it before any thread starts: capabilities belong to a thread. `files` are those that will be read later.
pub fn drop_unneeded(files: &[PathBuf], profiling: bool) -> anyhow::Result<()> {
    raise_hard_limits();
    cpucache_sampler::raise_limits();
    restrict(files, profiling).context("cannot drop the capabilities that are not needed")
}

/// Without CAP_SYS_RESOURCE this fails and the limits stay. The sampler says so if they prove too low.
fn raise_hard_limits() {
    // Linux 5.10 counts eBPF maps as locked memory.
    _ = setrlimit(
        Resource::Memlock,
        Rlimit {
            maximum: None,
            ..getrlimit(Resource::Memlock)
        },
    );
    let descriptors = getrlimit(Resource::Nofile);
    let maximum = descriptors.maximum.map(|limit| limit.max(DESCRIPTORS));
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            maximum,
            ..descriptors
        },
    );
}

fn restrict(files: &[PathBuf], profiling: bool) -> io::Result<()> {
    let held = thread::capabilities(None)?.permitted;
    // Docker keeps its containers' names in files that only root can read.
    let reads_files = !files.is_empty() || !rustix::process::geteuid().is_root();
    let mut kept = needed(held, Machine::detect().paranoid(), reads_files);
    if profiling {
        // To read the memory maps and the files of other users' processes.
        kept |= held & (Set::SYS_PTRACE | Set::DAC_READ_SEARCH);
    }
    if held.contains(Set::SETPCAP) {
        limit_to(Set::SETPCAP, held)?;
        // The kernel refuses the first number past its last capability.
        let mut unneeded = (0..u64::BITS)
            .map(|bit| Set::from_bits_retain(1 << bit))
            .filter(|it| !kept.contains(*it));
        _ = unneeded.try_for_each(thread::remove_capability_from_bounding_set);
    }
    limit_to(kept, held)?;
    // Docker's default set has this one, which also allows writing, and not the narrower one.
    if files.iter().any(|file| {
        File::open(file).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }) {
        kept |= held & Set::DAC_OVERRIDE;
    }
    limit_to(kept, kept)?;
    Ok(thread::set_no_new_privs(true)?)
}

fn limit_to(effective: Set, permitted: Set) -> io::Result<()> {
    // An empty inheritable set empties the ambient one too.
    Ok(thread::set_capabilities(
        None,
        CapabilitySets {
            effective,
            permitted,
            inheritable: Set::empty(),
        },
    )?)
}

fn needed(held: Set, paranoid: Option<i32>, reads_files: bool) -> Set {
    let mut needed = Set::BPF | Set::PERFMON;
    // It stands in for those two, and above 2 Debian's and Ubuntu's kernels accept nothing else.
    needed.set(Set::SYS_ADMIN, !held.contains(needed) || paranoid > Some(2));
    // A file's next version may have another owner, and so may the folders of an `exe` selector's path.
    needed.set(Set::DAC_READ_SEARCH, reads_files);
    needed & held
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sys_admin_stays_only_where_the_kernel_demands_it() {
        let counting = Set::BPF | Set::PERFMON;
        assert_eq!(needed(Set::all(), Some(2), false), counting);
        assert_eq!(
            needed(Set::all(), None, true),
            counting | Set::DAC_READ_SEARCH
        );
        assert_eq!(
            needed(Set::all(), Some(3), false),
            counting | Set::SYS_ADMIN
        );
        assert_eq!(
            needed(Set::SYS_ADMIN | Set::NET_RAW, Some(2), true),
            Set::SYS_ADMIN
        );
        assert_eq!(needed(counting, Some(4), true), counting);
    }
}
