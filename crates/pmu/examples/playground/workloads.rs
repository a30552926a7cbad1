//! Pairs of workloads that do the same work, and differ only in how they use the caches.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// About how many accesses each variant makes.
const ACCESSES: usize = 1 << 22;

/// Counts a variant: its name, its number of accesses, and the code.
pub type Measure<'a> = &'a mut dyn FnMut(&str, usize, &dyn Fn());

pub struct Lesson {
    pub name: &'static str,
    pub moral: &'static str,
    pub run: fn(Measure<'_>),
}

pub const LESSONS: [Lesson; 4] = [
    Lesson {
        name: "access",
        moral: "The prefetcher hides misses only where it can guess the next line.",
        run: access,
    },
    Lesson {
        name: "matrix",
        moral: "Row order uses all of each line that it fetches; column order, one word.",
        run: matrix,
    },
    Lesson {
        name: "sweep",
        moral: "The time steps up each time that the working set outgrows a cache.",
        run: sweep,
    },
    Lesson {
        name: "sharing",
        moral: "Two cores that write to one line keep taking it from each other. Both must run at once: see that CPUs is near 2.",
        run: sharing,
    },
];

/// One cache line, which holds the index of the next line to visit.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(usize);

/// Lines linked into one cycle, in the order of their addresses or at random.
fn cycle(bytes: usize, shuffled: bool) -> Vec<Line> {
    let mut order: Vec<_> = (0..bytes / size_of::<Line>()).collect();
    if shuffled {
        fastrand::Rng::with_seed(1).shuffle(&mut order);
    }
    let mut lines = vec![Line(0); order.len()];
    for (&from, &to) in order.iter().zip(order.iter().cycle().skip(1)) {
        lines[from] = Line(to);
    }
    lines
}

/// Each read depends on the one before, so no two misses overlap.
fn chase(lines: &[Line]) {
    black_box((0..ACCESSES).fold(0, |at, _| lines[at].0));
}

fn access(measure: Measure<'_>) {
    for (name, shuffled) in [("sequential", false), ("random", true)] {
        let lines = cycle(256 << 20, shuffled);
        measure(name, ACCESSES, &|| chase(&lines));
    }
}

fn matrix(measure: Measure<'_>) {
    const SIDE: usize = 4096;
    let cells = vec![1_u64; SIDE * SIDE];
    for (name, outer_step, inner_step) in [("row order", SIDE, 1), ("column order", 1, SIDE)] {
        measure(name, cells.len(), &|| {
            // Hidden steps give both orders the same instructions, and keep the loops as they are written.
            let (outer_step, inner_step) = black_box((outer_step, inner_step));
            let line = |outer| {
                (0..SIDE)
                    .map(|inner| cells[outer * outer_step + inner * inner_step])
                    .sum::<u64>()
            };
            black_box((0..SIDE).map(line).sum::<u64>());
        });
    }
}

fn sweep(measure: Measure<'_>) {
    for kibibytes in (0..8).map(|step| 16 << (2 * step)) {
        let lines = cycle(kibibytes << 10, true);
        let name = if kibibytes < 1024 {
            format!("{kibibytes} KiB")
        } else {
            format!("{} MiB", kibibytes >> 10)
        };
        measure(&name, ACCESSES, &|| chase(&lines));
    }
}

fn sharing(measure: Measure<'_>) {
    /// Two lines, since some CPUs fetch lines in pairs.
    #[derive(Default)]
    #[repr(align(128))]
    struct Padded([AtomicU64; 2]);

    let [first, second] = &[Padded::default(), Padded::default()];
    for (name, counters) in [
        ("padded", [&first.0[0], &second.0[0]]),
        ("shared line", [&first.0[0], &first.0[1]]),
    ] {
        measure(name, 8 * ACCESSES, &|| {
            thread::scope(|scope| {
                for (counter, cpu) in counters.into_iter().zip(distant_cpus()) {
                    scope.spawn(move || {
                        sched_setaffinity(None, &cpu).expect("the CPU is among those allowed");
                        (0..4 * ACCESSES).for_each(|_| _ = counter.fetch_add(1, Ordering::Relaxed));
                    });
                }
            });
        });
    }
}

/// The first and the last CPU that may be used, which are the least likely to be threads of one core.
fn distant_cpus() -> [CpuSet; 2] {
    let allowed = sched_getaffinity(None).expect("a thread may ask for its own CPUs");
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    [cpus.clone().min(), cpus.max()].map(|cpu| {
        let mut only = CpuSet::new();
        only.set(cpu.unwrap_or(0));
        only
    })
}
