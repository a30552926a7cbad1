//! A pointer chase: each load names the next cache line, in an order that no prefetcher can guess.

use std::hint::black_box;

pub struct Chase {
    /// The first word of each line holds the index of the next line's.
    words: Vec<u32>,
    position: std::cell::Cell<u32>,
}

impl Chase {
    pub fn new(bytes: usize, line_bytes: usize) -> Self {
        let (lines, stride) = (bytes / line_bytes, line_bytes / size_of::<u32>());
        let mut words = vec![0; lines * stride];
        (0..lines).for_each(|line| words[line * stride] = (line * stride) as u32);
        // Sattolo's shuffle makes one cycle through every line.
        let mut random = fastrand::Rng::with_seed(0);
        (1..lines)
            .rev()
            .for_each(|line| words.swap(line * stride, random.usize(..line) * stride));
        Self {
            words,
            position: 0.into(),
        }
    }

    /// Goes on from where the last run stopped, so that a short run does not find its own lines cached.
    pub fn run(&self, loads: usize) {
        let (words, mut position) = (self.words.as_slice(), self.position.get());
        for _ in 0..loads {
            position = words[position as usize];
        }
        self.position.set(black_box(position));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_lap_visits_every_line_once() {
        let chase = Chase::new(1000 * 128, 128);
        let step = |_| {
            chase.run(1);
            chase.position.get() / 32
        };
        assert_eq!(
            (0..1000).map(step).collect::<HashSet<_>>(),
            (0..1000).collect()
        );
    }
}
