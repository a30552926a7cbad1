//! Keeps the resident memory of a long-running `serve` to what it uses.

/// Lets the sampler give back all that a burst took. Call it before any thread starts.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn keep_heap_trimmable() {
    // Where huge pages are always on, khugepaged would fill the holes.
    _ = rustix::thread::disable_transparent_huge_pages(true);
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions. `malloc_trim` leaves the free end of every arena but the first.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
