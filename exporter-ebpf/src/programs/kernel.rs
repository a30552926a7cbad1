//! Reads the kernel's memory, and wraps what Rust cannot say in eBPF.

use core::arch::asm;
use core::mem::{MaybeUninit, transmute};

use aya_ebpf::helpers::generated::{
    bpf_ktime_get_ns, bpf_probe_read_kernel, bpf_probe_read_kernel_str,
};
use cpucache_ebpf::{Name, PREEMPT_DISABLE, PREEMPT_ENABLE};

/// A field's offset in bytes.
macro_rules! offset {
    ($field:ident) => {
        u64::from(crate::maps::layout!(offsets.$field) / 8)
    };
}
pub(crate) use offset;

/// The offset in bytes of a field that only some kernels have, and otherwise zero.
macro_rules! optional_offset {
    ($field:ident) => {
        u64::from(crate::maps::layout!(optional.$field) / 8)
    };
}
pub(crate) use optional_offset;

/// An address in the kernel. Reading a bad one gives zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn read<T: bytemuck::Pod>(self, offset: u64) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the whole value, with zeros if it fails, and any bytes are a valid `T`.
        unsafe {
            bpf_probe_read_kernel(
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
                (self.0 + offset) as *const _,
            );
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn follow(self, offset: u64) -> Self {
        Self(self.read(offset))
    }

    /// The thread name that is here, without whatever follows its end.
    #[inline(always)]
    pub fn read_name(self) -> Name {
        let mut name = Name::default();
        // SAFETY: the size is the buffer's, and the helper checks the address.
        unsafe {
            bpf_probe_read_kernel_str(
                name.as_mut_ptr().cast(),
                size_of::<Name>() as u32,
                self.0 as *const _,
            )
        };
        name
    }
}

/// A pointer whose type the verifier knows, so that its fields are plain loads.
#[derive(Clone, Copy)]
pub struct Typed(pub u64);

impl Typed {
    #[inline(always)]
    pub fn read<T: bytemuck::Pod>(self, offset: u64) -> T {
        // SAFETY: the verifier checks the offset against the type.
        unsafe { ((self.0 + offset) as *const T).read_volatile() }
    }

    /// Which pointers may be null depends on the kernel's compiler, so each is checked.
    #[inline(always)]
    pub fn follow(self, offset: u64) -> Option<Self> {
        Some(Self(self.read(offset))).filter(|pointer| pointer.0 != 0)
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address(scalar(self.0))
    }
}

/// Has the verifier take a pointer for a plain number.
#[inline(always)]
pub fn scalar(mut value: u64) -> u64 {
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
///
/// # Safety
/// `total` must be valid, and no reference may cover it unless that is to an atomic.
#[inline(always)]
pub unsafe fn atomic_add(total: *mut u64, value: u64) {
    // SAFETY: by the caller.
    unsafe {
        asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) total, in(reg) value, options(nostack))
    };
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
