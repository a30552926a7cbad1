//! Making a load miss.

/// Removes a byte's line from every cache, and waits until it is gone. Other architectures do nothing.
pub fn evict_from_caches(byte: &u8) {
    let _address = std::ptr::from_ref(byte);
    // SAFETY: the address is readable, and Linux lets user space clean and invalidate its own lines.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("clflush [{}]", "mfence", "lfence", in(reg) _address, options(nostack));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("dc civac, {}", "dsb sy", "isb", in(reg) _address, options(nostack));
    }
}
