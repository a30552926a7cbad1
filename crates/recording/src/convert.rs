//! The kernel's records in the terms of [`cpucache_symbols`].

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cpucache_pmu::sample::{Body, Mmap, Record, Sample};
use cpucache_symbols::{Change, FileIdentity, Mapping, Thread, ThreadState};

/// Marks a fork that perf made up for a process that was already running.
const MISC_FORK_EXEC: u16 = 1 << 13;
const MAP_SHARED: u32 = 1;
const REGISTERS_OF_64_BIT_TASK: u64 = 2;
const X86_PC: u32 = 8;
const ARM64_PC: u32 = 32;

/// The thread that was running when the record was made.
pub fn thread(record: &Record) -> Option<Thread> {
    Some(Thread {
        pid: record.origin.pid?,
        tid: record.origin.tid?,
    })
}

/// What the record says has happened to a process, if anything.
pub fn change(record: &Record) -> Option<Change> {
    Some(match record.body {
        Body::Mmap(mmap) if !record.in_kernel() => Change::Map {
            pid: mmap.pid,
            mapping: Box::new(mapping(&mmap)),
        },
        Body::Comm {
            pid,
            tid,
            name,
            exec,
        } => Change::Name {
            thread: Thread { pid, tid },
            name: String::from_utf8_lossy(name).into(),
            exec,
        },
        Body::Fork(task) if record.misc & MISC_FORK_EXEC == 0 => Change::Fork {
            parent: Thread {
                pid: task.parent_pid,
                tid: task.parent_tid,
            },
            child: Thread {
                pid: task.pid,
                tid: task.tid,
            },
        },
        Body::Exit(task) => Change::Exit(Thread {
            pid: task.pid,
            tid: task.tid,
        }),
        _ => return None,
    })
}

/// Where the thread was in user space. That is not the sample's own address if the sample is in the kernel, or is from a
/// precise event. Of a 32-bit thread only that address is kept.
pub fn thread_state(sample: &Sample) -> Option<ThreadState> {
    let registers = sample.user_registers?;
    // A recording may be from either kind of machine. x86-64 has no general register with arm64's number for this.
    let pc = registers.get(ARM64_PC).or(registers.get(X86_PC))?;
    let is_64_bit = registers.abi == REGISTERS_OF_64_BIT_TASK;
    let register = |number: u8| registers.get(number.into()).filter(|_| is_64_bit);
    Some(ThreadState::new(
        pc,
        register,
        sample.user_stack.unwrap_or_default(),
    ))
}

fn mapping(mmap: &Mmap) -> Mapping {
    Mapping {
        start: mmap.address,
        end: mmap.address.saturating_add(mmap.length),
        offset: mmap.offset,
        executable: mmap.executable,
        shared: mmap.flags.is_some_and(|flags| flags & MAP_SHARED != 0),
        file: FileIdentity {
            path: OsStr::from_bytes(mmap.path).into(),
            device: mmap.device.unwrap_or_default(),
            inode: mmap.inode,
            build_id: mmap.build_id.filter(|id| !id.is_empty()).map(Vec::from),
        },
    }
}
