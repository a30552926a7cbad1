//! Splits the time in which threads were ready to run into waiting for a CPU, waiting for memory, and the rest.

use std::fmt;

/// Shares that add up to 1. Time asleep is not among them.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct TimeSplit {
    pub waiting_for_cpu: f64,
    /// `None` where stalls are not measured. They are then part of the rest.
    pub waiting_for_memory: Option<f64>,
    pub rest: f64,
}

impl TimeSplit {
    /// Takes the time on a CPU and the time in a run queue, in one unit, and the share of the first that was stalled.
    /// `None` if both are zero.
    pub fn new(on_cpu: f64, in_run_queue: f64, stalled_share: Option<f64>) -> Option<Self> {
        let ready = on_cpu + in_run_queue;
        if ready <= 0.0 {
            return None;
        }
        let running = on_cpu / ready;
        let waiting_for_memory = stalled_share.map(|share| running * share);
        Some(Self {
            waiting_for_cpu: in_run_queue / ready,
            waiting_for_memory,
            rest: running - waiting_for_memory.unwrap_or(0.0),
        })
    }
}

impl fmt::Display for TimeSplit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cpu, rest) = (100.0 * self.waiting_for_cpu, 100.0 * self.rest);
        write!(
            f,
            "Of the time awake, {cpu:.1}% was spent waiting for a CPU"
        )?;
        match self.waiting_for_memory {
            Some(memory) => write!(
                f,
                ", {:.1}% waiting for memory, and {rest:.1}% on the rest.",
                100.0 * memory
            ),
            None => write!(f, ", and {rest:.1}% on one."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_are_a_share_of_the_time_on_a_cpu() {
        let sentence = |stalled| TimeSplit::new(3.0, 1.0, stalled).unwrap().to_string();
        assert_eq!(
            sentence(Some(0.4)),
            "Of the time awake, 25.0% was spent waiting for a CPU, 30.0% waiting for memory, and 45.0% on the rest."
        );
        assert!(sentence(None).ends_with("25.0% was spent waiting for a CPU, and 75.0% on one."));
        assert_eq!(TimeSplit::new(0.0, 0.0, Some(0.5)), None);
    }

    #[test]
    fn shares_are_never_negative_and_add_up_to_one() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..1000 {
            let stalled = random.bool().then(|| random.f64());
            let split = TimeSplit::new(random.f64(), random.f64(), stalled).unwrap();
            let shares = [
                split.waiting_for_cpu,
                split.waiting_for_memory.unwrap_or(0.0),
                split.rest,
            ];
            assert!(shares.iter().all(|&share| share >= 0.0), "{split:?}");
            assert!(
                (shares.iter().sum::<f64>() - 1.0).abs() < 1e-12,
                "{split:?}"
            );
        }
    }
}
