//! Samples data addresses, and tells which fields of a struct they fell on.
//!
//! `cargo run --release -p cpucache-pmu --example fields`
//!
//! Breakpoints work on any machine, and watch a few words. To cover all objects on a CPU with precise sampling, use
//! `Trigger::named("mem-loads", ..)` with a `precise_ip` of 2, and add `Fields::WEIGHT | Fields::DATA_SOURCE`. Where
//! sysfs lists `mem-loads-aux`, make that its `leader`.

use std::hint::black_box;

use cpucache_pmu::sample::{Access, Body, Fields, Objects, Options, Rate, Recorder, Trigger};
use cpucache_pmu::{Scope, describe};

#[derive(Default)]
struct Queue {
    head: u64,
    tail: u64,
    drops: u64,
}

fn main() -> Result<(), cpucache_pmu::Error> {
    let mut queue = Queue::default();
    let mut objects = Objects::default();
    let kind = objects.add_type(describe!(Queue { head, tail, drops }));
    objects.add(kind, &queue)?;

    let triggers = [
        &raw const queue.head,
        &raw const queue.tail,
        &raw const queue.drops,
    ]
    .map(|field| Trigger {
        rate: Rate::Period(10),
        ..Trigger::breakpoint(field as u64, 8, Access::Write)
    });
    let options = Options {
        fields: Fields::ADDRESS,
        ..Options::default()
    };
    let mut recorder = Recorder::open(&triggers, &Scope::ThisThread, &options)?;

    recorder.start()?;
    for packet in 0..10_000 {
        black_box(&mut queue).tail += 1;
        *if packet % 20 == 0 {
            &mut black_box(&mut queue).drops
        } else {
            &mut black_box(&mut queue).head
        } += 1;
    }
    recorder.stop()?;

    recorder.drain(|entry| {
        if let Body::Sample(sample) = entry.record.body {
            objects.count(&sample);
        }
    })?;
    println!(
        "{objects}\nOne write in 10 was sampled, and {} samples were lost.",
        recorder.lost()
    );
    Ok(())
}
