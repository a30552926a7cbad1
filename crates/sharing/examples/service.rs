//! The slow service of `docs/walkthrough.md`. Each worker parses requests and keeps its own statistics.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

#[derive(Default)]
struct Stats {
    requests: AtomicU64,
}

fn serve(stats: &Stats) {
    loop {
        let request = black_box(b"GET /cart/42 HTTP/1.1");
        black_box(request.split(|&byte| byte == b' ').nth(1));
        stats.requests.fetch_add(1, Relaxed);
    }
}

fn main() {
    let workers = std::env::args()
        .nth(1)
        .map_or(2, |count| count.parse().expect("the number of workers"));
    let all: Vec<Stats> = (0..workers).map(|_| Stats::default()).collect();
    thread::scope(|scope| {
        for stats in &all {
            scope.spawn(|| serve(stats));
        }
        loop {
            thread::sleep(Duration::from_secs(1));
            let requests: u64 = all
                .iter()
                .map(|stats| stats.requests.swap(0, Relaxed))
                .sum();
            println!("{:.0} million requests a second", requests as f64 / 1e6);
        }
    });
}
