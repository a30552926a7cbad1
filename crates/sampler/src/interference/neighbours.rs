//! How fast the targets in an LLC domain bring lines into it, which is what evicts the others' lines.

use std::sync::Arc;

/// Only this many of a domain's heaviest fillers are suspects, so that the work is linear in the targets.
pub const MAX_SUSPECTS: usize = 8;

/// One target's fills, in cache lines a second.
#[derive(Clone, Debug)]
pub struct Fills {
    pub target: Arc<str>,
    pub all: f64,
    /// Without those that only bring back its own evicted lines. Being a victim makes nobody a culprit.
    pub unprovoked: f64,
}

/// The sums of several targets' fills, and the heaviest of them.
#[derive(Clone, Debug, Default)]
pub struct Neighbours<'a> {
    pub all: f64,
    pub unprovoked: f64,
    pub suspects: Vec<&'a Fills>,
}

impl<'a> Neighbours<'a> {
    pub fn of(targets: &'a [Fills]) -> Self {
        let mut suspects: Vec<_> = targets.iter().collect();
        if suspects.len() > MAX_SUSPECTS {
            suspects
                .select_nth_unstable_by(MAX_SUSPECTS, |a, b| b.unprovoked.total_cmp(&a.unprovoked));
            suspects.truncate(MAX_SUSPECTS);
        }
        Self {
            all: targets.iter().map(|fills| fills.all).sum(),
            unprovoked: targets.iter().map(|fills| fills.unprovoked).sum(),
            suspects,
        }
    }

    /// The neighbours of one of these targets.
    pub fn without(&self, own: &Fills) -> Self {
        let others = self
            .suspects
            .iter()
            .filter(|fills| fills.target != own.target);
        Self {
            all: (self.all - own.all).max(0.0),
            unprovoked: (self.unprovoked - own.unprovoked).max(0.0),
            suspects: others.copied().collect(),
        }
    }
}
