//! The decision: one interval of one target, compared with its baseline and with its neighbours' fills.

use std::sync::Arc;

use super::Usage;
use super::baseline::Baseline;
use super::neighbours::Neighbours;

/// Neighbours explain a rise only if they fill this many times as much as the target has tolerated.
const FILL_INCREASE: f64 = 1.3;
/// They must also bring in this many more lines for each of its extra misses. In a steady state a cache is shared out
/// in proportion to fills, so fewer could only push out a working set that all but fills the cache on its own.
const FILLS_PER_EXTRA_MISS: f64 = 0.125;
/// No miss takes longer, even under load. The rest of a slowdown has another cause.
const MAX_CYCLES_PER_MISS: f64 = 1000.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// It misses as its baseline does.
    Undisturbed,
    /// It misses less, either on its own or because the neighbours fill less.
    Improved { neighbours_left: bool },
    /// It misses more, and the neighbours' fills do not explain that.
    Unexplained,
    /// It misses more, and so much more was brought in by these neighbours, each with its share.
    Disturbed(Vec<(Arc<str>, f64)>),
}

pub fn decide(
    baseline: &Baseline,
    usage: &Usage,
    neighbours: &Neighbours,
    seconds: f64,
) -> Decision {
    let rise = usage.miss_ratio() - baseline.miss_ratio;
    if rise.abs() <= baseline.noise() {
        return Decision::Undisturbed;
    }
    let change_in_misses = extra_misses(baseline, usage).abs() / seconds;
    let is_explained = |more: f64, less: f64| {
        fills_more(more, less) && more - less >= FILLS_PER_EXTRA_MISS * change_in_misses
    };
    if rise < 0.0 {
        return Decision::Improved {
            neighbours_left: is_explained(baseline.tolerated, neighbours.all),
        };
    }
    if !is_explained(neighbours.unprovoked, baseline.tolerated) {
        return Decision::Unexplained;
    }

    let added_fills = neighbours.unprovoked - baseline.tolerated;
    let mut increases = Vec::new();
    for suspect in &neighbours.suspects {
        let tolerated = baseline.tolerated_from(&suspect.target);
        if fills_more(suspect.unprovoked, tolerated) {
            increases.push((suspect.target.clone(), suspect.unprovoked - tolerated));
        }
    }
    let whole = added_fills.max(increases.iter().map(|(_, increase)| increase).sum());
    let shares = increases
        .into_iter()
        .map(|(target, increase)| (target, increase / whole));
    Decision::Disturbed(shares.collect())
}

/// Whether `fills` is clearly above `than`.
fn fills_more(fills: f64, than: f64) -> bool {
    fills > FILL_INCREASE * than
}

/// `cycles − instructions × baseline cycles per instruction`, as far as the extra misses can account for it.
pub fn lost_cycles(baseline: &Baseline, usage: &Usage) -> f64 {
    let extra_cycles = usage.cycles - usage.instructions * baseline.cycles_per_instruction;
    extra_cycles
        .min(extra_misses(baseline, usage) * MAX_CYCLES_PER_MISS)
        .max(0.0)
}

fn extra_misses(baseline: &Baseline, usage: &Usage) -> f64 {
    usage.llc_misses - usage.llc_accesses * baseline.miss_ratio
}
