//! Takes from the worker all that it does not need, before it reads a byte of anyone's program.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use procfs::FromRead;
use procfs::process::StatM;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// The most heap. Files that it maps to read do not count, since the kernel can take their pages back.
pub const MEMORY_BYTES: u64 = 512 << 20;

/// Enough to read the descriptors that it is given, allocate, answer and exit. Nothing here opens a file or a socket,
/// starts a process or sends a signal.
const ALLOWED_CALLS: [libc::c_long; 20] = [
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_lseek,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_newfstatat,
    libc::SYS_pread64,
    libc::SYS_read,
    libc::SYS_recvmsg,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_statx,
    libc::SYS_write,
];

/// Tells how much of [`MEMORY_BYTES`] is in use. Open it while this process still may.
pub struct Heap(File);

impl Heap {
    pub fn open() -> io::Result<Self> {
        File::open("/proc/self/statm").map(Self)
    }

    pub fn bytes(&self) -> Option<u64> {
        let mut text = [0; 256];
        let length = self.0.read_at(&mut text, 0).ok()?;
        Some(StatM::from_read(&text[..length]).ok()?.data * procfs::page_size())
    }
}

/// Call it before any thread starts.
pub fn this_process() -> anyhow::Result<()> {
    // If the container runs out of memory, the kernel should kill this process and not the exporter.
    _ = fs::write("/proc/self/oom_score_adj", "1000");
    for (resource, limit) in [(Resource::Data, MEMORY_BYTES), (Resource::Core, 0)] {
        let hard = rustix::process::getrlimit(resource).maximum;
        let limit = Some(limit.min(hard.unwrap_or(u64::MAX)));
        let (current, maximum) = (limit, limit);
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, none)?;
    // After the change of capabilities, which would clear it.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // This sets no_new_privs too.
    Ok(seccompiler::apply_filter(&filter()?)?)
}

fn filter() -> anyhow::Result<BpfProgram> {
    let mut rules: BTreeMap<_, _> = ALLOWED_CALLS.map(|call| (call, Vec::new())).into();
    // Other commands of `fcntl` take leases on files, and send signals.
    let duplicates = SeccompCondition::new(
        1,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::Eq,
        libc::F_DUPFD_CLOEXEC as u64,
    )?;
    rules.insert(libc::SYS_fcntl, vec![SeccompRule::new(vec![duplicates])?]);
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let arch = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, refuse, SeccompAction::Allow, arch)?.try_into()?)
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn the_filter_allows_reading_an_open_file_and_opening_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "text").unwrap();
        let (path, open) = (file.path().to_owned(), file.reopen().unwrap());
        let (answer, answered) = mpsc::channel();
        // A filter belongs to one thread, which this one does not let exit.
        std::thread::spawn(move || {
            seccompiler::apply_filter(&filter().unwrap()).unwrap();
            let read = open.read_at(&mut [0; 8], 0).ok();
            let reopened = File::open(path).map(drop).map_err(|it| it.kind());
            let socket = std::os::unix::net::UnixDatagram::unbound();
            _ = answer.send((read, reopened, socket.map(drop).map_err(|it| it.kind())));
            loop {
                std::thread::park();
            }
        });
        let denied = Err(ErrorKind::PermissionDenied);
        let outcome = answered.recv_timeout(std::time::Duration::from_secs(100));
        assert_eq!(outcome, Ok((Some(4), denied, denied)));
    }
}
