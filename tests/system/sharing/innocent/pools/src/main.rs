//! Tasks with state of their own, which a work-stealing pool moves between threads: `pools rayon|tokio`.

use std::hint::black_box;

use rayon::prelude::*;

#[derive(Clone, Default)]
#[repr(align(256))]
struct Record {
    sum: u64,
    count: u64,
}

/// Jobs differ in length, so that the threads must steal.
fn job(record: &mut Record) {
    for turn in 0..20_000 + record.sum % 100_003 {
        black_box(&mut *record).sum += turn;
        black_box(&mut *record).count += 1;
    }
}

fn main() {
    let mut records = vec![Record::default(); 2 * rayon::current_num_threads() + 1];
    if std::env::args().any(|pool| pool == "rayon") {
        loop {
            records.par_iter_mut().for_each(job);
        }
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    loop {
        let spawn = |record: &'static mut Record| {
            runtime.spawn(async move {
                for _ in 0..1000 {
                    job(record);
                    tokio::task::yield_now().await;
                }
            })
        };
        let tasks: Vec<_> = records.clone().leak().iter_mut().map(spawn).collect();
        for task in tasks {
            runtime.block_on(task).unwrap();
        }
    }
}
