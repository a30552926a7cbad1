//! Reads the kernel's structures, and wraps what Rust cannot say in eBPF.

use core::arch::asm;
use core::mem::{MaybeUninit, transmute};

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_ktime_get_ns, bpf_probe_read_kernel};
use cpucache_ebpf::{PREEMPT_DISABLE, PREEMPT_ENABLE, Shared};

use crate::maps::layout;

const PF_KTHREAD: u32 = 0x0020_0000;
const UPID_BYTES: u64 = 16;

/// A field's offset in bytes.
macro_rules! offset {
    ($field:ident) => {
        u64::from(crate::maps::layout!(offsets.$field) / 8)
    };
}
pub(crate) use offset;

/// An address in the kernel. Reading a bad one gives zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn read<T: bytemuck::Pod>(self, offset: u64) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the whole value, with zeros if it fails, and any bytes are a valid `T`.
        unsafe {
            bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, (self.0 + offset) as *const _);
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn follow(self, offset: u64) -> Self {
        Self(self.read(offset))
    }
}

/// What the scheduler's hook and the flush both ask of a task.
pub trait Scheduled: Copy {
    /// By how much the scheduler's account of its time may be behind.
    const LAG_NS: u64;

    fn field<T: bytemuck::Pod>(self, offset: u64) -> T;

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

    /// The longest that it can have been on its CPU.
    #[inline(always)]
    fn slice_ns(self) -> u64 {
        self.field::<u64>(offset!(task_runtime)).wrapping_sub(self.field(offset!(task_earlier_runtime))) + Self::LAG_NS
    }
}

/// A task whose type the verifier knows, so that its fields are plain loads.
#[derive(Clone, Copy)]
pub struct TypedTask(pub u64);

impl Scheduled for TypedTask {
    /// It is brought up to date at a switch.
    const LAG_NS: u64 = 0;

    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T {
        // SAFETY: the verifier checks the offset against `task_struct`.
        unsafe { ((self.0 + offset) as *const T).read_volatile() }
    }
}

/// A task, read through a helper.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task(pub Address);

impl From<TypedTask> for Task {
    #[inline(always)]
    fn from(task: TypedTask) -> Self {
        Self(Address(scalar(task.0)))
    }
}

impl Scheduled for Task {
    /// Between switches, it is brought up to date at each tick.
    const LAG_NS: u64 = 4_000_000;

    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T {
        self.0.read(offset)
    }
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Address(unsafe { bpf_get_current_task() }))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(offset!(task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(offset!(task_parent)))
    }

    #[inline(always)]
    pub fn is_main_thread(self) -> bool {
        self.field::<u32>(offset!(task_tid)) == self.field::<u32>(offset!(task_tgid))
    }

    #[inline(always)]
    pub fn is_in_exec(self) -> bool {
        self.field::<u8>(offset!(task_in_execve)) >> (layout!(offsets.task_in_execve) % 8) & 1 != 0
    }

    /// Its process's threads that have not begun to exit.
    #[inline(always)]
    pub fn live_threads(self) -> u32 {
        Address(self.key()).read(offset!(signal_live))
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        self.0.follow(offset!(task_cred)).read(offset!(cred_euid))
    }

    #[inline(always)]
    pub fn css_set(self) -> Address {
        self.0.follow(offset!(task_cgroups))
    }

    /// The level and address of the PID namespace that it lives in.
    #[inline(always)]
    pub fn pid_namespace(self) -> (u32, u64) {
        let level = self.0.follow(offset!(task_pid)).read(offset!(pid_level));
        (level, self.upid(level).read(offset!(upid_namespace)))
    }

    /// Its id in the sampler's namespace, if it can be seen from there.
    #[inline(always)]
    pub fn pid(self, shared: &Shared) -> Option<u32> {
        let level: u32 = self.0.follow(offset!(task_pid)).read(offset!(pid_level));
        let upid = self.upid(shared.pid_level);
        let visible = level >= shared.pid_level && upid.read::<u64>(offset!(upid_namespace)) == shared.pid_namespace;
        visible.then(|| upid.read(offset!(upid_number)))
    }

    #[inline(always)]
    fn upid(self, level: u32) -> Address {
        Address(self.0.follow(offset!(task_pid)).0 + offset!(pid_numbers) + u64::from(level) * UPID_BYTES)
    }
}

/// Has the verifier take a pointer for a plain number.
#[inline(always)]
fn scalar(mut value: u64) -> u64 {
    // SAFETY: negating twice leaves the value as it was.
    unsafe { asm!("{0} = -{0}", "{0} = -{0}", inout(reg) value, options(pure, nomem, nostack)) };
    value
}

/// Hides a value from the compiler, which would drop a bound that the verifier needs to see.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(reg) value, options(nomem, nostack)) };
    value
}

/// Linux 5.10 knows only this form of the instruction, which returns nothing.
#[inline(always)]
pub fn atomic_add(total: &mut u64, value: u64) {
    // SAFETY: it writes only through the reference.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) total, in(reg) value, options(nostack)) };
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// Keeps the scheduler's hook from running in the middle of `work`.
#[inline(always)]
pub fn without_preemption<T>(work: impl FnOnce() -> T) {
    // SAFETY: the loader replaces calls of these numbers with calls that take no argument.
    let call = |helper: u32| unsafe { transmute::<usize, extern "C" fn()>(helper as usize)() };
    call(PREEMPT_DISABLE);
    work();
    call(PREEMPT_ENABLE);
}
