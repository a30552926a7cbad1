//! What a CPU did. Every event is a weighted sum of these counts.

/// Where a line was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    L1,
    L2,
    Llc,
    Memory,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::L1, Self::L2, Self::Llc, Self::Memory];

    /// The cycles for which a load from here stalls the core. Stores and prefetches never do.
    pub fn latency(self) -> u64 {
        [0, 10, 40, 200][self as usize]
    }
}

/// Why a line was wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Load,
    Store,
    Prefetch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub instructions: u64,
    pub branches: u64,
    /// By [`Request`], then by [`Level`].
    pub requests: [[u64; 4]; 3],
}

impl Activity {
    pub fn record(&mut self, request: Request, level: Level) {
        self.requests[request as usize][level as usize] += 1;
    }

    pub fn weighted_sum(&self, weights: &Self) -> u64 {
        let counts = self.requests.as_flattened().iter();
        let requests: u64 = counts
            .zip(weights.requests.as_flattened())
            .map(|(count, weight)| count * weight)
            .sum();
        self.instructions * weights.instructions + self.branches * weights.branches + requests
    }
}
