//! Keeps the memory of a long-running `serve` to what it uses.

/// Lets the sampler give back all that a burst took. Call it before any thread starts.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn keep_heap_trimmable() {
    // Where huge pages are always on, khugepaged would fill the holes.
    _ = rustix::thread::disable_transparent_huge_pages(true);
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        // `malloc_trim` leaves the free end of every arena but the first.
        (libc::M_ARENA_MAX, 1),
        // glibc would raise this past the size of the kernel's BTF. Arrays of that size would then grow by copying, and
        // stay in the heap when freed.
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        // One scrape's buffers stay for the next, which saves faulting them in again.
        (libc::M_TRIM_THRESHOLD, 2 << 20),
    ] {
        // SAFETY: it has no preconditions.
        unsafe { libc::mallopt(parameter, value) };
    }
}
