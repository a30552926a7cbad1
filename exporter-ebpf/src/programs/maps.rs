//! The maps that several modules use, and the safe ways to reach a map's values. User space sets the sizes.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::{Ordering, compiler_fence};

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use bytemuck::Pod;
use cpucache_ebpf::{Config, Cpu, Guarded, Layout, Losses, PidNamespace, Process};

#[unsafe(no_mangle)]
// SAFETY: a `Layout` is all integers.
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

/// Reads a field of `LAYOUT`, whose value the compiler must not assume.
macro_rules! layout {
    ($($field:ident).+) => {{
        let field = &raw const crate::maps::LAYOUT$(.$field)+;
        // SAFETY: it points into a static that nothing writes.
        unsafe { field.read_volatile() }
    }};
}
pub(crate) use layout;

#[map]
static CONFIG: Array<Config> = Array::with_max_entries(1, 0);
#[map]
pub static PID_NAMESPACE: Array<PidNamespace> = Array::with_max_entries(1, 0);
#[map]
pub static LOSSES: Array<Losses> = Array::with_max_entries(1, 0);

/// A plain array indexed by CPU, not a per-CPU one, so that another CPU can flush one that has gone offline.
#[map]
static CPUS: Array<Guarded<Cpu>> = Array::with_max_entries(1, 0);

#[map]
pub static PROCESSES: HashMap<u64, Process> = HashMap::with_max_entries(1, 0);

/// The only reference to a value that belongs to one CPU.
pub struct Guard<T>(*mut Guarded<T>);

impl<T> Guard<T> {
    /// Returns `None` if this program has interrupted one that is using the value.
    ///
    /// # Safety
    /// `value` must be a map's value that no other CPU is using, and that is only ever used through a guard.
    #[inline(always)]
    pub unsafe fn take(value: *mut Guarded<T>) -> Option<Self> {
        // SAFETY: by the caller. A program that interrupts these lines has ended before they go on.
        unsafe {
            let busy = &raw mut (*value).busy;
            if busy.read_volatile() != 0 {
                return None;
            }
            busy.write_volatile(1);
        }
        compiler_fence(Ordering::SeqCst);
        Some(Self(value))
    }
}

impl<T> Deref for Guard<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `busy` keeps everyone else out.
        unsafe { &(*self.0).value }
    }
}

impl<T> DerefMut for Guard<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: `busy` keeps everyone else out.
        unsafe { &mut (*self.0).value }
    }
}

impl<T> Drop for Guard<T> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        // SAFETY: it is the flag that `take` set.
        unsafe { (&raw mut (*self.0).busy).write_volatile(0) };
    }
}

#[inline(always)]
pub fn cpu_number() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

/// # Safety
/// The CPU must be this one, or offline.
#[inline(always)]
pub unsafe fn cpu(number: u32) -> Option<Guard<Cpu>> {
    // SAFETY: by the caller.
    unsafe { Guard::take(CPUS.get_ptr_mut(number)?) }
}

/// This CPU's state, unless the CPU is excluded.
#[inline(always)]
pub fn this_cpu() -> Option<Guard<Cpu>> {
    let state = CPUS.get_ptr_mut(cpu_number())?;
    // SAFETY: no program writes `excluded`, and a program stays on its CPU.
    unsafe { ((*state).value.excluded == 0).then(|| Guard::take(state))? }
}

#[inline(always)]
pub fn config() -> Config {
    copy(&CONFIG)
}

#[inline(always)]
pub fn pid_namespace() -> PidNamespace {
    copy(&PID_NAMESPACE)
}

#[inline(always)]
fn copy<T: Pod>(array: &Array<T>) -> T {
    // SAFETY: it is a map's value, and any bytes are a valid `T`.
    array
        .get_ptr(0)
        .map_or(T::zeroed(), |value| unsafe { value.read_volatile() })
}

#[inline(always)]
pub fn process(key: u64) -> Option<&'static Process> {
    // SAFETY: every field is atomic, and the kernel keeps a removed value's memory until the program has ended.
    unsafe { PROCESSES.get(key) }
}

/// Adds one to a field of [`Losses`].
macro_rules! count_loss {
    ($field:ident) => {
        if let Some(losses) = crate::maps::LOSSES.get_ptr_mut(0) {
            // SAFETY: it is a map's value, which the programs only ever add to.
            unsafe { crate::kernel::atomic_add(&raw mut (*losses).$field, 1) };
        }
    };
}
pub(crate) use count_loss;
