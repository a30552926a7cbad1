//! A workload whose loads and stores have a known fate in the emulated PMU's caches.
//!
//! It has no dependencies, and `tests/system/emulated/lib.sh` builds it with rustc. The arguments are steps, run in
//! order: `chase set 16384 every 40 100 [ load 3000 ]`.
//!
//! | step | what it does |
//! |---|---|
//! | `set KIB` | takes a new working set, and flushes it, in about 100 instructions for each KiB |
//! | `load N`, `store N` | N accesses in a cycle through every line, in an order that is not prefetched |
//! | `stream N` | N loads of consecutive lines |
//! | `random N` | N loads of random lines, whose miss ratio rises smoothly as the cache shrinks |
//! | `flush` | takes the working set out of every cache |
//! | `burn N` | a loop of exactly 2 N instructions, which touches no memory |
//! | `contend WORDS MS` | for so long, threads on CPUs 0 and 1 add to words of one cache line that are so far apart |
//! | `pin CPU`, `sleep MS` | moves there, or sleeps |
//! | `repeat N [ STEPS ]` | runs them N times |
//! | `every MS N [ STEPS ]` | runs them N times, waking on a fixed grid |
//! | `for MS [ STEPS ]` | runs them again and again until that time has passed |
//! | `listen` | prints `ready`, and again after running each line of standard input |
//!
//! An LRU cache that is smaller than the working set misses every `load`, and a larger one none after the first lap.

#![cfg(target_arch = "x86_64")]

mod step;
#[allow(dead_code, reason = "only `pin` is used")]
#[path = "../workload/sys.rs"]
mod sys;
mod work;

use std::time::Instant;
use std::{env, io, thread};

use step::Step;
use work::WorkingSet;

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    run(&step::parse(&arguments.join(" ")), &mut WorkingSet::new(4));
}

fn run(steps: &[Step], set: &mut WorkingSet) {
    for step in steps {
        match *step {
            Step::Set(kibibytes) => *set = WorkingSet::new(kibibytes),
            Step::Load(count) => work::load(set, count),
            Step::Store(count) => work::store(set, count),
            Step::Stream(count) => work::stream(set, count),
            Step::Random(count) => work::random(set, count),
            Step::Flush => work::flush(set),
            Step::Burn(count) => work::burn(count),
            Step::Contend(distance, duration) => thread::scope(|scope| {
                for cpu in [0, 1] {
                    scope.spawn(move || {
                        sys::pin(cpu);
                        let start = Instant::now();
                        while start.elapsed() < duration {
                            work::add_to_shared_line(cpu * distance);
                        }
                    });
                }
            }),
            Step::Pin(cpu) => sys::pin(cpu),
            Step::Sleep(duration) => thread::sleep(duration),
            Step::Repeat(times, ref body) => (0..times).for_each(|_| run(body, set)),
            Step::Every(period, times, ref body) => {
                let start = Instant::now();
                for round in 1..=times {
                    thread::sleep((period * round).saturating_sub(start.elapsed()));
                    run(body, set);
                }
            }
            Step::For(duration, ref body) => {
                let start = Instant::now();
                while start.elapsed() < duration {
                    run(body, set);
                }
            }
            Step::Listen => {
                println!("ready");
                for line in io::stdin().lines() {
                    run(&step::parse(&line.expect("reading a line")), set);
                    println!("ready");
                }
            }
        }
    }
}
