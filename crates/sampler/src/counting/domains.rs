//! What each target did under each last-level cache.

use std::sync::Arc;

use cpucache_ebpf::{Charge, LedgerKey};
use foldhash::HashMap;

use super::columns::{Columns, Source};
use super::sums::Observed;

/// What one target did in one LLC domain. Nothing in it is estimated from another time.
#[derive(Clone, Debug)]
pub struct DomainUsage {
    pub target: Arc<str>,
    /// The lowest CPU that shares the cache.
    pub domain: u32,
    pub cpu_ns: u64,
    /// By column; `None` where the column is not shown. A sampled run stands for as many as its weight, so
    /// `events / counted_ns` is an unbiased rate, and `counted_ns` can be a little above `cpu_ns`.
    pub counts: Vec<Option<Observed>>,
}

#[derive(Default)]
pub struct Domains(HashMap<(Arc<str>, u32), DomainUsage>);

impl Domains {
    pub fn post(&mut self, target: &Arc<str>, key: &LedgerKey, charge: &Charge, columns: &Columns) {
        let usage = self
            .0
            .entry((target.clone(), key.domain))
            .or_insert_with(|| DomainUsage {
                target: target.clone(),
                domain: key.domain,
                cpu_ns: 0,
                counts: columns
                    .shown
                    .iter()
                    .map(|shown| shown.then(Observed::default))
                    .collect(),
            });
        usage.cpu_ns += charge.usage.cpu_ns;
        for (total, source) in usage.counts.iter_mut().zip(&columns.sources) {
            let Some(total) = total else { continue };
            let seen = Observed::of(charge, source, columns);
            let weight = match source {
                Source::Counters { .. } => key.weight.into(),
                _ => 1,
            };
            total.add(Observed {
                events: seen.events.saturating_mul(weight),
                counted_ns: seen.counted_ns.saturating_mul(weight),
            });
        }
    }

    /// Takes all that was posted since the last call, in order of domain and target.
    pub fn take(&mut self) -> Vec<DomainUsage> {
        let mut all: Vec<_> = self.0.drain().map(|(_, usage)| usage).collect();
        all.sort_unstable_by(|a, b| (a.domain, &a.target).cmp(&(b.domain, &b.target)));
        all
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use cpucache_ebpf::Count;

    use super::*;

    #[test]
    fn domains_are_kept_apart_and_sampled_runs_are_weighted() {
        let (mut domains, columns) = (Domains::default(), Columns::of_one_counter());
        for (domain, weight, counted_ns, events) in
            [(8, 1, 400, 5), (0, 1, 400, 7), (8, 4, 100, 10)]
        {
            let mut charge = Charge::zeroed();
            charge.usage.cpu_ns = 400;
            charge.counts[0] = Count {
                events,
                counted_ns,
                counted_work: 0,
            };
            let key = LedgerKey {
                domain,
                weight,
                ..LedgerKey::default()
            };
            domains.post(&"web".into(), &key, &charge, &columns);
        }
        let all = domains.take().into_iter();
        let all: Vec<_> = all
            .map(|it| (it.domain, it.cpu_ns, it.counts[0].unwrap()))
            .collect();
        let seen = |events, counted_ns| Observed { events, counted_ns };
        assert_eq!(all, [(0, 400, seen(7, 400)), (8, 800, seen(45, 800))]);
        assert!(domains.take().is_empty());
    }
}
