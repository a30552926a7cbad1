//! How far two means can differ by chance: Welch's t-test, two-sided, at 99%.
//!
//! The level is high because a gate tests a dozen measures at once.

use cpucache_pmu::metric::Spread;

/// Degrees of freedom, and the 0.995 quantile of Student's t for them.
const QUANTILES: [(f64, f64); 16] = [
    (1.0, 63.657),
    (1.5, 17.820),
    (2.0, 9.925),
    (3.0, 5.841),
    (4.0, 4.604),
    (5.0, 4.032),
    (6.0, 3.707),
    (7.0, 3.499),
    (8.0, 3.355),
    (10.0, 3.169),
    (12.0, 3.055),
    (15.0, 2.947),
    (20.0, 2.845),
    (30.0, 2.750),
    (60.0, 2.660),
    (120.0, 2.617),
];

/// One measure over some runs.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    pub spread: Spread,
    pub count: u32,
}

/// The largest difference between the means that chance explains. `None` if neither side was repeated.
pub fn margin(before: Runs, after: Runs) -> Option<f64> {
    let repeated = |runs: Runs| runs.spread.deviation.filter(|_| runs.count > 1);
    let (n1, n2) = (f64::from(before.count), f64::from(after.count));
    let (variance, freedom) = match (repeated(before), repeated(after)) {
        (None, None) => return None,
        // A single run is taken to vary as much as the other side's runs do.
        (Some(s), None) | (None, Some(s)) => (s * s / n1 + s * s / n2, n1.max(n2) - 1.0),
        // With v = s² / n, the variance is v1 + v2, and the degrees of freedom (v1 + v2)² / Σ v² / (n - 1).
        (Some(s1), Some(s2)) => {
            let (v1, v2) = (s1 * s1 / n1, s2 * s2 / n2);
            (
                v1 + v2,
                (v1 + v2).powi(2) / (v1 * v1 / (n1 - 1.0) + v2 * v2 / (n2 - 1.0)),
            )
        }
    };
    // Rounding the degrees of freedom down errs toward more noise.
    let row = QUANTILES
        .iter()
        .rfind(|(degrees, _)| *degrees <= freedom + 1e-9);
    Some(row.unwrap_or(&QUANTILES[0]).1 * variance.sqrt())
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    fn normal_runs(random: &mut fastrand::Rng, mean: f64, deviation: f64, count: u32) -> Runs {
        let mut draw = || {
            mean + deviation
                * (-2.0 * (1.0 - random.f64()).ln()).sqrt()
                * (TAU * random.f64()).cos()
        };
        let values: Vec<_> = (0..count).map(|_| draw()).collect();
        Runs {
            spread: Spread::of(values.into_iter()).unwrap(),
            count,
        }
    }

    fn share_beyond_noise(shift: f64, counts: (u32, u32)) -> f64 {
        let mut random = fastrand::Rng::with_seed(16);
        let is_beyond = |_: &u32| {
            let before = normal_runs(&mut random, 100.0, 2.0, counts.0);
            let after = normal_runs(&mut random, 100.0 + shift, 2.0, counts.1);
            (after.spread.mean - before.spread.mean).abs() > margin(before, after).unwrap()
        };
        (0..4000).filter(is_beyond).count() as f64 / 4000.0
    }

    #[test]
    fn chance_passes_the_margin_once_in_a_hundred_and_a_real_change_nearly_always() {
        for counts in [(2, 2), (3, 3), (5, 5), (5, 1), (1, 10), (30, 30)] {
            let share = share_beyond_noise(0.0, counts);
            assert!(share < 0.015, "{counts:?}: {share}");
        }
        assert!(share_beyond_noise(0.0, (30, 30)) > 0.004);
        assert!(share_beyond_noise(10.0, (5, 5)) > 0.98);
    }

    #[test]
    fn runs_that_never_differ_have_no_noise_and_single_runs_an_unknown_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let [steady, single] = [3, 1].map(|count| normal_runs(&mut random, 7.0, 0.0, count));
        assert_eq!(margin(steady, steady), Some(0.0));
        assert_eq!(margin(single, single), None);
    }
}
