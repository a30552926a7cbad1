//! Keeps the resident memory of a long-running `serve` to what it uses.

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};
use rustix::mm::{Advice, madvise};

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

/// Most of the code and constants used so far are never used again. Unmapped, they are the first cache to be reclaimed.
#[expect(unsafe_code)]
pub fn unmap_start_up_code() {
    let mappings = Process::myself()
        .and_then(|process| process.smaps())
        .into_iter()
        .flatten();
    for MemoryMap {
        address: (start, end),
        ..
    } in mappings.filter(is_plain_copy_of_a_file)
    {
        // SAFETY: each page that is needed comes back from the file as it was.
        _ = unsafe {
            madvise(
                start as *mut _,
                (end - start) as usize,
                Advice::LinuxDontNeed,
            )
        };
    }
}

/// Relocated tables are read-only too, but their pages were written first and so are anonymous.
fn is_plain_copy_of_a_file(mapping: &MemoryMap) -> bool {
    matches!(mapping.pathname, MMapPath::Path(_))
        && mapping.perms.contains(MMPermissions::PRIVATE)
        && !mapping.perms.contains(MMPermissions::WRITE)
        && ["Anonymous", "Swap"]
            .iter()
            .all(|kind| mapping.extension.map.get(*kind) == Some(&0))
}
