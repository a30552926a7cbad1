//! Keeps the resident memory of a long-running `serve` to what it uses.

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};
use rustix::mm::{Advice, madvise};

/// Where huge pages are always on, khugepaged would fill the holes that the sampler trims out of the heap.
pub fn refuse_huge_pages() {
    _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Most of the code and constants used so far are never used again. Unmapped, they are the first cache to be reclaimed.
#[expect(unsafe_code)]
pub fn unmap_start_up_code() {
    let mappings = Process::myself().and_then(|process| process.smaps()).into_iter().flatten();
    for MemoryMap { address: (start, end), .. } in mappings.filter(is_plain_copy_of_a_file) {
        // SAFETY: each page that is needed comes back from the file as it was.
        _ = unsafe { madvise(start as *mut _, (end - start) as usize, Advice::LinuxDontNeed) };
    }
}

/// Relocated tables are read-only too, but their pages were written first and so are anonymous.
fn is_plain_copy_of_a_file(mapping: &MemoryMap) -> bool {
    matches!(mapping.pathname, MMapPath::Path(_))
        && mapping.perms.contains(MMPermissions::PRIVATE)
        && !mapping.perms.contains(MMPermissions::WRITE)
        && ["Anonymous", "Swap"].iter().all(|kind| mapping.extension.map.get(*kind) == Some(&0))
}
