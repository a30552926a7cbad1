//! Finds small differences on a noisy machine.

/// Doing nothing is entered this many times, as if it were several methods. Their disagreement is the noise.
const BASELINES: usize = 3;

/// What each method adds to the time of some work.
pub struct Comparison {
    /// The time with no method.
    pub baseline: f64,
    /// The widest gap between repeats of the baseline.
    pub noise: f64,
    pub added: Vec<f64>,
}

/// Visits each method and each baseline once a round, in shuffled order. A visit returns the times of its batches.
pub fn interleave<M>(
    rounds: usize,
    methods: &[M],
    mut visit: impl FnMut(Option<&M>) -> anyhow::Result<Vec<f64>>,
) -> anyhow::Result<Comparison> {
    let mut batches = vec![Vec::new(); methods.len() + BASELINES];
    let mut order: Vec<_> = (0..batches.len()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        random.shuffle(&mut order);
        for &index in &order {
            let times = visit(methods.get(index))?;
            batches[index].extend(times);
        }
    }
    // Neighbours only ever slow a batch down, so the fast ones are nearest the truth. The very fastest are flukes.
    let mut times: Vec<_> = batches
        .into_iter()
        .map(|times| quantile(times, 0.25))
        .collect();
    let mut baselines = times.split_off(methods.len());
    baselines.sort_by(f64::total_cmp);
    let baseline = baselines[BASELINES / 2];
    let added = times.iter().map(|time| time - baseline).collect();
    Ok(Comparison {
        baseline,
        noise: baselines[BASELINES - 1] - baselines[0],
        added,
    })
}

pub fn median(values: Vec<f64>) -> f64 {
    quantile(values, 0.5)
}

/// The median of each figure that `measure` returns.
pub fn medians<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut() -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[f64; N]> {
    let results = (0..rounds)
        .map(|_| measure())
        .collect::<anyhow::Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| {
        median(results.iter().map(|figures| figures[index]).collect())
    }))
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_costs_are_found_under_noise_far_larger_than_they_are() {
        let mut random = fastrand::Rng::with_seed(7);
        let found = interleave(20, &[10.0, 500.0], |cost| {
            let neighbour = if random.bool() { 1.4 } else { 1.0 };
            Ok((0..10)
                .map(|_| (2000.0 + cost.unwrap_or(&0.0) + 4.0 * random.f64()) * neighbour)
                .collect())
        })
        .unwrap();
        assert!((found.baseline - 2000.0).abs() < 3.0 && found.noise > 0.0 && found.noise < 2.0);
        assert!((found.added[0] - 10.0).abs() < 2.0 && (found.added[1] - 500.0).abs() < 2.0);
    }
}
