//! The cycles that each victim has lost to each culprit, in a bounded number of series.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// The culprit that stands for all those without a series.
pub const OTHER: &str = "other";
/// A victim has series for this many named culprits at a time.
const MAX_CULPRITS: usize = 4;
/// A series that has not grown for this long ends, and makes room.
const SHOWN_FOR: Duration = Duration::from_mins(10);
/// Its total is kept for this long, so that it cannot return lower before a store has seen it gone.
const KEPT_FOR: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Losses {
    by_victim: BTreeMap<Arc<str>, BTreeMap<Arc<str>, Loss>>,
}

pub struct Loss {
    pub cycles: u64,
    pub since: Duration,
    last_grew: Duration,
}

impl Loss {
    fn is_shown(&self, now: Duration) -> bool {
        now - self.last_grew < SHOWN_FOR
    }
}

impl Losses {
    pub fn add(&mut self, victim: &Arc<str>, culprit: &Arc<str>, cycles: f64, now: Duration) {
        if cycles < 1.0 {
            return;
        }
        let culprits = self.by_victim.entry(victim.clone()).or_default();
        let rivals = culprits
            .iter()
            .filter(|(name, loss)| *name != culprit && ***name != *OTHER && loss.is_shown(now));
        let culprit = if rivals.count() < MAX_CULPRITS {
            culprit.clone()
        } else {
            OTHER.into()
        };
        let loss = culprits.entry(culprit).or_insert(Loss {
            cycles: 0,
            since: now,
            last_grew: now,
        });
        loss.cycles = loss.cycles.saturating_add(cycles as u64);
        loss.last_grew = now;
    }

    /// Each series' victim, culprit and loss.
    pub fn shown(&self, now: Duration) -> impl Iterator<Item = (&Arc<str>, &Arc<str>, &Loss)> {
        let all = self.by_victim.iter().flat_map(|(victim, culprits)| {
            culprits
                .iter()
                .map(move |(culprit, loss)| (victim, culprit, loss))
        });
        all.filter(move |(.., loss)| loss.is_shown(now))
    }

    pub fn expire(&mut self, now: Duration) {
        self.by_victim.retain(|_, culprits| {
            culprits.retain(|_, loss| now - loss.last_grew < KEPT_FOR);
            !culprits.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_bounded_and_never_return_lower() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut losses, victim) = (Losses::default(), Arc::from("victim"));
        let mut last_seen: BTreeMap<Arc<str>, (u64, Duration)> = BTreeMap::new();
        let mut now = Duration::ZERO;
        for _ in 0..5000 {
            now += Duration::from_secs(random.u64(1..120));
            losses.add(
                &victim,
                &format!("culprit-{}", random.u8(..40)).into(),
                1000.0,
                now,
            );
            losses.expire(now);
            assert!(losses.shown(now).count() <= 5);
            for (_, culprit, loss) in losses.shown(now) {
                if let Some((earlier, seen)) = last_seen.insert(culprit.clone(), (loss.cycles, now))
                {
                    assert!(loss.cycles >= earlier || now - seen > Duration::from_mins(30));
                }
            }
        }
        assert_eq!(
            last_seen.len(),
            41,
            "every culprit, and `other`, has had a series"
        );
    }
}
