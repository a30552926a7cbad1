//! A pointer chase beside arithmetic.

use std::hint::black_box;

const LENGTH: usize = 1 << 24;

#[inline(never)]
fn chase(next: &[u32], mut at: u32) -> u32 {
    for _ in 0..100_000 {
        at = next[at as usize]; // the load that misses
    }
    at
}

#[inline(never)]
fn arithmetic(mut value: u64) -> u64 {
    for _ in 0..10_000_000 {
        value = value.wrapping_mul(value).wrapping_add(1);
    }
    value
}

#[inline(never)]
fn serve(next: &[u32]) {
    for round in 0..40 {
        black_box(arithmetic(chase(next, round).into()));
    }
}

fn main() {
    let successor = |at| ((at * 1_664_525 + 1_013_904_223) % LENGTH) as u32;
    serve(&(0..LENGTH).map(successor).collect::<Vec<_>>());
}
