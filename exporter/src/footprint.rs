//! Keeps the resident memory of a long-running `serve` to what it uses.

use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::mm::{Advice, madvise};

/// Where huge pages are always on, khugepaged would fill the holes that the sampler trims out of the heap.
pub fn refuse_huge_pages() {
    _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Most of the code that has run by now never runs again. Unmapped, it is the first page cache to be reclaimed.
#[expect(unsafe_code)]
pub fn unmap_start_up_code() {
    let mappings = Process::myself().and_then(|process| process.maps()).into_iter().flatten();
    for code in
        mappings.filter(|it| it.perms.contains(MMPermissions::EXECUTE) && !it.perms.contains(MMPermissions::WRITE))
    {
        if let (MMapPath::Path(_), (start, end)) = (code.pathname, code.address) {
            // SAFETY: nothing writes to a file's code, so each page that is needed comes back from the file as it was.
            _ = unsafe { madvise(start as *mut _, (end - start) as usize, Advice::LinuxDontNeed) };
        }
    }
}
