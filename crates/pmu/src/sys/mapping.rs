//! Pages shared with the kernel.

use std::io;
use std::os::fd::AsFd;
use std::ptr;
use std::sync::atomic::{Ordering, compiler_fence};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::fork::OwningProcess;
use super::{EventFd, abi};

/// Loads a field of a mapping's control page.
macro_rules! control_field {
    ($mapping:expr, $($field:ident).+) => {{
        let page = $mapping.control();
        // SAFETY: every mapping is at least a page long, and any bits are a valid integer.
        unsafe { (&raw const (*page).$($field).+).read_volatile() }
    }};
}
pub(super) use control_field;

/// A shared mapping of part of an event's descriptor.
#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    length: usize,
    owner: OwningProcess,
}

// SAFETY: the pages belong to the process, not to a thread, and only this value unmaps them.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference only yields addresses; whoever follows them answers for the access.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps for writing too, which tells the kernel not to overwrite records that are still unread.
    pub fn new(event: &EventFd, offset: usize, length: usize) -> io::Result<Self> {
        let owner = OwningProcess::current()?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                length,
                protection,
                MapFlags::SHARED,
                event.as_fd(),
                offset as u64,
            )
        }?;
        Ok(Self {
            start: start.cast(),
            length,
            owner,
        })
    }

    /// False in a forked child, which does not inherit the pages and may have others at their address.
    #[inline]
    pub fn exists(&self) -> bool {
        self.owner.is_current()
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The control page, if this mapping is at offset 0.
    pub fn control(&self) -> *mut abi::perf_event_mmap_page {
        self.start.cast()
    }

    /// Runs `read` until the kernel has left the control page alone throughout.
    #[inline]
    pub fn consistently<T>(&self, read: impl Fn() -> T) -> T {
        loop {
            let version = control_field!(self, lock);
            compiler_fence(Ordering::SeqCst);
            let value = read();
            compiler_fence(Ordering::SeqCst);
            if control_field!(self, lock) == version {
                return value;
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.exists() {
            // SAFETY: this is the range that `new` mapped, and nothing borrows from it any more.
            let _ = unsafe { munmap(self.start.cast(), self.length) };
        }
    }
}
