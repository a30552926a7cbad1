//! The loops. Each is a function of its own, so that a profile can tell them apart.

use std::alloc::{self, Layout};
use std::arch::asm;
use std::arch::x86_64::_mm_clflush;
use std::ffi::c_int;
use std::fs::File;
use std::io::Read;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

const LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const MADV_HUGEPAGE: c_int = 14;

unsafe extern "C" {
    fn madvise(address: *mut u8, length: usize, advice: c_int) -> c_int;
}

/// It is never freed.
#[derive(Clone, Copy)]
pub struct WorkingSet {
    start: *mut u8,
    bytes: usize,
    /// A prime number of lines that does not divide the set, so that a lap meets every line once.
    stride: usize,
    offset: usize,
    seed: u64,
}

impl WorkingSet {
    pub fn new(kibibytes: usize) -> Self {
        assert!(kibibytes > 0, "a working set cannot be empty");
        let bytes = kibibytes << 10;
        // Huge pages spread a large set evenly over a cache's sets.
        let layout = Layout::from_size_align(bytes, HUGE_PAGE_BYTES).expect("a smaller set");
        let allocated = layout.pad_to_align();
        // SAFETY: the size is not zero, and the advice and the slice cover only the new memory, which is only written.
        let memory = unsafe {
            let start = alloc::alloc(allocated);
            assert!(!start.is_null(), "out of memory");
            if kibibytes > 32 {
                madvise(start, allocated.size(), MADV_HUGEPAGE);
            }
            slice::from_raw_parts_mut(start, bytes)
        };
        // The emulated caches do not see the kernel's stores, so they may still hold the last owner's lines.
        let filled = File::open("/dev/zero").and_then(|mut zeros| zeros.read_exact(memory));
        filled.expect("reading /dev/zero");
        let mut primes = [5, 7, 11, 13].into_iter();
        let stride = primes.find(|prime| !kibibytes.is_multiple_of(*prime));
        let mut set = Self {
            start: memory.as_mut_ptr(),
            bytes,
            stride: stride.expect("another size") * LINE_BYTES,
            offset: 0,
            seed: 1,
        };
        flush(&mut set);
        set
    }

    /// Goes on from where the last walk stopped.
    #[inline(always)]
    fn walk(&mut self, stride: usize, count: u64, visit: impl Fn(*mut u8)) {
        // A copy stays in registers, so the loop makes no access of its own.
        let mut set = *self;
        for _ in 0..count {
            visit(set.start.wrapping_add(set.offset));
            set.offset += stride;
            if set.offset >= set.bytes {
                set.offset -= set.bytes;
            }
        }
        self.offset = set.offset;
    }
}

#[inline(never)]
pub fn load(set: &mut WorkingSet, count: u64) {
    set.walk(set.stride, count, |line| {
        // SAFETY: the line is in the set.
        unsafe { line.read_volatile() };
    });
}

#[inline(never)]
pub fn store(set: &mut WorkingSet, count: u64) {
    set.walk(set.stride, count, |line| {
        // SAFETY: the line is in the set.
        unsafe { line.write_volatile(1) };
    });
}

#[inline(never)]
pub fn stream(set: &mut WorkingSet, count: u64) {
    set.walk(LINE_BYTES, count, |line| {
        // SAFETY: the line is in the set.
        unsafe { line.read_volatile() };
    });
}

#[inline(never)]
pub fn random(set: &mut WorkingSet, count: u64) {
    let mut copy = *set;
    for _ in 0..count {
        // Knuth's linear congruential generator, of which the upper half is scaled to the set.
        copy.seed = copy.seed.wrapping_mul(6_364_136_223_846_793_005);
        copy.seed = copy.seed.wrapping_add(1_442_695_040_888_963_407);
        let offset = ((copy.seed >> 32) as usize * copy.bytes) >> 32;
        // SAFETY: the offset is below the set's size.
        unsafe { copy.start.add(offset).read_volatile() };
    }
    set.seed = copy.seed;
}

#[inline(never)]
pub fn flush(set: &mut WorkingSet) {
    set.walk(LINE_BYTES, (set.bytes / LINE_BYTES) as u64, |line| {
        // SAFETY: the line is in the set.
        unsafe { _mm_clflush(line) };
    });
}

#[inline(never)]
pub fn burn(count: u64) {
    if count > 0 {
        // SAFETY: it changes only its own register and the flags.
        unsafe { asm!("2: dec {0}", "jnz 2b", inout(reg) count => _, options(nomem, nostack)) };
    }
}

#[repr(align(64))]
struct Line([AtomicU64; LINE_BYTES / 8]);

static SHARED_LINE: Line = Line([const { AtomicU64::new(0) }; _]);

#[inline(never)]
pub fn add_to_shared_line(word: usize) {
    for _ in 0..100_000 {
        SHARED_LINE.0[word].fetch_add(1, Ordering::Relaxed);
    }
}
