//! What one target did in one LLC domain during one interval.

/// With fewer LLC accesses than this, chance moves a miss ratio by several points.
const MIN_ACCESSES: f64 = 2000.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cycles: f64,
    pub instructions: f64,
    /// Loads that reached the LLC.
    pub llc_accesses: f64,
    /// Loads that it could not serve.
    pub llc_misses: f64,
    /// Cache lines brought in from memory, by loads, stores and prefetches.
    pub llc_fills: f64,
}

impl Usage {
    /// Whether its ratios mean anything.
    pub fn is_large_enough(&self) -> bool {
        self.llc_accesses >= MIN_ACCESSES && self.instructions > 0.0 && self.cycles > 0.0
    }

    pub fn accesses_per_instruction(&self) -> f64 {
        self.llc_accesses / self.instructions
    }

    pub fn miss_ratio(&self) -> f64 {
        self.llc_misses / self.llc_accesses
    }

    pub fn cycles_per_instruction(&self) -> f64 {
        self.cycles / self.instructions
    }
}
