//! Keeping the host program's signals off the library's threads.

use std::mem::MaybeUninit;
use std::ptr;

/// Blocks every signal on the calling thread.
pub fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the first call fills the set that the second reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
    }
}
