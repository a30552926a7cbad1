//! The tracker and the accounting together, fed with made-up notices and charges.

use std::time::Duration;

use bytemuck::Zeroable;
use cpucache_ebpf::{Change, Charge, Count, LedgerKey, ProcessReport};

use super::*;
use crate::kernel::{Notice, Texts};
use crate::process::{NewRules, Tracker};
use crate::{Pod, PodDirectory, PodSelector, Rule, Snapshot};

const UID: &str = "5e1b7c2a-90aa-4c1e-8a52-3f0d6b7e9c14";
const LIMITS: Limits = Limits {
    max_processes: 100,
    max_targets: 100,
    keep_exited: Duration::from_secs(120),
};

struct World {
    tracker: Tracker,
    accounting: Accounting,
    pods: PodDirectory,
    now: Moment,
    reports: HashMap<u32, ProcessReport>,
    serial: u64,
}

fn rule(name: &str, comm: &[&str]) -> Rule {
    Rule {
        comm: comm.iter().map(|&name| name.into()).collect(),
        ..Rule::named(name.parse().unwrap())
    }
}

fn columns() -> Columns {
    Columns::of_one_counter()
}

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

impl World {
    /// Starts with `init` as process 1.
    fn new(rules: Vec<Rule>, limits: Limits) -> Self {
        let (pods, reports) = Default::default();
        let mut world = Self {
            tracker: Tracker::new("/".as_ref()),
            accounting: Accounting::default(),
            pods,
            now: Moment::now(),
            reports,
            serial: 0,
        };
        world.send(Change::FOUND, 1, 0, "init", Texts::default());
        world.select(rules, limits);
        world
    }

    fn select(&mut self, rules: Vec<Rule>, limits: Limits) {
        let settings = Settings {
            rules,
            pods: Some(self.pods.clone()),
            ..Settings::default()
        };
        self.accounting.limits = limits;
        self.tracker
            .apply(NewRules::new(&settings).unwrap(), self.now.instant);
        self.announce();
        self.accounting.drop_removed_targets(self.now);
    }

    fn announce(&mut self) {
        for event in self.tracker.take_events() {
            self.accounting.apply(event, self.now);
        }
    }

    fn send(&mut self, change: Change, pid: u32, parent: u32, name: &str, texts: Texts) {
        self.serial += 1;
        let report = self.reports.entry(pid).or_insert(ProcessReport {
            pid,
            parent,
            start: self.serial,
            ..ProcessReport::zeroed()
        });
        if change != Change::EXIT {
            (report.account, report.owner) = (
                Owner::account(0, self.serial),
                Owner::account(0, self.serial),
            );
        }
        if !name.is_empty() {
            report.comm = [0; 2];
            bytemuck::bytes_of_mut(&mut report.comm)[..name.len()].copy_from_slice(name.as_bytes());
        }
        self.tracker.receive(
            Notice {
                report: ProcessReport { change, ..*report },
                texts,
            },
            self.now.instant,
        );
        self.announce();
    }

    /// Forks, runs `name` and takes `events`.
    fn spawn(&mut self, pid: u32, parent: u32, name: &str, events: u64) {
        self.reports.remove(&pid);
        self.send(Change::FORK, pid, parent, "forked", Texts::default());
        self.send(Change::EXEC, pid, parent, name, Texts::default());
        self.charge(pid, events);
    }

    fn contain(&mut self, pid: u32, container: char) {
        let cgroups = vec![(0, Some(format!("/kubepods/pod{UID}/{}", id(container))))];
        self.send(
            Change::MOVE,
            pid,
            0,
            "",
            Texts {
                cgroups,
                ..Texts::default()
            },
        );
    }

    fn exit(&mut self, pid: u32) {
        self.send(Change::EXIT, pid, 0, "", Texts::default());
    }

    fn charge(&mut self, pid: u32, events: u64) {
        let mut charge = Charge::zeroed();
        charge.usage.cpu_ns = 1000;
        charge.counts[0] = Count {
            events,
            counted_ns: 1000,
            counted_work: 0,
        };
        self.accounting.post(
            &LedgerKey {
                owner: self.reports[&pid].account,
                weight: 1,
                ..LedgerKey::default()
            },
            &charge,
            &columns(),
            self.now,
        );
    }

    fn list_pod(&self, containers: &[(char, &str)]) {
        let containers = containers
            .iter()
            .map(|&(digit, name)| (id(digit), name.into()))
            .collect();
        let (uid, namespace, name, workload) =
            (UID.into(), "shop".into(), "cart-1".into(), "cart".into());
        self.pods.upsert(Pod {
            uid,
            namespace,
            name,
            workload,
            containers,
            ..Pod::default()
        });
    }

    fn after(&mut self, seconds: u64) -> Snapshot {
        self.now.instant += Duration::from_secs(seconds);
        self.tracker.tick(self.now.instant);
        self.announce();
        self.accounting.admit_overflowed(self.now);
        self.accounting.settle(&columns(), self.now);
        let mut snapshot = Snapshot::empty(self.now.wall);
        self.accounting.publish(&mut snapshot, &columns(), self.now);
        snapshot
    }
}

fn targets(snapshot: &Snapshot) -> String {
    let rows = snapshot
        .targets
        .iter()
        .map(|it| format!("{}={}", it.name, it.totals.counts[0].unwrap()));
    rows.collect::<Vec<_>>().join(" ")
}

fn processes(snapshot: &Snapshot) -> String {
    let rows = snapshot
        .processes
        .iter()
        .map(|it| format!("{}:{}={}", it.pid, it.comm, it.totals.counts[0].unwrap()));
    rows.collect::<Vec<_>>().join(" ")
}

fn containers(snapshot: &Snapshot) -> String {
    let row = |it: &crate::ContainerRow| {
        format!(
            "{}/{}={}",
            it.container.pod,
            it.container.name,
            it.totals.counts[0].unwrap()
        )
    };
    snapshot
        .containers
        .iter()
        .map(row)
        .collect::<Vec<_>>()
        .join(" ")
}

fn pod_rule(comm: &[&str]) -> Rule {
    Rule {
        kubernetes: Some(PodSelector::default()),
        ..rule("{{namespace}}/{{workload}}", comm)
    }
}

#[test]
fn descendants_count_toward_the_nearest_ancestor_that_takes_children() {
    let mut world = World::new(
        vec![
            rule("a", &["a"]),
            Rule {
                children: false,
                ..rule("b", &["b"])
            },
        ],
        LIMITS,
    );
    world.spawn(2, 1, "a", 1);
    world.spawn(3, 2, "b", 10);
    world.spawn(4, 3, "stranger", 100);
    world.spawn(5, 1, "stranger", 1000);
    assert_eq!(targets(&world.after(1)), "a=101 b=10");
}

#[test]
fn a_rule_that_spares_descendants_takes_only_their_namesakes() {
    let others = Rule {
        spares_descendants: true,
        children: false,
        ..rule("others", &["b"])
    };
    let mut world = World::new(vec![rule("a", &["a"]), others], LIMITS);
    world.spawn(2, 1, "a", 1);
    world.spawn(3, 2, "b", 10);
    world.spawn(4, 3, "b", 100);
    world.spawn(5, 1, "b", 1000);
    assert_eq!(targets(&world.after(1)), "a=111 others=1000");
}

#[test]
fn a_reused_pid_replaces_the_series_and_is_not_the_listed_process() {
    let mut world = World::new(vec![], LIMITS);
    world.spawn(2, 1, "job", 0);
    let rules = || {
        vec![
            Rule {
                pids: vec![2],
                ..rule("listed", &[])
            },
            rule("jobs", &["job"]),
        ]
    };
    world.select(rules(), LIMITS);
    for events in [5, 70, 300] {
        world.charge(2, events);
        world.after(1);
        world.exit(2);
        world.spawn(2, 1, "job", 0);
        world.select(rules(), LIMITS);
    }
    let snapshot = world.after(1);
    assert_eq!(
        (targets(&snapshot), processes(&snapshot)),
        ("jobs=370 listed=5".into(), "2:job=5 2:job=0".into())
    );
}

#[test]
fn a_series_goes_on_when_its_process_takes_the_old_name_again() {
    let mut world = World::new(vec![rule("t", &["a", "b"])], LIMITS);
    world.spawn(2, 1, "a", 1);
    for (name, events) in [("b", 10), ("a", 100)] {
        world.after(1);
        world.send(Change::RENAME, 2, 0, name, Texts::default());
        world.charge(2, events);
    }
    assert_eq!(processes(&world.after(1)), "2:a=101 2:b=10");
    assert_eq!(processes(&world.after(120)), "2:a=101");
}

#[test]
fn what_a_process_is_charged_after_its_exit_still_counts() {
    let mut world = World::new(vec![rule("t", &["a"])], LIMITS);
    world.spawn(2, 1, "a", 1);
    world.exit(2);
    world.after(1);
    world.charge(2, 10);
    let snapshot = world.after(1);
    assert_eq!(
        (targets(&snapshot), processes(&snapshot)),
        ("t=11".into(), String::new())
    );
}

#[test]
fn an_account_that_a_stale_report_closed_and_a_scan_reopened_is_kept() {
    let mut world = World::new(vec![rule("t", &["a"])], LIMITS);
    world.spawn(10, 1, "a", 1);
    let stale = world.reports[&10];
    world.send(Change::EXEC, 10, 1, "a", Texts::default());
    for report in [stale, world.reports[&10]] {
        world.tracker.begin_scan();
        let report = ProcessReport {
            change: Change::FOUND,
            ..report
        };
        world.tracker.receive(
            Notice {
                report,
                texts: Texts::default(),
            },
            world.now.instant,
        );
        world.tracker.end_scan(false, world.now.instant);
        world.announce();
    }
    world.after(0);
    world.after(60);
    world.charge(10, 5);
    assert_eq!(targets(&world.after(0)), "t=6");
}

#[test]
fn a_process_that_exits_while_another_kernel_side_takes_over_keeps_its_last_counts() {
    let mut world = World::new(vec![rule("t", &["a"])], LIMITS);
    world.spawn(10, 1, "a", 1);
    world.accounting.restart(&[Some(0)]);
    world.tracker.begin_scan();
    world.send(Change::FOUND, 10, 1, "a", Texts::default());
    world.exit(10);
    world.tracker.end_scan(true, world.now.instant);
    world.announce();
    world.charge(10, 5);
    assert_eq!(targets(&world.after(0)), "t=6");
}

#[test]
fn made_up_names_fill_only_their_own_rules_share_of_the_limits() {
    let limits = Limits {
        max_processes: 4,
        max_targets: 4,
        ..LIMITS
    };
    let mut world = World::new(vec![rule("db/{{comm}}", &["db"]), Rule::by_comm()], limits);
    (10..20).for_each(|pid| world.spawn(pid, 1, &format!("n{pid}"), 1));
    world.after(1);
    world.spawn(2, 1, "db", 100);
    let snapshot = world.after(1);
    assert_eq!(targets(&snapshot), "db/db=100 init=0 n10=1 n11=0 other=9");
    assert!(processes(&snapshot).contains("2:db=100") && snapshot.processes.len() == 4);
    assert_eq!(
        (
            snapshot.health.processes_over_limit,
            snapshot.health.processes_in_other
        ),
        (8, 8)
    );
}

#[test]
fn an_empty_templated_target_makes_room_or_lasts_a_day() {
    let mut world = World::new(
        vec![rule("{{comm}}", &["a", "b", "c"])],
        Limits {
            max_targets: 2,
            ..LIMITS
        },
    );
    for name in ["a", "b", "c"] {
        world.spawn(2, 1, name, 1);
        world.exit(2);
        world.after(200);
    }
    assert_eq!(targets(&world.after(24 * 3600)), "b=1 c=1 other=0");
    assert_eq!(targets(&world.after(3600)), "");
}

#[test]
fn a_job_that_ends_before_its_pod_is_known_appears_under_its_name() {
    let mut world = World::new(vec![pod_rule(&["sh"])], LIMITS);
    world.spawn(2, 1, "sh", 0);
    world.contain(2, 'a');
    world.charge(2, 1);
    world.spawn(3, 2, "child", 10);
    [3, 2].into_iter().for_each(|pid| world.exit(pid));
    assert_eq!(targets(&world.after(30)), "");
    world.list_pod(&[]);
    let snapshot = world.after(30);
    assert_eq!(
        (targets(&snapshot), containers(&snapshot)),
        ("shop/cart=11".into(), String::new())
    );
    world.list_pod(&[('a', "main")]);
    let snapshot = world.after(1);
    assert_eq!(
        (targets(&snapshot), containers(&snapshot)),
        ("shop/cart=11".into(), "cart-1/main=11".into())
    );
    assert_eq!(containers(&world.after(120)), "");
}

#[test]
fn a_restarted_container_goes_on_in_one_row_beside_the_sandbox() {
    let mut world = World::new(vec![pod_rule(&[])], LIMITS);
    for (pid, name, container) in [(2, "pause", 'f'), (3, "app", 'a'), (4, "app", 'b')] {
        world.spawn(pid, 1, name, 0);
        world.contain(pid, container);
        world.charge(pid, 5);
        world.list_pod(&[(if pid == 4 { 'b' } else { 'a' }, "main")]);
    }
    assert_eq!(containers(&world.after(11)), "cart-1/POD=5 cart-1/main=10");
}

#[test]
fn a_pod_that_stays_unknown_counts_under_its_short_id_until_it_is_known() {
    let mut world = World::new(vec![pod_rule(&[]), rule("host", &["app"])], LIMITS);
    world.spawn(2, 1, "app", 0);
    world.contain(2, 'a');
    world.charge(2, 5);
    assert_eq!(world.tracker.processes_awaiting_pod(), 1);
    assert_eq!(containers(&world.after(601)), "/aaaaaaaaaaaa=5");
    world.list_pod(&[('a', "main")]);
    world.after(1);
    world.charge(2, 70);
    assert_eq!(targets(&world.after(1)), "host=5 shop/cart=70");
}

#[test]
fn the_kernel_side_is_told_of_processes_that_need_no_account() {
    let mut world = World::new(
        vec![
            Rule {
                per_process: false,
                ..rule("t", &["a"])
            },
            rule("u", &["b"]),
        ],
        LIMITS,
    );
    [(2, "a"), (3, "a"), (4, "b")]
        .into_iter()
        .for_each(|(pid, name)| world.spawn(pid, 1, name, 0));
    let owners: Vec<_> = world
        .accounting
        .take_redirections()
        .iter()
        .map(|order| order.owner)
        .collect();
    assert!(
        matches!(owners[..], [Owner::NOBODY, a, b] if a == b && a.is_charged()),
        "{owners:?}"
    );
}

/// Whatever happens, no series falls, and every event is in exactly one target.
#[test]
fn totals_survive_any_history() {
    let names = ["a", "b", "c", "d", "e", "pause"];
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let all = || {
            vec![
                rule("a", &["a"]),
                Rule {
                    name: "p".parse().unwrap(),
                    ..pod_rule(&[])
                },
                Rule::by_comm(),
            ]
        };
        let limits = Limits {
            max_processes: 5,
            max_targets: 3,
            keep_exited: Duration::from_secs(1 << 20),
        };
        let mut world = World::new(all(), limits);
        let (mut alive, mut events, mut last) = (vec![1], 0, HashMap::<_, u64>::default());
        for _ in 0..300 {
            let (pid, name) = (
                alive[random.usize(..alive.len())],
                names[random.usize(..names.len())],
            );
            match random.u8(..9) {
                0 | 1 => {
                    let child = (2..).find(|pid| !alive.contains(pid)).unwrap();
                    world.spawn(child, pid, name, 0);
                    alive.push(child);
                }
                2 if pid != 1 => {
                    world.exit(pid);
                    alive.retain(|&other| other != pid);
                }
                3 => world.send(Change::RENAME, pid, 0, name, Texts::default()),
                4 => world.contain(pid, random.digit(3)),
                5 => world.list_pod(&[(random.digit(3), name)]),
                6 => world.select(all(), limits),
                _ => {
                    world.charge(pid, 1);
                    events += 1;
                }
            }
            let snapshot = world.after(random.u64(..4));
            assert!(snapshot.processes.len() <= 5 && snapshot.targets.len() <= 6);
            for row in &snapshot.targets {
                let count = row.totals.counts[0].unwrap();
                assert!(
                    last.insert(row.name.clone(), count)
                        .is_none_or(|earlier| earlier <= count),
                    "seed {seed}"
                );
            }
        }
        let snapshot = world.after(601);
        // A target that was displaced has had all its counts in an earlier snapshot.
        last.extend(
            snapshot
                .targets
                .iter()
                .map(|row| (row.name.clone(), row.totals.counts[0].unwrap())),
        );
        assert_eq!(last.values().sum::<u64>(), events, "seed {seed}");
        assert_eq!(
            snapshot
                .targets
                .iter()
                .map(|row| row.processes)
                .sum::<u64>(),
            alive.len() as u64,
            "seed {seed}"
        );
    }
}

#[test]
fn a_container_that_restarts_after_its_row_is_gone_goes_on_from_its_total() {
    let mut world = World::new(vec![pod_rule(&[])], LIMITS);
    world.list_pod(&[('a', "main")]);
    for (pause, total) in [(300, 5), (300, 10), (1000, 15), (0, 5)] {
        world.spawn(2, 1, "app", 0);
        world.contain(2, 'a');
        world.charge(2, 5);
        assert_eq!(containers(&world.after(1)), format!("cart-1/main={total}"));
        world.exit(2);
        assert_eq!(containers(&world.after(130)), "");
        world.after(pause);
    }
}

#[test]
fn a_process_that_takes_an_old_name_after_its_row_is_gone_goes_on_from_its_total() {
    let mut world = World::new(vec![rule("t", &["a", "b"])], LIMITS);
    world.spawn(2, 1, "a", 7);
    world.after(1);
    world.send(Change::RENAME, 2, 0, "b", Texts::default());
    assert_eq!(processes(&world.after(130)), "2:b=0");
    world.send(Change::RENAME, 2, 0, "a", Texts::default());
    assert_eq!(processes(&world.after(1)), "2:a=7 2:b=0");
}

#[test]
fn an_unknown_pod_delays_only_the_containers_row_if_the_target_needs_no_pod() {
    let mut world = World::new(vec![rule("t", &["app"])], LIMITS);
    world.spawn(2, 1, "app", 0);
    world.contain(2, 'a');
    world.charge(2, 5);
    for (seconds, rows) in [(1, ""), (30, "/aaaaaaaaaaaa=5")] {
        let snapshot = world.after(seconds);
        assert_eq!(
            (targets(&snapshot), containers(&snapshot)),
            ("t=5".into(), rows.into())
        );
        assert_eq!(snapshot.targets[0].processes, 1);
    }
}

#[test]
fn a_container_that_is_listed_late_is_not_taken_for_the_sandbox() {
    let mut world = World::new(vec![pod_rule(&[])], LIMITS);
    world.list_pod(&[('a', "main")]);
    for (pid, container) in [(2, 'a'), (3, 'b')] {
        world.spawn(pid, 1, "app", 0);
        world.contain(pid, container);
        world.charge(pid, 5);
    }
    assert_eq!(containers(&world.after(60)), "cart-1/main=5");
    world.list_pod(&[('a', "main"), ('b', "late")]);
    assert_eq!(containers(&world.after(1)), "cart-1/late=5 cart-1/main=5");
}
