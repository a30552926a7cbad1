//! Follows processes through fork, exec, mmap and exit, to tell which memory and which code an address means.

use std::collections::BTreeMap;
use std::fs;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::mapping::{FileIdentity, Mapping, read_maps, thread_ids};
use crate::memory::ProcessMemory;
use crate::modules::{Mode, ModuleId, Modules};

/// A thread and its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    /// The process's id.
    pub pid: u32,
    /// The thread's id.
    pub tid: u32,
}

/// Something that happened to a process, and changes what its addresses mean or what it is called.
#[derive(Clone, Debug)]
pub enum Change {
    /// Memory was mapped, in place of whatever was there.
    Map {
        /// The process.
        pid: u32,
        /// What it mapped.
        mapping: Box<Mapping>,
    },
    /// A thread got a name.
    Name {
        /// The thread.
        thread: Thread,
        /// Its new name.
        name: Box<str>,
        /// Whether an exec did it, so that the earlier mappings are gone.
        exec: bool,
    },
    /// A thread or a process began.
    Fork {
        /// The thread that started it.
        parent: Thread,
        /// The new thread.
        child: Thread,
    },
    /// A thread ended.
    Exit(Thread),
}

/// A byte of memory, named alike by every process that can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Memory {
    /// An address space, a shared object, or the kernel.
    pub space: u64,
    /// The address there.
    pub offset: u64,
}

const KERNEL_SPACE: u64 = 0;
/// Sets shared objects, which are named by a hash, apart from address spaces, which are counted.
const SHARED_OBJECT: u64 = 1 << 63;

pub(crate) fn in_kernel(address: u64) -> bool {
    address >> 63 == 1
}

/// Code or shared memory. Private data needs no record.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub start: u64,
    pub end: u64,
    offset: u64,
    module: Option<ModuleId>,
    shared_object: Option<u64>,
}

impl Region {
    /// The offset in the mapped file or object.
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address.wrapping_sub(self.start))
    }
}

#[derive(Default)]
pub(crate) struct Process {
    pub pid: u32,
    /// Tells this address space from all others, even those that had the same pid.
    pub space: u64,
    /// Absent unless the process is live.
    contents: Option<ProcessMemory>,
    /// By start. A forked child borrows its parent's until either changes them.
    regions: Rc<BTreeMap<u64, Region>>,
    name: Option<Rc<str>>,
    threads: HashMap<u32, Option<Rc<str>>>,
}

impl Process {
    fn new(pid: u32, space: u64, mode: Mode) -> Self {
        Self {
            pid,
            space,
            contents: (mode == Mode::Live).then(|| ProcessMemory::new(pid)),
            ..Self::default()
        }
    }

    /// Empty unless the process is live and may be read.
    pub fn read(&self, address: u64, length: u64) -> Vec<u8> {
        self.contents
            .as_ref()
            .map_or_else(Vec::new, |it| it.read(address, length))
    }

    pub fn stable_word(&self, address: u64) -> Option<u64> {
        self.contents.as_ref()?.stable_word(address)
    }

    pub fn code_at(&self, address: u64) -> Option<(ModuleId, &Region)> {
        self.code_below(address)
            .filter(|(_, region)| address < region.end)
    }

    fn region(&self, address: u64) -> Option<&Region> {
        self.regions
            .range(..=address)
            .next_back()
            .map(|(_, region)| region)
            .filter(|region| address < region.end)
    }

    pub fn memory(&self, address: u64) -> Memory {
        if in_kernel(address) {
            return Memory {
                space: KERNEL_SPACE,
                offset: address,
            };
        }
        match self.region(address) {
            Some(
                region @ Region {
                    shared_object: Some(space),
                    ..
                },
            ) => Memory {
                space: *space,
                offset: region.offset_of(address),
            },
            _ => Memory {
                space: self.space,
                offset: address,
            },
        }
    }

    /// The code nearest below `address`: a module's variables follow its code.
    pub fn code_below(&self, address: u64) -> Option<(ModuleId, &Region)> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        Some((region.module?, region))
    }

    pub fn thread_name(&self, tid: u32) -> Option<Rc<str>> {
        self.threads
            .get(&tid)
            .cloned()
            .flatten()
            .or_else(|| self.name.clone())
    }

    fn name_thread(&mut self, tid: u32, name: Option<Rc<str>>) {
        if tid == self.pid {
            self.name.clone_from(&name);
        }
        self.threads.insert(tid, name);
    }

    fn map(&mut self, mapping: &Mapping, modules: &mut Modules) {
        let &Mapping {
            start, end, offset, ..
        } = mapping;
        if start >= end {
            return;
        }
        self.unmap(start, end);
        let module = mapping.executable.then(|| modules.intern(&mapping.file));
        let shared_object = mapping.shared.then(|| shared_object(mapping, self.space));
        if module.is_some() || shared_object.is_some() {
            Rc::make_mut(&mut self.regions).insert(
                start,
                Region {
                    start,
                    end,
                    offset,
                    module,
                    shared_object,
                },
            );
        }
    }

    /// The kernel reports no `munmap`, so a region lasts until another takes its place.
    fn unmap(&mut self, start: u64, end: u64) {
        while let Some((_, &old)) = self
            .regions
            .range(..end)
            .next_back()
            .filter(|(_, old)| old.end > start)
        {
            let regions = Rc::make_mut(&mut self.regions);
            regions.remove(&old.start);
            if old.start < start {
                regions.insert(old.start, Region { end: start, ..old });
            }
            if old.end > end {
                regions.insert(
                    end,
                    Region {
                        start: end,
                        offset: old.offset_of(end),
                        ..old
                    },
                );
            }
        }
    }

    /// Learns what happened before sampling began. A process that has gone stays empty.
    fn read_proc(&mut self, modules: &mut Modules) {
        for tid in thread_ids(self.pid) {
            let name = fs::read(format!("/proc/{}/task/{tid}/comm", self.pid)).ok();
            self.name_thread(
                tid,
                name.map(|name| String::from_utf8_lossy(name.trim_ascii_end()).into()),
            );
        }
        for mapping in read_maps(self.pid) {
            self.map(&mapping, modules);
        }
    }
}

fn shared_object(mapping: &Mapping, space: u64) -> u64 {
    let FileIdentity {
        path,
        device,
        inode,
        ..
    } = &mapping.file;
    let path = path.as_os_str().as_bytes();
    let hasher = FixedState::default();
    SHARED_OBJECT
        | match inode {
            // System V segments are numbered apart from the other inodes of their device.
            Some(inode) => hasher.hash_one((device, inode, path.starts_with(b"/SYSV"))),
            // Unrelated objects bear such a name, so only those who inherit this mapping are known to share it.
            None if path.ends_with(b" (deleted)") => hasher.hash_one((space, mapping.start)),
            None => hasher.hash_one(path),
        }
}

#[derive(Default)]
pub(crate) struct Processes {
    by_pid: HashMap<u32, Process>,
    pid_of_thread: HashMap<u32, u32>,
    /// How many address spaces there have been.
    spaces: u64,
}

impl Processes {
    pub fn apply(&mut self, change: Change, modules: &mut Modules) {
        match change {
            Change::Map { pid, mapping } => self.map(pid, &mapping, modules),
            Change::Name { thread, name, exec } => self.name(thread, &name, exec, modules),
            Change::Fork { parent, child } => self.fork(parent, child, modules),
            Change::Exit(thread) => self.exit(thread),
        }
    }

    pub fn known(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn thread(&self, tid: u32) -> Option<Thread> {
        self.pid_of_thread.get(&tid).map(|&pid| Thread { pid, tid })
    }

    pub fn get(&mut self, pid: u32, modules: &mut Modules) -> &mut Process {
        self.by_pid.entry(pid).or_insert_with(|| {
            self.spaces += 1;
            let mut process = Process::new(pid, self.spaces, modules.mode);
            if modules.mode == Mode::Live {
                process.read_proc(modules);
                self.pid_of_thread
                    .extend(process.threads.keys().map(|&tid| (tid, pid)));
            }
            process
        })
    }

    fn map(&mut self, pid: u32, mapping: &Mapping, modules: &mut Modules) {
        self.get(pid, modules).map(mapping, modules);
    }

    fn name(&mut self, thread: Thread, name: &str, exec: bool, modules: &mut Modules) {
        if exec {
            self.start(thread.pid, Rc::default(), modules.mode);
        }
        self.add_thread(thread, Some(name.into()), modules);
    }

    fn fork(&mut self, parent: Thread, child: Thread, modules: &mut Modules) {
        let process = self.get(parent.pid, modules);
        let (name, regions) = (process.thread_name(parent.tid), process.regions.clone());
        if child.pid != parent.pid {
            self.start(child.pid, regions, modules.mode);
        }
        self.add_thread(child, name, modules);
    }

    fn exit(&mut self, thread: Thread) {
        self.pid_of_thread.remove(&thread.tid);
        let Some(process) = self.by_pid.get_mut(&thread.pid) else {
            return;
        };
        process.threads.remove(&thread.tid);
        if process.threads.is_empty() {
            self.by_pid.remove(&thread.pid);
        }
    }

    fn start(&mut self, pid: u32, regions: Rc<BTreeMap<u64, Region>>, mode: Mode) {
        self.spaces += 1;
        let process = Process {
            regions,
            ..Process::new(pid, self.spaces, mode)
        };
        self.by_pid.insert(pid, process);
    }

    fn add_thread(&mut self, thread: Thread, name: Option<Rc<str>>, modules: &mut Modules) {
        self.pid_of_thread.insert(thread.tid, thread.pid);
        self.get(thread.pid, modules).name_thread(thread.tid, name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn main_thread(pid: u32) -> Thread {
        Thread { pid, tid: pid }
    }

    fn shared(start: u64, end: u64, offset: u64, path: &str, inode: Option<u64>) -> Mapping {
        let file = FileIdentity {
            path: path.into(),
            inode,
            ..FileIdentity::default()
        };
        Mapping {
            start,
            end,
            offset,
            shared: true,
            executable: false,
            file,
        }
    }

    fn recorded() -> (Processes, Modules) {
        (Processes::default(), Modules::new(Mode::Recorded))
    }

    #[test]
    fn a_fork_shares_only_shared_mappings_and_an_exec_nothing() {
        let (mut processes, mut modules) = recorded();
        processes.map(
            1,
            &shared(0x1000, 0x2000, 0, "/dev/zero (deleted)", Some(7)),
            &mut modules,
        );
        processes.fork(main_thread(1), main_thread(2), &mut modules);
        let alike = |processes: &Processes, at| {
            processes.by_pid[&1].memory(at) == processes.by_pid[&2].memory(at)
        };
        assert!(alike(&processes, 0x1008));
        assert!(!alike(&processes, 0x2008));
        assert!(alike(&processes, 0xffff_8000_0000_0000));
        processes.name(main_thread(2), "other", true, &mut modules);
        assert!(!alike(&processes, 0x1008));
    }

    #[test]
    fn an_object_is_known_by_its_inode_or_failing_that_a_real_path() {
        let same = |path, inodes: [Option<u64>; 2]| {
            let (mut processes, mut modules) = recorded();
            processes.map(1, &shared(0x1000, 0x3000, 0, path, inodes[0]), &mut modules);
            processes.map(
                2,
                &shared(0x8000, 0x9000, 0x1000, path, inodes[1]),
                &mut modules,
            );
            processes.by_pid[&1].memory(0x2010) == processes.by_pid[&2].memory(0x8010)
        };
        assert!(same("/dev/zero (deleted)", [Some(1), Some(1)]));
        assert!(!same("/dev/zero (deleted)", [Some(1), Some(2)]));
        assert!(!same("/dev/zero (deleted)", [None, None]));
        assert!(same("/dev/shm/queue", [None, None]));
    }

    #[test]
    fn a_process_outlives_its_main_thread_and_its_pid_is_then_a_new_space() {
        let (mut processes, mut modules) = recorded();
        processes.name(main_thread(1), "app", true, &mut modules);
        processes.fork(main_thread(1), Thread { pid: 1, tid: 2 }, &mut modules);
        let before = processes.by_pid[&1].memory(64);
        processes.exit(main_thread(1));
        assert_eq!(processes.by_pid[&1].memory(64), before);
        processes.exit(Thread { pid: 1, tid: 2 });
        assert!(processes.by_pid.is_empty() && processes.pid_of_thread.is_empty());
        assert_ne!(processes.get(1, &mut modules).memory(64), before);
    }

    #[test]
    fn overlapping_mappings_agree_with_a_table_of_every_byte() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut processes, mut modules) = recorded();
        let mut offsets = [None; 64];
        for _ in 0..500 {
            let (start, offset) = (random.u64(..63), random.u64(..1000));
            let end = random.u64(start + 1..=64.min(start + 20));
            let mapping = Mapping {
                shared: random.bool(),
                ..shared(start, end, offset, "/a", Some(1))
            };
            processes.map(1, &mapping, &mut modules);
            for address in start..end {
                offsets[address as usize] = mapping.shared.then_some(offset + address - start);
            }
            for (address, expected) in (0..).zip(offsets) {
                assert_eq!(
                    processes.by_pid[&1]
                        .region(address)
                        .map(|region| region.offset_of(address)),
                    expected
                );
            }
        }
    }
}
