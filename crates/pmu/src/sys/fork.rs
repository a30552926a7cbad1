//! Telling a forked child from its parent without a system call.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::param::page_size;

/// The process in which a value was made.
#[derive(Clone, Copy, Debug)]
pub struct OwningProcess {
    /// The current process's number. The kernel sets it to zero in a child.
    current: &'static AtomicU64,
    number: u64,
}

impl OwningProcess {
    pub fn current() -> io::Result<Self> {
        static CURRENT: OnceLock<&AtomicU64> = OnceLock::new();
        // A child inherits this, so its number is above those of all its ancestors.
        static NEXT: AtomicU64 = AtomicU64::new(1);

        let current = match CURRENT.get() {
            Some(word) => *word,
            None => {
                let word = word_wiped_on_fork()?;
                CURRENT.get_or_init(|| word)
            }
        };
        let fresh = NEXT.fetch_add(1, Ordering::Relaxed);
        let number = current
            .compare_exchange(0, fresh, Ordering::Relaxed, Ordering::Relaxed)
            .map_or_else(|earlier| earlier, |_| fresh);
        Ok(Self { current, number })
    }

    /// False in a forked child.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.current.load(Ordering::Relaxed) == self.number
    }
}

fn word_wiped_on_fork() -> io::Result<&'static AtomicU64> {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the page is new, aligned and zero, and is never unmapped.
    unsafe {
        let page = mmap_anonymous(ptr::null_mut(), page_size(), protection, MapFlags::PRIVATE)?;
        madvise(page, page_size(), Advice::LinuxWipeOnFork)?;
        Ok(AtomicU64::from_ptr(page.cast()))
    }
}
