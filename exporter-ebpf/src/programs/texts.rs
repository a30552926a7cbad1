//! Sends a process's executable, command line and cgroups, so that it can be matched after it is gone.

use aya_ebpf::helpers::generated::{
    bpf_probe_read_kernel_str, bpf_probe_read_user, bpf_probe_read_user_str,
};
use cpucache_ebpf::{MAX_CGROUP_LEVELS, MAX_CMDLINE_BYTES, Owner, Text, TextKind};

use crate::kernel::{Address, offset, opaque, optional_offset};
use crate::ring;
use crate::task::Task;

const TEXT_BYTES: u64 = 4096;
const NAME_BYTES: u64 = 256;
const MAX_DEPTH: usize = 32;
const _: () = assert!(MAX_CGROUP_LEVELS as u64 * NAME_BYTES < TEXT_BYTES);
const MAX_HIERARCHIES: usize = 16;

/// A text being put together. Its cursors live here, not in registers, so that the verifier does not track them.
#[repr(C)]
pub struct Draft {
    length: u64,
    record: Record,
}

#[repr(C)]
struct Record {
    head: Text,
    bytes: [u8; (TEXT_BYTES + NAME_BYTES) as usize],
}

impl Draft {
    /// Names the account that the next texts belong to.
    #[inline(always)]
    pub fn about(&mut self, account: Owner) -> &mut Self {
        self.record.head.account = account;
        self
    }

    #[inline(never)]
    pub fn send_exe(&mut self, task: Task) {
        let file = task.pointer(offset!(task_mm)).follow(offset!(mm_exe_file));
        let mut dentry = file.follow(offset!(file_dentry));
        let mut mount = Address(
            file.follow(offset!(file_mount))
                .0
                .wrapping_sub(offset!(mount_vfsmount)),
        );
        self.begin(TextKind::EXE, 0);
        for _ in 0..MAX_DEPTH {
            if dentry == mount.follow(offset!(mount_root)) {
                let outer = mount.follow(offset!(mount_parent));
                if outer == mount {
                    self.record.head.whole = 1;
                    break;
                }
                (dentry, mount) = (mount.follow(offset!(mount_point)), outer);
                continue;
            }
            let parent = dentry.follow(offset!(dentry_parent));
            // A file in memory has no folder.
            if !self.push_name(dentry.follow(offset!(dentry_name))) || parent == dentry {
                break;
            }
            dentry = parent;
        }
        self.send();
    }

    /// Sends the command line of a process that may have rewritten it, as `/proc/PID/cmdline` would give it.
    #[inline(always)]
    pub fn send_title(&mut self, memory: Address) {
        let (start, end): (u64, u64) = (
            memory.read(offset!(mm_arg_start)),
            memory.read(offset!(mm_arg_end)),
        );
        let mut last = 0u8;
        // SAFETY: the size is the buffer's, and the helper checks the address.
        unsafe { bpf_probe_read_user((&raw mut last).cast(), 1, end.wrapping_sub(1) as *const _) };
        if last == 0 {
            return self.send_cmdline(memory);
        }
        // The title has overwritten the end of the arguments, and runs on to its own zero byte.
        self.begin(TextKind::CMDLINE, 0);
        let buffer = self.record.bytes.as_mut_ptr().cast();
        // SAFETY: the size fits the buffer, and the helper checks the address.
        self.length =
            unsafe { bpf_probe_read_user_str(buffer, TEXT_BYTES as u32, start as *const _) } as u64;
        self.send();
    }

    /// `memory` must be the current task's.
    #[inline(never)]
    pub fn send_cmdline(&mut self, memory: Address) {
        let (mut start, end): (u64, u64) = (
            memory.read(offset!(mm_arg_start)),
            memory.read(offset!(mm_arg_end)),
        );
        self.begin(TextKind::CMDLINE, 0);
        for _ in 0..MAX_CMDLINE_BYTES as u64 / TEXT_BYTES {
            let length = opaque(end.wrapping_sub(start)).min(TEXT_BYTES);
            // SAFETY: the length fits the buffer, and the helper checks the address.
            unsafe {
                bpf_probe_read_user(
                    self.record.bytes.as_mut_ptr().cast(),
                    length as u32,
                    start as *const _,
                )
            };
            self.length = length;
            self.send();
            start += TEXT_BYTES;
            if start >= end {
                break;
            }
            // Long command lines must not push other processes' reports out.
            if ring::is_fuller_than(2) {
                return ring::note_loss();
            }
        }
    }

    /// Sends the cgroup that a `css_set` has in each hierarchy.
    #[inline(never)]
    pub fn send_cgroups(&mut self, kind: TextKind, css_set: Address) {
        let head = Address(css_set.0 + offset!(css_set_links));
        let mut link = head.follow(0);
        for _ in 0..MAX_HIERARCHIES {
            if link == head || link.0 == 0 {
                break;
            }
            self.send_cgroup(
                kind,
                Address(link.0 - offset!(link_list)).follow(offset!(link_cgroup)),
            );
            link = link.follow(0);
        }
    }

    #[inline(never)]
    pub fn send_cgroup(&mut self, kind: TextKind, mut cgroup: Address) {
        if optional_offset!(cgroup_ancestors) != 0
            && cgroup.read::<u32>(offset!(cgroup_level)) > MAX_CGROUP_LEVELS as u32
        {
            cgroup =
                cgroup.follow(optional_offset!(cgroup_ancestors) + 8 * MAX_CGROUP_LEVELS as u64);
        }
        self.begin(
            kind,
            cgroup
                .follow(offset!(cgroup_root))
                .read(offset!(root_hierarchy)),
        );
        let mut node = cgroup.follow(offset!(cgroup_node));
        for _ in 0..MAX_DEPTH {
            let parent = node.follow(offset!(node_parent));
            if parent.0 == 0 {
                self.record.head.whole = 1;
                break;
            }
            if !self.push_name(node.follow(offset!(node_name))) {
                break;
            }
            node = parent;
        }
        self.send();
    }

    #[inline(always)]
    fn begin(&mut self, kind: TextKind, hierarchy: u32) {
        self.length = 0;
        self.record.head = Text {
            kind,
            hierarchy,
            whole: 0,
            ..self.record.head
        };
    }

    #[inline(always)]
    fn length(&self) -> u64 {
        // SAFETY: it is a field of `self`.
        unsafe { (&raw const self.length).read_volatile() }
    }

    /// Returns whether there was room.
    #[inline(always)]
    fn push_name(&mut self, name: Address) -> bool {
        let end = self
            .record
            .bytes
            .as_mut_ptr()
            .wrapping_add((self.length() % TEXT_BYTES) as usize);
        // SAFETY: the buffer has room for a name after any such offset, and the helper checks the address.
        let written =
            unsafe { bpf_probe_read_kernel_str(end.cast(), NAME_BYTES as u32, name.0 as *const _) };
        self.length = self.length().wrapping_add(written as u64);
        self.length() < TEXT_BYTES
    }

    #[inline(always)]
    fn send(&mut self) {
        let length = self.length();
        if length <= TEXT_BYTES + NAME_BYTES {
            ring::send(&self.record, size_of::<Text>() as u64 + length, false);
        }
    }
}
