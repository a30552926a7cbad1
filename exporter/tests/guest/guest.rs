//! Changes to the guest, each undone when dropped.

use std::os::fd::{FromRawFd, OwnedFd};
use std::{fs, io};

use cpucache_pmu::event;
use cpucache_pmu::machine::Machine;
use procfs::process::all_processes;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

/// Ends the test unless this machine is a guest that is thrown away afterwards.
pub fn assert_disposable() {
    let command_line = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        command_line.contains("cpucache.disposable"),
        "run this through tests/system/guests/run"
    );
}

pub fn first_cpu() -> CpuSet {
    let mut set = CpuSet::new();
    set.set(0);
    set
}

/// A value written to a file of `/proc` or `/sys`.
pub struct Setting {
    path: String,
    before: String,
}

impl Setting {
    pub fn kernel(name: &str, value: i32) -> Self {
        Self::new(format!("/proc/sys/kernel/{name}"), value)
    }

    pub fn second_cpu_offline() -> Self {
        Self::new("/sys/devices/system/cpu/cpu1/online".to_owned(), 0)
    }

    /// Only the kernel's workers are let go again.
    pub fn kernel_threads_on_first_cpu() -> Self {
        let workers = Self::new("/sys/devices/virtual/workqueue/cpumask".to_owned(), 1);
        let threads = all_processes()
            .unwrap()
            .flatten()
            .filter_map(|process| process.stat().ok());
        // Those that belong to a CPU refuse.
        threads
            .filter(|it| it.ppid == 2)
            .for_each(|it| _ = sched_setaffinity(Pid::from_raw(it.pid), &first_cpu()));
        workers
    }

    fn new(path: String, value: i32) -> Self {
        assert_disposable();
        let before = fs::read_to_string(&path).unwrap();
        fs::write(&path, value.to_string()).unwrap();
        Self { path, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.path, &self.before).unwrap();
    }
}

/// Another tool's counter, opened without the library's planning.
pub struct Rival(OwnedFd);

impl Rival {
    /// As `perf stat -e instructions:u COMMAND` opens it.
    pub fn unpinned_on_children() -> Self {
        Self::open("instructions", false, 0, -1)
    }

    /// As the NMI watchdog opens its own.
    pub fn pinned_on_first_cpu(event: &str) -> Self {
        Self::open(event, true, -1, 0)
    }

    fn open(name: &str, pinned: bool, pid: i32, cpu: i32) -> Self {
        let mut attr = event::resolve(&Machine::detect(), name, false)
            .unwrap()
            .unwrap()
            .encodings[0]
            .1
            .attr();
        attr.size = size_of_val(&attr) as u32;
        attr.set_pinned(pinned.into());
        attr.set_disabled((!pinned).into());
        attr.set_enable_on_exec((!pinned).into());
        attr.set_inherit((!pinned).into());
        // SAFETY: `attr` is as large as it says. The last argument is PERF_FLAG_FD_CLOEXEC.
        let descriptor = unsafe {
            libc::syscall(
                libc::SYS_perf_event_open,
                &raw mut attr,
                pid,
                cpu,
                -1,
                8_u64,
            )
        };
        assert!(descriptor >= 0, "{}", io::Error::last_os_error());
        // SAFETY: the descriptor is new.
        Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
    }

    pub fn count(&self) -> f64 {
        let mut count = [0; 8];
        assert_eq!(rustix::io::read(&self.0, &mut count), Ok(8));
        u64::from_ne_bytes(count) as f64
    }
}
