//! Memory of a chosen size, and three ways to go through it whose cache misses are known.

use std::hint::black_box;

/// A prime number of lines: far enough for each store to be in another page, and no divisor of a set's size.
const STORE_STRIDE: usize = 1_000_003;

/// Each access goes on from where the last one stopped, so that a short run does not find its own lines cached.
pub struct WorkingSet {
    /// The first word of each line holds the index of the next line's.
    words: Vec<u32>,
    words_per_line: usize,
    /// The index of the first word of the next line to visit.
    position: usize,
}

impl WorkingSet {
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
            words_per_line: stride,
            position: 0,
        }
    }

    pub fn lines(&self) -> usize {
        self.words.len() / self.words_per_line
    }

    /// Each load names the next line, in an order that no prefetcher can guess.
    pub fn chase(&mut self, loads: usize) {
        let (words, mut position) = (self.words.as_slice(), self.position);
        for _ in 0..loads {
            position = words[position] as usize;
        }
        self.position = black_box(position);
    }

    /// Stores to one word each of scattered lines, and loads nothing.
    pub fn store(&mut self, stores: usize) {
        let (words, mut position) = (self.words.as_mut_slice(), self.position);
        let stride = STORE_STRIDE * self.words_per_line % words.len();
        for _ in 0..stores {
            words[position + 1] = 1;
            position = (position + stride) % words.len();
        }
        self.position = position;
        black_box(words);
    }

    /// Loads one word of each line in address order, which prefetchers see coming.
    pub fn stream(&mut self, loads: usize) {
        let (words, stride) = (self.words.as_slice(), self.words_per_line);
        let (mut position, mut checksum) = (self.position, 0);
        for _ in 0..loads {
            checksum ^= words[position];
            position = (position + stride) % words.len();
        }
        self.position = position;
        black_box(checksum);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_lap_of_each_kind_visits_every_line_once() {
        let mut set = WorkingSet::new(1000 * 128, 128);
        for access in [WorkingSet::store, WorkingSet::stream, WorkingSet::chase] {
            let step = |_| {
                access(&mut set, 1);
                set.position / 32
            };
            assert_eq!(
                (0..1000).map(step).collect::<HashSet<_>>(),
                (0..1000).collect()
            );
        }
    }
}
