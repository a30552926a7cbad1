//! The totals of series that have left the snapshots, kept so that one that soon returns does not return lower.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Three times Prometheus's look-back and the kubelet's longest back-off. After this, every store has seen the gap.
const KEEP: Duration = Duration::from_secs(15 * 60);
const CAPACITY: usize = 8192;

pub struct Retired<K, V>(BTreeMap<K, (Instant, V)>);

impl<K, V> Default for Retired<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Retired<K, V> {
    pub fn is_full(&self) -> bool {
        self.0.len() >= CAPACITY
    }

    /// Does nothing when it is full.
    pub fn insert(&mut self, key: K, totals: V, now: Instant) {
        if !self.is_full() {
            self.0.insert(key, (now, totals));
        }
    }

    pub fn take(&mut self, key: &K) -> Option<V> {
        self.0.remove(key).map(|(_, totals)| totals)
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, (since, _)| now - *since < KEEP);
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.values_mut().map(|(_, totals)| totals)
    }
}
