use super::*;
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

/// The first PMU's schedule in words: what is always on, each turn of a round, and what is left out.
fn describe(plan: &Plan, schedule: &Schedule) -> Vec<String> {
    let names = |slots: &[usize]| {
        let name = |&slot: &usize| {
            let last = plan
                .measures()
                .iter()
                .rfind(|it| it.slot == Ok(slot) && it.addend.is_none());
            last.map_or("prefetches".to_owned(), |it| it.measure.to_string())
        };
        slots.iter().map(name).collect::<Vec<_>>().join(" ")
    };
    let round = schedule.round.iter().map(|&turn| &schedule.turns[turn]);
    let groups = [&schedule.always]
        .into_iter()
        .chain(round)
        .chain([&schedule.left_out]);
    groups.map(|slots| names(slots)).collect()
}

fn expected(id: &str, watchdog: bool) -> Vec<String> {
    let fixture = Fixture::x86(id).smt_and_watchdog(true, watchdog);
    let plan = plan(&fixture, &[]);
    describe(&plan, &plan.expected_schedules(&fixture.machine())[0])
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
    assert_eq!(slots, [0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 3, 6]);
    assert_eq!(plan.measures()[5].event, "MEM_LOAD_RETIRED.L3_MISS");
}

#[test]
fn from_ice_lake_on_all_built_ins_fit_beside_the_watchdog() {
    let single = ["7E", "6A", "8F", "CF", "AD", "AF", "DD"]
        .map(|model| Fixture::x86(&format!("GenuineIntel-6-{model}")));
    let hybrid =
        ["AA", "BD", "C6", "CC"].map(|model| Fixture::hybrid(&format!("GenuineIntel-6-{model}")));
    for fixture in single.into_iter().chain(hybrid) {
        let fixture = fixture.smt_and_watchdog(true, true);
        assert!(
            plan(&fixture, &[]).fits(&fixture.machine()),
            "{}",
            fixture.machine().family()
        );
    }
}

#[test]
fn what_fits_depends_on_smt_and_the_watchdog() {
    for (id, smt, watchdog, events, fits) in [
        ("GenuineIntel-6-55-7", true, false, &[][..], false),
        ("GenuineIntel-6-55-7", false, true, &["branches"], true),
        (
            "GenuineIntel-6-55-7",
            false,
            true,
            &["branches", "branch-misses"],
            false,
        ),
        ("GenuineIntel-6-8F-6", true, false, &["MemWrites"], false),
        ("GenuineIntel-6-BE-0", false, false, &[], true),
        ("GenuineIntel-6-BE-0", false, true, &[], false),
    ] {
        let fixture = Fixture::x86(id).smt_and_watchdog(smt, watchdog);
        assert_eq!(
            plan(&fixture, events).fits(&fixture.machine()),
            fits,
            "{id} {smt} {watchdog} {events:?}"
        );
    }
}

#[test]
fn an_event_of_one_type_of_core_takes_a_counter_beside_its_namesake() {
    let fixture = Fixture::raptor_lake();
    assert!(plan(&fixture, &[]).fits(&fixture.machine()));
    assert!(!plan(&fixture, &["cpu_core/llc_miss/"]).fits(&fixture.machine()));
}

#[test]
fn zen_4_keeps_what_matters_most_on() {
    let favoured = "llc_access prefetches";
    assert_eq!(
        expected("AuthenticAMD-25-11-1", true),
        [
            "llc_miss cycles instructions",
            favoured,
            "l1_access l2_access",
            favoured,
            "memory_stall",
            ""
        ]
    );
    assert_eq!(
        expected("AuthenticAMD-25-11-1", false),
        [
            "llc_access llc_miss prefetches cycles instructions",
            "l1_access",
            "l2_access",
            "memory_stall",
            ""
        ]
    );
}

#[test]
fn three_counters_go_to_the_essentials_and_fewer_are_shared_by_all() {
    let plan = plan(&Fixture::x86("GenuineIntel-6-55-7"), &[]);
    let with_room =
        |counters, when_full| plan.schedule(0, when_full, |slots| slots.len() <= counters);
    assert_eq!(
        describe(&plan, &with_room(3, WhenFull::LeaveOutTheRest)),
        [
            "llc_miss cycles instructions",
            "llc_access llc_fill l1_access l2_access memory_stall"
        ]
    );
    for schedule in [
        with_room(3, WhenFull::AllTakeTurns),
        with_room(2, WhenFull::LeaveOutTheRest),
    ] {
        assert!(
            schedule.always.is_empty() && schedule.left_out.is_empty(),
            "{schedule:?}"
        );
    }
    assert_eq!(with_room(0, WhenFull::AllTakeTurns).left_out.len(), 8);
}

#[test]
fn any_schedule_places_each_slot_once_and_never_has_more_on_than_fit() {
    let ids = [
        "GenuineIntel-6-55",
        "GenuineIntel-6-FE",
        "AuthenticAMD-23-1",
        "AuthenticAMD-25-11",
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
    let mut random = fastrand::Rng::with_seed(5);
    for fixture in &fixtures {
        for room in 1..=10 {
            random.shuffle(&mut events);
            let plan = plan(fixture, &events[..random.usize(..=events.len())]);
            let schedule = plan.schedule(0, WhenFull::LeaveOutTheRest, |slots| slots.len() <= room);
            let mut placed = [
                schedule.always.clone(),
                schedule.turns.concat(),
                schedule.left_out.clone(),
            ]
            .concat();
            placed.sort_unstable();
            let hardware = (0..plan.slots.len()).filter(|&slot| plan.slots[slot].is_hardware);
            assert_eq!(placed, hardware.collect::<Vec<_>>());
            let largest_turn = schedule.turns.iter().map(Vec::len).max().unwrap_or(0);
            assert!(schedule.always.len() + largest_turn <= room, "{schedule:?}");
            assert!(room <= 3 || schedule.left_out.is_empty(), "{schedule:?}");

            let share = |name: &str| {
                let planned = plan
                    .measures()
                    .iter()
                    .find(|it| it.measure.to_string() == name)?;
                Some(schedule.share(planned.slot.clone().ok()?))
            };
            for name in ["llc_miss", "cycles", "instructions"] {
                assert!(
                    room < 3 || share(name).is_none_or(|share| share == 1.0),
                    "{schedule:?}"
                );
            }
            assert!(
                schedule
                    .turns
                    .concat()
                    .iter()
                    .all(|&slot| schedule.share(slot) > 0.0)
            );
        }
    }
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
    for (events, has_fills) in [(23, true), (25, false)] {
        let plan = Plan::new(&fixture.machine(), &raw(events)).unwrap();
        assert_eq!(
            (plan.slots().len(), plan.measures()[6].slot.is_ok()),
            (MAX_SLOTS, has_fills)
        );
    }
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
    let clock = counters.slots_of(11)[0];
    assert!(counters.read().unwrap()[clock].count > 0);
    let masks = counters.masks(online[0]);
    assert_eq!(
        (masks.runs_with_previous >> clock, masks.off >> clock),
        (1, 0)
    );

    counters.release();
    assert!(
        counters
            .descriptors(online[0])
            .all(|(slot, _)| !counters.slots()[slot].is_hardware)
    );
    assert_eq!(counters.measures()[11].slot, Ok(clock));
    counters.reacquire();
    counters.reopen(online[0]);
    assert_eq!(
        counters.descriptors(online[0]).count(),
        counters.slot_count()
    );
}

#[test]
fn cycles_and_instructions_go_first_and_scale_the_events_that_count_the_same_code() {
    let fixture = Fixture::x86("AuthenticAMD-25-11-1").smt_and_watchdog(true, true);
    let before = plan(&fixture, &["branch-misses", "branches:k", "cpu-clock"]);
    let mut plan = before.clone();
    plan.put_work_first();
    let events = |plan: &Plan| -> Vec<Vec<_>> {
        let of = |planned: &Planned| {
            planned
                .slots()
                .map(|slot| plan.slots[slot].event.clone())
                .collect()
        };
        plan.measures().iter().map(of).collect()
    };
    assert_eq!(events(&plan), events(&before));

    let measures_in = |mask: u64| -> Vec<_> {
        let is_in = |planned: &&Planned| planned.slots().any(|slot| mask >> slot & 1 == 1);
        let names = plan.measures().iter().filter(is_in);
        names.map(|it| it.measure.to_string()).collect()
    };
    assert_eq!([1, 2].map(measures_in), [["cycles"], ["instructions"]]);
    let [by_cycles, by_instructions] = plan.scaled_by(|_| true);
    assert_eq!(measures_in(by_instructions), ["l1_access"]);
    assert_eq!(
        measures_in(!(by_cycles | by_instructions)),
        ["cycles", "page_faults", "branches:k", "cpu-clock"]
    );
    assert_eq!(
        plan.scaled_by(|slot| slot == 0),
        [by_cycles | by_instructions, 0]
    );
    assert_eq!(plan.scaled_by(|slot| slot == 1), [0, 0]);
}

#[test]
fn room_for_a_profile_is_taken_from_the_turns_and_never_from_the_essentials() {
    let plan = plan(&Fixture::x86("AuthenticAMD-25-11-1"), &[]);
    let with_room = |room| [plan.schedule(0, WhenFull::LeaveOutTheRest, |it| it.len() <= room)];
    assert!(plan.keeps_essentials(&with_room(4), &with_room(5)));
    assert!(!plan.keeps_essentials(&with_room(3), &with_room(4)));
    assert!(!plan.keeps_essentials(&with_room(2), &with_room(3)));
}
