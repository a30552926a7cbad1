//! What user space tells the programs about the kernel and the job.

use bytemuck::{Pod, Zeroable};

/// A helper number that the loader turns into a call of `bpf_preempt_disable`, or into nothing.
pub const PREEMPT_DISABLE: u32 = 0x7e57_0001;
/// Likewise for `bpf_preempt_enable`.
pub const PREEMPT_ENABLE: u32 = 0x7e57_0002;

/// Fixed at load. The verifier treats these as constants and drops the code that they rule out.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    /// How many counters each CPU has.
    pub counters: u32,
    /// A bit for each counter that also advances while it is being read.
    pub clocks: u32,
    /// Not zero if every counter stands still in idle and in kernel threads.
    pub still_in_idle: u32,
    /// Not zero if some CPUs are excluded.
    pub has_excluded_cpus: u32,
    /// The ledger entries that one CPU may add before it asks for a collection.
    pub ledger_quota: u32,
    /// The records that one user other than root may have.
    pub user_quota: u32,
    /// The size of the ring of reports.
    pub ring_bytes: u32,
    /// Where the kernel keeps things.
    pub offsets: Offsets,
    /// The same for what only some kernels have. The others have zero.
    pub optional: OptionalOffsets,
}

/// The sampler's PID namespace, in which pids are reported.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PidNamespace {
    /// Its address in the kernel.
    pub address: u64,
    /// Its depth.
    pub level: u64,
}

/// What user space may change while the programs run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Config {
    /// The overhead budget, in units of [`SHARE_BITS`](crate::SHARE_BITS). Zero never skips a read.
    pub budget: u32,
    /// Not zero if reports should carry the executable.
    pub wants_exe: u32,
    /// Not zero if reports should carry the command line.
    pub wants_cmdline: u32,
    /// Not zero if a change of user should be reported.
    pub wants_user: u32,
    /// Not zero if a new account is split by thread name until user space has matched it.
    pub wants_threads: u32,
}

macro_rules! offsets {
    ($type:ident: $($name:ident = $path:literal,)*) => {
        /// Offsets of kernel fields in bits, from the running kernel's BTF.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct $type {
            $(#[doc = concat!("`", $path, "`")] pub $name: u32,)*
        }

        impl $type {
            /// Asks `find` for each `struct.field.field`. A `|` parts the names that a field has had.
            pub fn resolve<E>(mut find: impl FnMut(&'static str) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($name: find($path)?,)* })
            }
        }
    };
}

offsets! {
    OptionalOffsets:
    // Since Linux 6.1.
    cgroup_ancestors = "cgroup.ancestors",
    // With CONFIG_SCHED_INFO.
    task_wait = "task_struct.sched_info.run_delay",
    // Before Linux 6.2.
    perf_waiting = "perf_event_context.rotate_necessary",
    perf_events = "perf_event_context.nr_events",
    // Since then, a task has a context for each PMU.
    perf_pmus = "perf_event_context.pmu_ctx_list",
    perf_pmu_entry = "perf_event_pmu_context.pmu_ctx_entry",
    perf_pmu_waiting = "perf_event_pmu_context.rotate_necessary",
}

offsets! {
    Offsets:
    task_flags = "task_struct.flags",
    task_signal = "task_struct.signal",
    task_mm = "task_struct.mm",
    task_leader = "task_struct.group_leader",
    task_parent = "task_struct.real_parent",
    task_pid = "task_struct.thread_pid",
    task_tid = "task_struct.pid",
    task_tgid = "task_struct.tgid",
    task_start = "task_struct.start_time",
    task_comm = "task_struct.comm",
    task_cred = "task_struct.real_cred",
    task_cgroups = "task_struct.cgroups",
    task_nsproxy = "task_struct.nsproxy",
    task_exec_id = "task_struct.self_exec_id",
    task_in_execve = "task_struct.in_execve",
    task_runtime = "task_struct.se.sum_exec_runtime",
    task_earlier_runtime = "task_struct.se.prev_sum_exec_runtime",
    task_migrations = "task_struct.se.nr_migrations",
    task_minor_faults = "task_struct.min_flt",
    task_major_faults = "task_struct.maj_flt",
    task_voluntary_switches = "task_struct.nvcsw",
    task_involuntary_switches = "task_struct.nivcsw",
    task_perf = "task_struct.perf_event_ctxp",
    signal_live = "signal_struct.live",
    cred_euid = "cred.euid",
    pid_level = "pid.level",
    pid_numbers = "pid.numbers",
    upid_number = "upid.nr",
    upid_namespace = "upid.ns",
    mm_arg_start = "mm_struct.arg_start",
    mm_arg_end = "mm_struct.arg_end",
    mm_env_start = "mm_struct.env_start",
    mm_env_end = "mm_struct.env_end",
    mm_exe_file = "mm_struct.exe_file",
    file_mount = "file.f_path.mnt",
    file_dentry = "file.f_path.dentry",
    dentry_parent = "dentry.d_parent",
    dentry_name = "dentry.d_name.name",
    mount_vfsmount = "mount.mnt",
    mount_root = "mount.mnt.mnt_root",
    mount_parent = "mount.mnt_parent",
    mount_point = "mount.mnt_mountpoint",
    nsproxy_cgroup = "nsproxy.cgroup_ns",
    cgroup_ns_root = "cgroup_namespace.root_cset",
    css_set_unified = "css_set.dfl_cgrp",
    css_set_links = "css_set.cgrp_links",
    link_list = "cgrp_cset_link.cgrp_link",
    link_cgroup = "cgrp_cset_link.cgrp",
    cgroup_node = "cgroup.kn",
    cgroup_level = "cgroup.level",
    cgroup_root = "cgroup.root",
    root_hierarchy = "cgroup_root.hierarchy_id",
    node_parent = "kernfs_node.parent|__parent",
    node_name = "kernfs_node.name",
}
