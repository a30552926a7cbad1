// 20000000 turns. One thread clones an Arc while another only reads what is in it, beside the reference count.
use std::hint::black_box;
use std::sync::Arc;

#[cfg_attr(padded, repr(align(128)))]
struct Settings {
    limit: u64,
}

fn hand_out(settings: &Arc<Settings>, turns: u64) {
    for _ in 0..turns {
        drop(black_box(Arc::clone(settings))); // here
    }
}

fn enforce(settings: &Settings, turns: u64) {
    for turn in 0..turns {
        assert!(turn < black_box(settings).limit); // here
    }
}

fn main() {
    let turns = std::env::args().nth(1).unwrap().parse().unwrap();
    // One allocation in four has a line's end between the counts and the data.
    let mut all: Vec<_> = (0..4).map(|nth| (Arc::new(Settings { limit: u64::MAX }), vec![0_u8; 8 + 16 * nth])).collect();
    all.sort_by_key(|(settings, _)| Arc::as_ptr(settings) as usize % 64 == 0);
    let settings = all.swap_remove(0).0;
    let held = settings.clone();
    let other = std::thread::spawn(move || hand_out(&held, turns));
    enforce(&settings, 10 * turns);
    other.join().unwrap();
}
