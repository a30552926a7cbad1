use bytemuck::Zeroable;
use cpucache_ebpf::Count;

use super::*;

/// One `per_thread` target, and its total.
struct World {
    threads: Threads,
    sums: Sums,
    columns: Columns,
}

impl World {
    fn new() -> Self {
        let mut threads = Threads::default();
        threads.configure(vec![true], &[]);
        assert!(threads.follow(&"jvm".into(), 0));
        Self {
            threads,
            sums: Sums::default(),
            columns: Columns::of_one_counter(),
        }
    }

    fn run(&mut self, thread: &str, counted_ns: u64, events: u64) {
        let (mut key, mut charge) = (
            LedgerKey {
                weight: 1,
                ..LedgerKey::default()
            },
            Charge::zeroed(),
        );
        bytemuck::bytes_of_mut(&mut key.thread)[..thread.len()].copy_from_slice(thread.as_bytes());
        charge.usage.cpu_ns = 1000;
        charge.usage.switches = 1;
        charge.counts[0] = Count {
            events,
            counted_ns,
            counted_work: 0,
        };
        self.sums.add_charge(&charge, &self.columns);
        self.threads
            .post("jvm", &key, &charge, &self.columns, SystemTime::UNIX_EPOCH);
    }

    /// Each name's events. The rows must add up to the target.
    fn publish(&mut self) -> BTreeMap<String, u64> {
        let whole = TargetRow {
            name: "jvm".into(),
            since: SystemTime::UNIX_EPOCH,
            processes: 1,
            totals: self.sums.totals(&self.columns),
            counted: Vec::new(),
        };
        let rows = self
            .threads
            .publish(std::slice::from_ref(&whole), &self.columns);
        for (index, whole) in values(&whole.totals).into_iter().enumerate() {
            assert_eq!(
                rows.iter()
                    .map(|row| values(&row.totals)[index])
                    .sum::<u64>(),
                whole
            );
        }
        let events = |row: &ThreadRow| (row.thread.to_string(), row.totals.counts[0].unwrap_or(0));
        rows.iter().map(events).collect()
    }
}

#[test]
fn a_pools_threads_share_a_row_and_what_has_no_name_is_other() {
    let mut world = World::new();
    world.run("worker-7", 1000, 10);
    world.run("worker-12", 1000, 20);
    world.run("gc", 1000, 0);
    assert_eq!(
        world.publish(),
        [("gc".into(), 0), ("worker".into(), 30)].into()
    );
    world.run("", 1000, 5);
    world.run("gc", 1000, 2);
    assert_eq!(
        world.publish(),
        [("gc".into(), 2), ("other".into(), 5), ("worker".into(), 30)].into()
    );
}

#[test]
fn rows_are_bounded_never_fall_and_add_up_whatever_is_estimated() {
    let (mut random, mut world) = (fastrand::Rng::with_seed(8), World::new());
    let mut earlier = BTreeMap::new();
    for _ in 0..300 {
        for _ in 0..random.usize(..6) {
            let name: String = (0..random.usize(..4))
                .map(|_| random.char('a'..='f'))
                .collect();
            let is_counted = random.u64(..2);
            world.run(&name, 1000 * is_counted, random.u64(..500) * is_counted);
        }
        if !earlier.is_empty() {
            world
                .sums
                .add_estimate(0, random.u64(..1000), &world.columns);
        }
        let rows = world.publish();
        assert!(earlier.iter().all(|(name, events)| rows[name] >= *events));
        earlier = rows;
    }
    assert!((MAX_NAMES_IN_TARGET..=MAX_NAMES_IN_TARGET + 1).contains(&earlier.len()));
}

#[test]
fn rows_end_when_per_thread_is_turned_off() {
    let mut world = World::new();
    world.threads.configure(vec![false], &[Some(0)]);
    assert!(!world.threads.follow(&"jvm".into(), 0) && world.threads.targets.is_empty());
}

#[test]
fn names_lose_only_their_numbers() {
    for (name, pool) in [
        ("GC Thread#11", "GC Thread"),
        ("C2 CompilerThre", "C2 CompilerThre"),
        ("ForkJoinPool-1-", "ForkJoinPool"),
        ("io_thd_1", "io_thd"),
        ("rocksdb:low0", "rocksdb:low"),
        ("worker[3]", "worker"),
        ("3-worker", "worker"),
        ("(sd-pam)", "(sd-pam)"),
        ("größe 2", "größe"),
        ("12", "unnamed"),
    ] {
        assert_eq!(thread_pool_name(name), pool);
    }
}
