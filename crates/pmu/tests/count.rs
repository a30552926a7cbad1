//! Counting on the real kernel: page faults everywhere, and instructions where there is a PMU.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use cpucache_pmu::count::{self, Counters};
use cpucache_pmu::metric::Metric;
use cpucache_pmu::{Reason, Scope};
use support::skip::skip;
use support::{FreshPages, Worker};

/// Faults that a test's own code and stack may add.
const SLACK: u64 = 20;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn faults_in(scope: Scope) -> Counters {
    Counters::builder()
        .event("page-faults")
        .scope(scope)
        .open()
        .unwrap()
}

#[track_caller]
fn assert_about(count: Option<u64>, expected: u64) {
    assert!(
        (expected..=expected + SLACK).contains(&count.unwrap()),
        "{count:?} for {expected}"
    );
}

#[test]
fn only_what_happens_between_start_and_stop_is_counted() {
    let events = ["task-clock", "page-faults", "minor-faults", "cpu-clock"];
    let mut counters = Counters::builder().events(events).open().unwrap();
    for total in [300, 600] {
        FreshPages::new(100).touch();
        counters.start().unwrap();
        FreshPages::new(300).touch();
        counters.stop().unwrap();
        FreshPages::new(100).touch();
        let counts = counters.read().unwrap();
        assert_about(counts.get("PAGE_FAULTS"), total);
        assert_about(counts.get("minor-faults"), total);
        assert!(counts.get("task-clock").unwrap() > 0 && counts.get("cpu-clock").unwrap() > 0);
    }
    let stopped = counters.read().unwrap().elapsed();
    assert_eq!(counters.lap().unwrap().elapsed(), stopped);
    assert_eq!(counters.read().unwrap().get("page-faults"), Some(0));
}

#[test]
fn a_running_counter_is_read_in_laps_without_allocating() {
    let twice = Metric::new("twice", ["page-faults"], |[faults]| 2.0 * faults);
    let mut counters = Counters::builder()
        .hierarchy()
        .metric(twice)
        .open()
        .unwrap();
    counters.start().unwrap();
    let allocations = ALLOCATIONS.get();
    for pages in [200, 0, 500] {
        FreshPages::new(pages).touch();
        assert_about(counters.read().unwrap().get("page-faults"), pages as u64);
        let lap = counters.lap().unwrap();
        assert_about(
            lap.metric("twice").map(|twice| twice as u64 / 2),
            pages as u64,
        );
    }
    assert_eq!(ALLOCATIONS.get(), allocations);
}

#[test]
fn chosen_threads_are_summed_once_each_and_others_are_left_out() {
    let workers =
        [100, 400, 900].map(|pages| Worker::waiting(move || FreshPages::new(pages).touch()));
    let mut counters = faults_in(Scope::Threads(vec![
        workers[0].tid,
        workers[1].tid,
        workers[0].tid,
    ]));
    counters.start().unwrap();
    workers.into_iter().for_each(Worker::run);
    counters.stop().unwrap();
    assert_about(counters.read().unwrap().get("page-faults"), 500);
}

#[test]
fn a_cpu_counts_whoever_runs_on_it() {
    let cpu = rustix::thread::sched_getcpu();
    let mut only = rustix::thread::CpuSet::new();
    only.set(cpu);
    rustix::thread::sched_setaffinity(None, &only).unwrap();
    let mut counters = faults_in(Scope::Cpus(vec![cpu as u32]));
    if let Some(why) = &counters.requested()[0].unavailable {
        assert_eq!(why.reason, Reason::NoPermission);
        return skip("needs CAP_PERFMON");
    }
    counters.start().unwrap();
    Worker::waiting(|| FreshPages::new(5000).touch()).run();
    counters.stop().unwrap();
    assert!(counters.read().unwrap().get("page-faults").unwrap() >= 5000);
}

#[test]
fn what_is_supported_opens_and_the_rest_says_why_not() {
    let supported = count::supported();
    let clock = supported
        .iter()
        .find(|counter| counter.name == "task-clock")
        .unwrap();
    assert_eq!(clock.unit, "nanoseconds");
    assert!(
        supported
            .iter()
            .all(|counter| !counter.description.is_empty())
    );

    let mut counters = Counters::builder()
        .events(["cycles", "task-clock", "Cycles"])
        .open()
        .unwrap();
    let has_cycles = supported.iter().any(|counter| counter.name == "cycles");
    assert_eq!(
        (counters.requested().len(), counters.enabled().count()),
        (2, 1 + usize::from(has_cycles))
    );
    let counts = counters.read().unwrap();
    assert_eq!(counts.get("cycles").is_some(), has_cycles);
    assert_eq!(
        counts.why_missing(&counts.counters()[0]).is_none(),
        has_cycles
    );
}

#[test]
fn bad_names_and_places_are_errors() {
    let refusal = |name, scope| {
        Counters::builder()
            .event(name)
            .scope(scope)
            .open()
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("page-fualts", Scope::ThisThread).contains("page-faults"));
    assert_eq!(
        refusal("page-faults", Scope::Cpus(vec![99_999])),
        "CPU 99999 is not online"
    );
    assert!(
        refusal("page-faults", Scope::Threads(vec![i32::MAX as u32])).contains("No such process")
    );
}

/// Runs two instructions in each round.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn count_down(rounds: u64) {
    // SAFETY: the loop touches only its own register and the flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) rounds => _);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("2: subs {0}, {0}, 1", "b.ne 2b", inout(reg) rounds => _);
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn a_known_loop_has_its_instructions_with_and_without_system_calls() {
    let mut counters = Counters::builder()
        .events(["instructions", "cycles"])
        .open()
        .unwrap();
    if counters.enabled().count() < 2 {
        return skip("needs a PMU");
    }
    let assert_near =
        |count: Option<u64>| assert!(count.unwrap().abs_diff(20_000_000) < 100_000, "{count:?}");
    counters.start().unwrap();
    for _ in 0..3 {
        count_down(black_box(10_000_000));
        assert_near(counters.lap().unwrap().get("instructions"));
    }
    let read_directly = counters.reads_in_user_space();
    count_down(black_box(10_000_000));
    counters.stop().unwrap();
    assert_near(counters.read().unwrap().get("instructions"));

    let arm_allows_it = std::fs::read_to_string("/proc/sys/kernel/perf_user_access")
        .is_ok_and(|it| it.trim() == "1");
    assert!(read_directly || !arm_allows_it);
    if !read_directly {
        skip("the kernel does not let user space read counters, so only system calls were tested");
    }
}

#[test]
fn an_event_is_read_by_its_name_term() {
    let named = |terms: &[&str]| {
        let events = terms
            .iter()
            .map(|terms| format!("software/{terms},name=touched/"));
        Counters::builder().events(events).open()
    };
    let mut counters = named(&["config=2"]).unwrap();
    counters.start().unwrap();
    FreshPages::new(300).touch();
    assert_about(counters.read().unwrap().get("touched"), 300);
    let error = named(&["config=2", "config=5"]).unwrap_err();
    assert!(error.to_string().contains("both called `touched`"));
}
