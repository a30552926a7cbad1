//! The system calls that the standard library lacks, for 64-bit Linux.

use std::ffi::{c_int, c_long};
use std::time::Duration;
use std::{fs, io, process, slice};

const SYS_EXIT: c_long = if cfg!(target_arch = "x86_64") { 60 } else { 93 };
const SYS_CLONE3: c_long = 435;
const SIGCHLD: u64 = 17;
const CLONE_VM_AND_VFORK: c_int = 0x4100;
const PR_SET_NAME: c_int = 15;
const CLOCK_THREAD_CPUTIME_ID: c_int = 3;
const RUSAGE_SELF: c_int = 0;
const RUSAGE_CHILDREN: c_int = -1;

#[derive(Default)]
#[repr(C)]
struct Rusage {
    times: [[i64; 2]; 2],
    sizes: [i64; 4],
    faults: [i64; 2],
    other: [i64; 6],
    switches: [i64; 2],
}

#[derive(Default)]
#[repr(C)]
struct CloneArgs {
    flags_and_ids: [u64; 4],
    exit_signal: u64,
    stack_and_tls: [u64; 3],
    set_tid: u64,
    set_tid_size: u64,
}

unsafe extern "C" {
    safe fn setuid(uid: u32) -> c_int;
    safe fn getrusage(who: c_int, usage: &mut Rusage) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    fn sched_setaffinity(pid: c_int, size: usize, mask: &[u64; 64]) -> c_int;
    fn clone(body: extern "C" fn() -> c_int, stack: *mut u128, flags: c_int, ...) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

pub fn check(call: &str, result: impl Into<i64>) {
    assert!(
        result.into() != -1,
        "{call}: {}",
        io::Error::last_os_error()
    );
}

pub struct Usage {
    pub faults: i64,
    pub cpu_ns: i64,
    pub switches: i64,
}

pub fn own_usage() -> Usage {
    usage(RUSAGE_SELF)
}

pub fn child_usage() -> Usage {
    usage(RUSAGE_CHILDREN)
}

fn usage(who: c_int) -> Usage {
    // Reading this clock makes the kernel add the running slice to the totals.
    thread_cpu_time();
    let mut usage = Rusage::default();
    check("getrusage", getrusage(who, &mut usage));
    Usage {
        faults: usage.faults.iter().sum(),
        cpu_ns: usage
            .times
            .iter()
            .map(|[seconds, micros]| seconds * 1_000_000_000 + micros * 1000)
            .sum(),
        switches: usage.switches.iter().sum(),
    }
}

pub fn thread_cpu_time() -> Duration {
    let mut time = [0; 2];
    check(
        "clock_gettime",
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time),
    );
    Duration::new(time[0] as u64, time[1] as u32)
}

pub fn pin(cpu: usize) {
    let mut mask = [0; 64];
    mask[cpu / 64] = 1 << (cpu % 64);
    // SAFETY: the size is the mask's.
    check("sched_setaffinity", unsafe {
        sched_setaffinity(0, size_of_val(&mask), &mask)
    });
}

pub fn become_user(uid: u32) {
    check("setuid", setuid(uid));
}

pub fn rename(mut name: Vec<u8>) {
    name.push(0);
    // SAFETY: the name ends in a zero byte.
    check("prctl", unsafe { prctl(PR_SET_NAME, name.as_ptr()) });
}

/// Overwrites the arguments in place, as servers do to show their role in `ps`.
pub fn set_title(title: &[u8]) {
    let stat = fs::read("/proc/self/stat").expect("reading /proc/self/stat");
    let stat = String::from_utf8_lossy(&stat);
    let after_name: Vec<_> = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .collect();
    let [start, end] = [48, 49].map(|field| {
        after_name[field - 3]
            .parse::<usize>()
            .expect("arg_start and arg_end")
    });
    // SAFETY: the kernel put the arguments there, and `main` has copied them.
    let arguments = unsafe { slice::from_raw_parts_mut(start as *mut u8, end - start) };
    arguments.fill(0);
    arguments[..title.len()].copy_from_slice(title);
}

pub fn exit_thread() -> ! {
    // SAFETY: no other thread borrows from this one's stack.
    unsafe { syscall(SYS_EXIT, 0) };
    unreachable!()
}

/// With no memory to copy, this is several times quicker than a fork.
pub fn leave_zombie() {
    extern "C" fn end() -> c_int {
        0
    }
    let mut stack = [0; 256];
    // SAFETY: the child touches only this stack, and this thread waits until the child has ended.
    check("clone", unsafe {
        clone(
            end,
            stack.as_mut_ptr_range().end,
            CLONE_VM_AND_VFORK | SIGCHLD as c_int,
            0,
        )
    });
}

pub struct Child(c_int);

/// Runs `body` in a child process, with the given pid if there is one.
pub fn fork(pid: Option<c_int>, body: impl FnOnce()) -> Child {
    unsafe extern "C" {
        fn fork() -> c_int;
    }
    let child = match &pid {
        // SAFETY: the child has its own copy of memory.
        None => unsafe { fork() },
        Some(pid) => {
            let set_tid = std::ptr::from_ref(pid) as u64;
            let arguments = CloneArgs {
                exit_signal: SIGCHLD,
                set_tid,
                set_tid_size: 1,
                ..CloneArgs::default()
            };
            // SAFETY: with no flags this is a fork, and the size is the arguments'.
            unsafe { syscall(SYS_CLONE3, &arguments, size_of::<CloneArgs>()) as c_int }
        }
    };
    check("fork", child);
    if child == 0 {
        body();
        process::exit(0);
    }
    Child(child)
}

impl Child {
    pub fn wait(self) {
        let mut status = 0;
        check("waitpid", waitpid(self.0, &mut status, 0));
        assert_eq!(status, 0, "a child failed");
    }
}
