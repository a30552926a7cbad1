//! LRU caches of physical lines, and a stream prefetcher. There is no coherence, and no level includes another.

use crate::activity::{Activity, Level, Request};

pub const LINE_BYTES: u64 = 64;
const LINES_PER_PAGE: u64 = 64;
/// How many lines the prefetcher stays ahead of a stream.
const PREFETCH_DISTANCE: u64 = 2;
/// How many pages it can follow at once.
const STREAMS: usize = 16;
const EMPTY: u32 = u32::MAX;

pub type L1 = Cache<64, 8>;
pub type L2 = Cache<512, 8>;
pub type Llc = Cache<4096, 16>;

/// Each set holds line numbers, the most recently used first.
pub struct Cache<const SETS: usize, const WAYS: usize>(Box<[[u32; WAYS]; SETS]>);

impl<const SETS: usize, const WAYS: usize> Default for Cache<SETS, WAYS> {
    fn default() -> Self {
        Self(vec![[EMPTY; WAYS]; SETS].try_into().expect("SETS sets"))
    }
}

impl<const SETS: usize, const WAYS: usize> Cache<SETS, WAYS> {
    pub const SETS_AND_WAYS: (u32, u32) = (SETS as u32, WAYS as u32);

    /// Makes the line its set's most recent, and tells whether it was there.
    fn touch(&mut self, line: u64) -> bool {
        // 32 bits tell the lines of 256 GiB apart.
        let tag = line as u32;
        let mut displaced = tag;
        for way in &mut self.0[line as usize % SETS] {
            displaced = std::mem::replace(way, displaced);
            if displaced == tag {
                return true;
            }
        }
        false
    }

    pub fn flush(&mut self, address: u64) {
        let line = address / LINE_BYTES;
        let set = &mut self.0[line as usize % SETS];
        if let Some(way) = set.iter().position(|tag| *tag == line as u32) {
            set[way] = EMPTY;
            set[way..].rotate_left(1);
        }
    }
}

/// The caches that one CPU has to itself.
#[derive(Default)]
pub struct PrivateCaches {
    l1: L1,
    l2: L2,
    /// The last line that missed L1 in each of a few pages.
    last_misses: [u64; STREAMS],
}

impl PrivateCaches {
    /// Makes a load or a store, records it with any prefetch that it causes, and tells where the line was.
    #[inline]
    pub fn access(
        &mut self,
        request: Request,
        address: u64,
        llc: &mut Llc,
        activity: &mut Activity,
    ) -> Level {
        let line = address / LINE_BYTES;
        let mut level = Level::L1;
        if !self.l1.touch(line) {
            level = self.fetch(line, llc);
            if let Some(ahead) = self.line_to_prefetch(line) {
                activity.record(Request::Prefetch, self.fetch(ahead, llc));
            }
        }
        activity.record(request, level);
        level
    }

    pub fn flush(&mut self, address: u64) {
        self.l1.flush(address);
        self.l2.flush(address);
    }

    fn fetch(&mut self, line: u64, llc: &mut Llc) -> Level {
        if self.l2.touch(line) {
            Level::L2
        } else if llc.touch(line) {
            Level::Llc
        } else {
            Level::Memory
        }
    }

    /// Two L1 misses on ascending lines make a stream. Like Intel's L2 streamer, it stops at the end of the page.
    fn line_to_prefetch(&mut self, line: u64) -> Option<u64> {
        let page = line / LINES_PER_PAGE;
        let previous = std::mem::replace(&mut self.last_misses[page as usize % STREAMS], line);
        let ahead = line + PREFETCH_DISTANCE;
        (line == previous + 1 && ahead / LINES_PER_PAGE == page).then_some(ahead)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The requests of the second lap over a working set.
    fn second_lap(kibibytes: u64, stride: u64) -> [[u64; 4]; 3] {
        let lines = kibibytes * 1024 / LINE_BYTES;
        let mut caches = PrivateCaches::default();
        let mut llc = Llc::default();
        let mut laps = [Activity::default(); 2];
        for lap in &mut laps {
            for step in 0..lines {
                let address = step * stride % lines * LINE_BYTES;
                caches.access(Request::Load, address, &mut llc, lap);
            }
        }
        laps[1].requests
    }

    #[test]
    fn a_working_set_is_served_by_the_first_level_that_holds_it() {
        for (level, kibibytes) in [32, 256, 4096, 8192].into_iter().enumerate() {
            let mut loads = [0; 4];
            loads[level] = kibibytes * 16;
            assert_eq!(second_lap(kibibytes, 67), [loads, [0; 4], [0; 4]]);
        }
    }

    #[test]
    fn a_stream_misses_only_the_first_three_lines_of_each_page() {
        let pages = 2048;
        let [loads, _, prefetches] = second_lap(4 * pages, 1);
        assert_eq!(loads, [0, 61 * pages, 0, 3 * pages]);
        assert_eq!(prefetches, [0, 0, 0, 61 * pages]);
    }
}
