//! Shares a limit fairly among rules or targets.

use std::collections::BTreeMap;

/// The most that any one may have, so that all together stay within `limit` and none is cut below another.
/// Returns that cap, and how many may have one more.
fn fair_cap(demands: &[usize], limit: usize) -> (usize, usize) {
    let mut sorted = demands.to_vec();
    sorted.sort_unstable();
    let mut left = limit;
    for (index, &demand) in sorted.iter().enumerate() {
        let sharers = sorted.len() - index;
        if demand > left / sharers {
            return (left / sharers, left % sharers);
        }
        left -= demand;
    }
    (usize::MAX, 0)
}

/// Gives each claim with its quota.
pub fn share_out<K, C>(
    claims: BTreeMap<K, C>,
    demand: fn(&C) -> usize,
    limit: usize,
) -> impl Iterator<Item = (K, C, usize)> {
    let quotas = quotas(&claims.values().map(demand).collect::<Vec<_>>(), limit);
    claims
        .into_iter()
        .zip(quotas)
        .map(|((key, claim), quota)| (key, claim, quota))
}

/// One that wants little gets it all, however much another wants.
fn quotas(demands: &[usize], limit: usize) -> Vec<usize> {
    let (cap, mut spare) = fair_cap(demands, limit);
    let quota = |&demand: &usize| {
        let extra = usize::from(demand > cap && spare > 0);
        spare -= extra;
        demand.min(cap) + extra
    };
    demands.iter().map(quota).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_used_up_and_none_is_cut_for_a_larger_one() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let demands: Vec<_> = (0..random.usize(..6)).map(|_| random.usize(..30)).collect();
            let limit = random.usize(..80);
            let quotas = quotas(&demands, limit);
            assert_eq!(
                quotas.iter().sum::<usize>(),
                limit.min(demands.iter().sum())
            );
            for (quota, demand) in quotas.iter().zip(&demands) {
                assert!(
                    quota == demand
                        || (quota < demand && quotas.iter().all(|other| *other <= quota + 1))
                );
            }
        }
    }
}
