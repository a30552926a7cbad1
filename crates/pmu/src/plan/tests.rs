use super::*;
use crate::Reason;
use crate::machine::fixture::Fixture;
use crate::skip::skip;

fn request(events: &[&str]) -> Request {
    Request {
        events: events.iter().map(|&name| name.into()).collect(),
        ..Request::default()
    }
}

fn plan(fixture: &Fixture, events: &[&str]) -> Plan {
    Plan::new(&fixture.machine(), &request(events)).unwrap()
}

fn slots_of(groups: &[Group]) -> Vec<Vec<usize>> {
    let hardware = groups.iter().filter(|group| group.pmu.is_some());
    hardware
        .map(|group| group.members.iter().map(|(slot, _)| *slot).collect())
        .collect()
}

fn neoverse() -> Fixture {
    Fixture::arm(
        &[0xd0c],
        &[("ll_cache_rd", 0x36), ("ll_cache_miss_rd", 0x37)],
    )
}

#[test]
fn six_series_take_four_counters_on_x86() {
    let plan = plan(
        &Fixture::x86("GenuineIntel-6-8F-6"),
        &["r20d1", "Cycles", "r20d1"],
    );
    let slots: Vec<_> = plan
        .measures()
        .iter()
        .map(|planned| planned.slot.clone().unwrap())
        .collect();
    assert_eq!(slots, [0, 1, 1, 2, 2, 3, 4, 5, 6, 3, 4]);
    assert_eq!(plan.measures()[5].event, "MEM_LOAD_RETIRED.L3_MISS");
    assert_eq!(slots_of(plan.groups()), [[0, 1, 2, 3, 4, 5]]);
}

#[test]
fn what_fits_depends_on_smt_and_the_watchdog() {
    let branches = &["branches", "branch-misses"][..];
    for (id, smt, watchdog, events, multiplexes) in [
        ("GenuineIntel-6-3F-2", true, false, &[][..], true),
        ("GenuineIntel-6-3F-2", false, true, branches, false),
        ("GenuineIntel-6-55-7", true, false, &[], false),
        ("GenuineIntel-6-55-7", true, true, &[], true),
        ("GenuineIntel-6-55-7", true, false, branches, true),
        ("GenuineIntel-6-8F-6", true, true, branches, false),
        ("GenuineIntel-6-8F-6", true, false, &["MemWrites"], true),
        ("GenuineIntel-6-BE-0", false, false, branches, false),
        ("GenuineIntel-6-BE-0", false, true, branches, true),
        ("AuthenticAMD-25-11-1", true, false, &[], false),
        ("AuthenticAMD-25-11-1", true, true, &[], true),
    ] {
        let plan = plan(&Fixture::x86(id).smt_and_watchdog(smt, watchdog), events);
        assert_eq!(
            plan.multiplexes(),
            multiplexes,
            "{id}, SMT {smt}, watchdog {watchdog}, {events:?}"
        );
    }
    assert_eq!(
        slots_of(plan(&neoverse(), &[]).groups()),
        [[0, 1], [2, 3], [4, 5], [6, 7]]
    );
}

#[test]
fn an_event_of_one_type_of_core_takes_a_counter_beside_its_namesake() {
    assert!(!plan(&Fixture::raptor_lake(), &[]).multiplexes());
    assert!(plan(&Fixture::raptor_lake(), &["cpu_core/llc_miss/"]).multiplexes());
}

#[test]
fn haswell_with_smt_gives_each_level_its_own_pair() {
    let plan = plan(
        &Fixture::x86("GenuineIntel-6-3F-2").smt_and_watchdog(true, true),
        &[],
    );
    assert_eq!(slots_of(plan.groups()), [[0, 1], [2, 3], [4, 5], [6, 7]]);
}

#[test]
fn both_halves_of_a_ratio_are_always_in_one_group() {
    let ids = [
        "GenuineIntel-6-3F",
        "GenuineIntel-6-55",
        "GenuineIntel-6-FE",
        "AuthenticAMD-23-1",
        "AuthenticAMD-26-2",
    ];
    let mut fixtures: Vec<_> = ids.map(Fixture::x86).into();
    fixtures.extend([neoverse(), Fixture::raptor_lake()]);
    let mut events = [
        "branches",
        "branch-misses",
        "dTLB-loads",
        "dTLB-load-misses",
        "r1",
        "r2",
        "MemWrites",
        "cs",
    ];
    let ratios = "l1_access/l1_miss l2_access/l2_miss llc_access/llc_miss cycles/instructions branches/branch-misses \
                  dTLB-loads/dTLB-load-misses";
    let mut random = fastrand::Rng::with_seed(5);
    for mut fixture in fixtures {
        for _ in 0..8 {
            fixture = fixture.smt_and_watchdog(random.bool(), random.bool());
            random.shuffle(&mut events);
            let plan = plan(&fixture, &events[..random.usize(..=events.len())]);
            let groups = slots_of(plan.groups());
            let slot = |name: &str| {
                plan.measures()
                    .iter()
                    .find(|p| p.measure.to_string() == name)?
                    .slot
                    .clone()
                    .ok()
            };
            for (whole, part) in ratios
                .split(' ')
                .map(|ratio| ratio.split_once('/').unwrap())
            {
                if let (Some(whole), Some(part)) = (slot(whole), slot(part)) {
                    assert!(
                        groups
                            .iter()
                            .all(|group| group.contains(&whole) == group.contains(&part)),
                        "{plan:?}"
                    );
                }
            }
            let hardware = plan.slots().iter().filter(|slot| slot.is_hardware).count();
            assert_eq!(
                groups.concat().len(),
                hardware * fixture.machine().core_pmus().len()
            );
        }
    }
}

#[test]
fn a_split_parts_a_ratio_last() {
    let plan = plan(&Fixture::x86("GenuineIntel-6-8F-6"), &[]);
    let mut group = plan.groups()[0].clone();
    for expected in [
        vec![vec![0, 1, 2, 3], vec![4, 5]],
        vec![vec![0, 1], vec![2, 3]],
        vec![vec![0], vec![1]],
    ] {
        let parts = plan.split(&group);
        assert_eq!(slots_of(&parts), expected);
        group = parts[0].clone();
    }
    assert_eq!(plan.split(&group), []);
}

#[test]
fn without_a_pmu_only_software_events_have_slots() {
    let fixture = Fixture::without_pmu("AuthenticAMD-25-1-1");
    let mut request = request(&["cpu-clock", "msr/tsc/", "cs"]);
    request
        .cache_events
        .insert((Level::L2, Kind::Miss), "faults".into());
    let plan = Plan::new(&fixture.machine(), &request).unwrap();
    let slots: Vec<_> = plan
        .measures()
        .iter()
        .map(|planned| planned.slot.clone().map_err(|why| why.reason))
        .collect();
    let none = Err(Reason::NoPmu);
    assert_eq!(
        slots,
        [
            none,
            none,
            none,
            Ok(0),
            none,
            none,
            none,
            none,
            Ok(0),
            Ok(1),
            Ok(2),
            Ok(3)
        ]
    );
    let traits = plan
        .slots()
        .iter()
        .map(|slot| (slot.stands_still_in_idle, slot.counts_in_kernel_hook));
    assert_eq!(
        traits.collect::<Vec<_>>(),
        [(true, false), (false, true), (false, true), (false, false)]
    );
}

#[test]
fn hardware_stands_still_in_idle_unless_it_counts_the_kernel() {
    let fixture = Fixture::x86("GenuineIntel-6-8F-6");
    for include_kernel in [false, true] {
        let plan = Plan::new(
            &fixture.machine(),
            &Request {
                include_kernel,
                ..Request::default()
            },
        )
        .unwrap();
        let Slot {
            stands_still_in_idle,
            counts_in_kernel_hook,
            ..
        } = plan.slots()[0];
        assert_eq!(
            (stands_still_in_idle, counts_in_kernel_hook),
            (!include_kernel, include_kernel)
        );
    }
}

#[test]
fn too_many_counters_are_refused() {
    let fixture = Fixture::x86("GenuineIntel-6-8F-6");
    let raw = |count| Request {
        events: (1..=count).map(|code| format!("r{code}")).collect(),
        ..Request::default()
    };
    assert_eq!(
        Plan::new(&fixture.machine(), &raw(25))
            .unwrap()
            .slots()
            .len(),
        MAX_SLOTS
    );
    assert!(matches!(
        Plan::new(&fixture.machine(), &raw(26)),
        Err(Error::TooMany)
    ));
}

#[test]
fn counters_open_on_the_cpus_that_are_not_excluded() {
    let machine = Machine::detect();
    let online = machine.online_cpus().unwrap();
    assert!(matches!(
        CpuCounters::open(&machine, &Request::default(), &online),
        Err(Error::NoCpus)
    ));
    let mut counters = match CpuCounters::open(&machine, &request(&["cpu-clock"]), &online[1..]) {
        Err(Error::Open { cause, .. }) if cause.kind() == io::ErrorKind::PermissionDenied => {
            return skip("needs CAP_PERFMON");
        }
        opened => opened.unwrap(),
    };
    assert_eq!(counters.cpus().collect::<Vec<_>>(), online[..1]);
    assert_eq!(
        counters.descriptors(online[0]).count(),
        counters.slot_count()
    );
    let clock = counters.slot_of(9).unwrap();
    assert!(counters.read().unwrap()[clock].count > 0);
    let with_clock = |slot| counters.run_together([slot, clock], online[0]);
    assert!(
        counters
            .slots()
            .iter()
            .enumerate()
            .all(|(index, slot)| with_clock(index) != slot.is_hardware)
    );

    counters.release();
    assert!(
        counters
            .descriptors(online[0])
            .all(|(slot, _)| !counters.slots()[slot].is_hardware)
    );
    assert_eq!(counters.measures()[9].slot, Ok(clock));
    counters.reacquire();
    counters.reopen(online[0]);
    assert_eq!(
        counters.descriptors(online[0]).count(),
        counters.slot_count()
    );
}
