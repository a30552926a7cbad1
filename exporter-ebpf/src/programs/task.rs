//! What the programs ask of a task.

use aya_ebpf::helpers::generated::bpf_get_current_task;
use cpucache_ebpf::{PidNamespace, TaskCounts};

use crate::kernel::{Address, Typed, offset, optional_offset, scalar};
use crate::maps::{self, layout};

const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x0020_0000;
const UPID_BYTES: u64 = 16;
/// A task's events are seldom on more PMUs than the software one, a tracing one and two kinds of core.
const MAX_PMUS: usize = 4;

/// What is asked of a task on a CPU, however it was come by.
pub trait Scheduled: Copy {
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T;

    /// The address of its `task_struct`.
    fn address(self) -> u64;

    /// Where its name is.
    #[inline(always)]
    fn comm(self) -> Address {
        Address(self.address() + offset!(task_comm))
    }

    #[inline(always)]
    fn start_time(self) -> u64 {
        self.field(offset!(task_start))
    }

    #[inline(always)]
    fn is_exiting(self) -> bool {
        self.field::<u32>(offset!(task_flags)) & PF_EXITING != 0
    }

    /// How often it has left a CPU.
    #[inline(always)]
    fn switches(self) -> u64 {
        self.field::<u64>(offset!(task_voluntary_switches))
            + self.field::<u64>(offset!(task_involuntary_switches))
    }

    #[inline(always)]
    fn counts(self) -> TaskCounts {
        TaskCounts {
            page_faults: self.field::<u64>(offset!(task_minor_faults))
                + self.field::<u64>(offset!(task_major_faults)),
            wait_ns: match optional_offset!(task_wait) {
                0 => 0,
                offset => self.field(offset),
            },
            migrations: self.field(offset!(task_migrations)),
        }
    }

    /// Whether it has perf events of its own that found no free counter.
    #[inline(always)]
    fn waits_for_pmu(self) -> bool {
        let context = scalar(self.field(offset!(task_perf)));
        context != 0 && has_waiting_events(Address(context))
    }

    /// The key of its process's record.
    #[inline(always)]
    fn key(self) -> u64 {
        scalar(self.field(offset!(task_signal)))
    }

    #[inline(always)]
    fn is_kernel_thread(self) -> bool {
        self.field::<u32>(offset!(task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    fn has_user_memory(self) -> bool {
        self.field::<u64>(offset!(task_mm)) != 0
    }

    #[inline(always)]
    fn is_in_exec(self) -> bool {
        self.field::<u8>(offset!(task_in_execve)) >> (layout!(offsets.task_in_execve) % 8) & 1 != 0
    }

    /// Its `mm_struct`, which is null late in its exit.
    #[inline(always)]
    fn memory(self) -> Address {
        Address(scalar(self.field(offset!(task_mm))))
    }

    /// How long it has been on its CPU, as of the last switch or tick.
    #[inline(always)]
    fn slice_ns(self) -> u64 {
        self.field::<u64>(offset!(task_runtime))
            .wrapping_sub(self.field(offset!(task_earlier_runtime)))
    }
}

/// The running task. Linux 5.10 gives only its address.
#[derive(Clone, Copy)]
pub struct Current(Address);

impl Scheduled for Current {
    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T {
        self.0.read(offset)
    }

    #[inline(always)]
    fn address(self) -> u64 {
        self.0.0
    }
}

impl Current {
    #[inline(always)]
    pub fn get() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Address(unsafe { bpf_get_current_task() }))
    }

    #[inline(always)]
    pub fn pid_namespace(self) -> PidNamespace {
        let pid = self.0.follow(offset!(task_pid));
        let level = pid.read::<u32>(offset!(pid_level)).into();
        PidNamespace {
            address: upid(pid, level).read(offset!(upid_namespace)),
            level,
        }
    }
}

/// A task that a hook was given.
#[derive(Clone, Copy)]
pub struct Task(pub Typed);

impl Scheduled for Task {
    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T {
        self.0.read(offset)
    }

    #[inline(always)]
    fn address(self) -> u64 {
        self.0.address().0
    }
}

impl Task {
    /// What a field points at.
    #[inline(always)]
    pub fn pointer(self, offset: u64) -> Address {
        Typed(self.field(offset)).address()
    }

    #[inline(always)]
    pub fn leader(self) -> Option<Self> {
        self.0.follow(offset!(task_leader)).map(Self)
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        self.0.follow(offset!(task_parent)).map(Self)
    }

    #[inline(always)]
    pub fn is_main_thread(self) -> bool {
        self.field::<u32>(offset!(task_tid)) == self.field::<u32>(offset!(task_tgid))
    }

    /// Its process's threads that have not begun to exit.
    #[inline(always)]
    pub fn live_threads(self) -> u32 {
        self.0
            .follow(offset!(task_signal))
            .map_or(0, |signal| signal.read(offset!(signal_live)))
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        self.0
            .follow(offset!(task_cred))
            .map_or(0, |cred| cred.read(offset!(cred_euid)))
    }

    #[inline(always)]
    pub fn css_set(self) -> Address {
        self.pointer(offset!(task_cgroups))
    }

    /// Its process's id in the sampler's namespace, if it can be seen from there.
    #[inline(always)]
    pub fn pid(self) -> Option<u32> {
        let namespace = maps::pid_namespace();
        if namespace.level == 0 {
            return Some(self.field(offset!(task_tgid)));
        }
        let pid = self.leader()?.pointer(offset!(task_pid));
        let upid = upid(pid, namespace.level);
        let visible = u64::from(pid.read::<u32>(offset!(pid_level))) >= namespace.level
            && upid.read::<u64>(offset!(upid_namespace)) == namespace.address;
        visible.then(|| upid.read(offset!(upid_number)))
    }
}

#[inline(always)]
fn upid(pid: Address, level: u64) -> Address {
    Address(pid.0 + offset!(pid_numbers) + level * UPID_BYTES)
}

/// The kernel sets `rotate_necessary` in a `perf_event_context` when one of its events did not fit.
#[inline(never)]
fn has_waiting_events(context: Address) -> bool {
    if optional_offset!(perf_waiting) != 0 {
        // These kernels leave it set if the events are closed while the task sleeps.
        return context.read::<u32>(optional_offset!(perf_waiting)) != 0
            && context.read::<u32>(optional_offset!(perf_events)) != 0;
    }
    if optional_offset!(perf_pmu_waiting) == 0 {
        return false;
    }
    let head = Address(context.0 + optional_offset!(perf_pmus));
    let mut entry = head.follow(0);
    for _ in 0..MAX_PMUS {
        if entry == head {
            break;
        }
        let pmu_context = Address(entry.0.wrapping_sub(optional_offset!(perf_pmu_entry)));
        if pmu_context.read::<u32>(optional_offset!(perf_pmu_waiting)) != 0 {
            return true;
        }
        entry = entry.follow(0);
    }
    false
}
