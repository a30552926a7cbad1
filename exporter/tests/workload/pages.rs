//! Memory in which each write is one page fault.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::sys::check;

const PAGES: usize = 256;
const PROT_READ_WRITE: c_int = 3;
const MAP_PRIVATE_ANONYMOUS: c_int = 0x22;
const MADV_DONTNEED: c_int = 4;
const MADV_NOHUGEPAGE: c_int = 15;

unsafe extern "C" {
    safe fn getpagesize() -> c_int;
    fn mmap(
        address: *mut c_void,
        length: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        at: i64,
    ) -> *mut c_void;
    fn madvise(address: *mut c_void, length: usize, advice: c_int) -> c_int;
    fn munmap(address: *mut c_void, length: usize) -> c_int;
}

pub struct Pages {
    start: *mut c_void,
    page_size: usize,
    touched: usize,
}

impl Pages {
    pub fn new() -> Self {
        let page_size = getpagesize() as usize;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                PAGES * page_size,
                PROT_READ_WRITE,
                MAP_PRIVATE_ANONYMOUS,
                -1,
                0,
            )
        };
        check("mmap", start as i64);
        // SAFETY: the mapping is ours. The call fails only on a kernel that has no huge pages to turn off.
        unsafe { madvise(start, PAGES * page_size, MADV_NOHUGEPAGE) };
        Self {
            start,
            page_size,
            touched: 0,
        }
    }

    pub fn touch(&mut self, count: usize) {
        for _ in 0..count {
            if self.touched == PAGES {
                // SAFETY: the mapping is ours, and nothing refers to its contents.
                check("madvise", unsafe {
                    madvise(self.start, PAGES * self.page_size, MADV_DONTNEED)
                });
                self.touched = 0;
            }
            // SAFETY: `touched` is below `PAGES`, so the byte is inside the mapping.
            unsafe {
                self.start
                    .cast::<u8>()
                    .add(self.touched * self.page_size)
                    .write_volatile(1)
            };
            self.touched += 1;
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and is not used again.
        unsafe { munmap(self.start, PAGES * self.page_size) };
    }
}
