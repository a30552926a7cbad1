//! The library's counters in a forked child.

use std::hint::black_box;
use std::ptr;

use cpucache_pmu::count::Counters;

use crate::machine::*;

/// Maps fresh pages at the parent's perf pages, reads and drops the counters, and then reads those pages.
fn in_child(mut counters: Counters, perf_pages: &[usize]) -> bool {
    let fresh = |&address: &usize| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: this replaces no mapping.
        unsafe {
            libc::mmap(
                ptr::without_provenance_mut(address),
                4096,
                libc::PROT_READ,
                flags,
                -1,
                0,
            )
        }
    };
    let counted = counters
        .read()
        .is_ok_and(|counts| counts.get("instructions") > Some(100_000));
    let pages: Vec<_> = perf_pages.iter().map(fresh).collect();
    drop(counters);
    // SAFETY: the pages are this process's own, unless the counters wrongly unmapped them.
    let first_byte = |page: *mut libc::c_void| unsafe { page.cast::<u8>().read_volatile() };
    counted
        && pages
            .iter()
            .all(|&page| page != libc::MAP_FAILED && first_byte(page) == 0)
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_forked_child_reads_and_drops_its_parents_counters() {
    // On Zen 4 the counters take turns, on a thread that the child lacks.
    if !runs_on(&[ICE_LAKE, ZEN4]) {
        return;
    }
    let mut counters = Counters::builder().hierarchy().open().unwrap();
    counters.start().unwrap();
    (0..100_000).for_each(|round| _ = black_box(round));
    assert!(counters.reads_in_user_space());
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let start = |line: &str| usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
    let perf_pages: Vec<_> = maps
        .lines()
        .filter(|line| line.ends_with("[perf_event]"))
        .map(start)
        .collect();
    assert!(!perf_pages.is_empty(), "{maps}");

    let mut status = -1;
    // SAFETY: the child takes no lock that another thread may hold, and never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit((!in_child(counters, &perf_pages)).into());
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    assert_eq!(status, 0);
    let before = counters.read().unwrap().get("instructions");
    assert!(
        counters.read().unwrap().get("instructions") > before,
        "the parent counts on"
    );
}
