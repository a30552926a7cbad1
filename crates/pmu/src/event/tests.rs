use super::*;
use crate::Reason;
use crate::machine::fixture::Fixture;

const SAPPHIRE_RAPIDS: &str = "GenuineIntel-6-8F-6";

fn codes(fixture: &Fixture, name: &str) -> Vec<(u32, u64)> {
    let event = resolve(&fixture.machine(), name, false).unwrap().unwrap();
    event
        .encodings
        .iter()
        .map(|(_, encoding)| (encoding.kind, encoding.config))
        .collect()
}

fn reason(fixture: &Fixture, name: &str) -> Reason {
    resolve(&fixture.machine(), name, false)
        .unwrap()
        .unwrap_err()
        .reason
}

#[test]
fn every_form_of_name_encodes() {
    let fixture = Fixture::x86(SAPPHIRE_RAPIDS)
        .file("sys/kernel/tracing/events/sched/sched_switch/id", "316");
    for (name, kind, config) in [
        ("branch-misses", 0, 5),
        ("BRANCH_MISSES", 0, 5),
        (" InstrRetired ", 0, 1),
        ("dTLB-store-misses", 3, 0x01_0103),
        ("llc-loads", 3, 2),
        ("cs", 1, 3),
        ("llc_miss", 4, 0x20d1),
        ("mem-writes", 4, 0x82d0),
        ("mem_load_retired.l2_miss", 4, 0x10d1),
        ("r08D1", 4, 0x08d1),
        ("cpu/event=0xd1, umask=8/", 4, 0x08d1),
        ("cpu/r1a8/", 4, 0x01a8),
        ("mem-loads", 4, 0x01cd),
        ("msr/tsc/", 9, 0),
        ("tsc", 9, 0),
        ("software/config=2/", 1, 2),
        ("sched:sched_switch", 2, 316),
    ] {
        assert_eq!(codes(&fixture, name), [(kind, config)], "{name}");
    }
}

#[test]
fn the_seventeen_portable_names_count_on_arm() {
    let fixture = Fixture::arm(
        &[0xd0c],
        &[("l1d_cache", 4), ("l2d_cache", 0x16), ("l3d_cache", 0x2b)],
    );
    let generic = "Cycles Instructions CacheReferences CacheMisses BranchInstructions BranchMisses InstrRetired";
    let raw = "L1Accesses L2Accesses L3Accesses BusReads BusWrites MemReads MemWrites ASESpec VFPSpec CryptoSpec";
    let generic = generic
        .split(' ')
        .zip([0, 1, 2, 3, 4, 5, 1].map(|id| (0, id)));
    let raw = raw
        .split(' ')
        .zip([0x04, 0x16, 0x2b, 0x60, 0x61, 0x66, 0x67, 0x74, 0x75, 0x77].map(|code| (8, code)));
    for (name, code) in generic.chain(raw) {
        assert_eq!(codes(&fixture, name), [code], "{name}");
        assert!(
            describe(name)
                .is_some_and(|described| !described.about.is_empty() && !described.unit.is_empty())
        );
    }
}

#[test]
fn each_core_type_gets_its_own_pmu_and_code() {
    let fixture = Fixture::raptor_lake();
    assert_eq!(codes(&fixture, "llc_miss"), [(4, 0x20d1), (7, 0x20d2)]);
    assert_eq!(
        codes(&fixture, "cycles"),
        [(0, 0x4_0000_0000), (0, 0x7_0000_0000)]
    );
    assert_eq!(codes(&fixture, "cpu_atom/event=0x3c/"), [(7, 0x3c)]);
    assert_eq!(codes(&fixture, "cpu_atom/cycles/"), [(0, 0x7_0000_0000)]);
    assert_eq!(codes(&fixture, "cpu_core/VFPSpec/"), [(4, 0x03c7)]);
    assert_eq!(
        codes(&Fixture::big_little(), "l1_access"),
        [(8, 0x04), (9, 0x40)]
    );
    assert_eq!(
        codes(&Fixture::big_little(), "cycles"),
        [(8, 0x11), (9, 0x11)]
    );
}

#[test]
fn an_event_that_one_core_type_lacks_is_absent() {
    assert_eq!(
        reason(&Fixture::raptor_lake(), "VFPSpec"),
        Reason::NoSuchEvent
    );
    assert_eq!(
        reason(&Fixture::hybrid("GenuineIntel-6-C6-2"), "llc_miss"),
        Reason::NoSuchEvent
    );
}

#[test]
fn an_arm_code_that_sysfs_does_not_list_is_absent() {
    assert_eq!(
        reason(&Fixture::arm(&[0xd0c], &[]), "llc_miss"),
        Reason::NoSuchEvent
    );
    assert_eq!(
        codes(
            &Fixture::arm(&[0xd0c], &[("ll_cache_miss_rd", 0x37)]),
            "llc_miss"
        ),
        [(8, 0x37)]
    );
}

#[test]
fn another_machines_event_is_not_a_bad_name() {
    let (virtual_machine, server) = (
        Fixture::without_pmu(SAPPHIRE_RAPIDS),
        Fixture::x86(SAPPHIRE_RAPIDS),
    );
    for name in [
        "cycles",
        "r20d1",
        "cpu/event=0xd1/",
        "l1d_cache_refill",
        "armv8_pmuv3_0/br_retired/",
        "BusReads",
    ] {
        assert_eq!(reason(&virtual_machine, name), Reason::NoPmu, "{name}");
    }
    for name in [
        "CryptoSpec",
        "br_retired",
        "ls_dmnd_fills_from_sys.all",
        "cpu_atom/event=1/",
        "msr/aperf/",
        "a:b",
    ] {
        assert_eq!(reason(&server, name), Reason::NoSuchEvent, "{name}");
    }
}

#[test]
fn a_bad_name_is_refused_on_any_machine_with_its_cause() {
    for fixture in [
        Fixture::without_pmu(SAPPHIRE_RAPIDS),
        Fixture::x86(SAPPHIRE_RAPIDS),
    ] {
        for (name, expected) in [
            ("brnach-misses", "Did you mean `branch-misses`?"),
            ("MemRead", "Did you mean `MemReads`?"),
            ("", "No event has that name"),
            ("umask", "No event has that name"),
            ("r12345678901234567", "No event has that name"),
            ("cpu/event=1,umaks=2/", "Did you mean `umask`?"),
            ("cpu/event=d1/", "not a decimal or 0x number"),
            ("cpu/event=1", "pmu/term=value"),
            ("cpuu/event=1/", "Did you mean `cpu`?"),
            ("../../x/event=1/", "pmu/term=value"),
            ("uncore_imc_0/event=4/", "cannot be charged to a process"),
            ("amd_l3/event=4/", "cannot be charged to a process"),
            ("cycles:pp", "only modifiers"),
            ("sched:*", "no wildcard"),
            ("a\x1b[2J", "`a\\u{1b}[2J`"),
            (&"x".repeat(1 << 20), "longer than 256 bytes"),
        ] {
            let message = check(&fixture.machine(), name).expect_err(name).to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}

#[test]
fn only_hardware_events_leave_out_the_kernel_by_default() {
    let fixture = Fixture::x86(SAPPHIRE_RAPIDS);
    for (name, include_kernel, excluded) in [
        ("cycles", false, (false, true)),
        ("cycles", true, (false, false)),
        ("cycles:u", true, (false, true)),
        ("cycles:k", false, (true, false)),
        ("cpu/event=0x3c/uk", false, (false, false)),
        ("page-faults", false, (false, false)),
        ("page-faults:u", false, (false, true)),
        ("msr/tsc/:u", false, (false, false)),
    ] {
        let (_, encoding) = resolve(&fixture.machine(), name, include_kernel)
            .unwrap()
            .unwrap()
            .encodings[0];
        assert_eq!(
            (encoding.exclude_user, encoding.exclude_kernel),
            excluded,
            "{name}"
        );
    }
}

#[test]
fn no_name_causes_a_panic() {
    let fixture = Fixture::raptor_lake();
    let machine = fixture.machine();
    let pieces = [
        "cpu_core", "msr", "/", "/", ":", ",", "=", "u", "r", "0x", "ff", "event", "config1", "é",
        " ", ".",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..300 {
        let name: String = (0..random.usize(..8))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        if let Ok(Ok(event)) = resolve(&machine, &name, false) {
            assert!(!event.encodings.is_empty(), "{name}");
        }
    }
}

#[test]
fn the_catalogue_uses_only_portable_names() {
    let mut named = crate::machine::Choice::all().filter(|choice| !choice.name.is_empty());
    assert!(named.all(|choice| describe(choice.name).is_some()));
}

#[test]
fn stalls_go_by_the_vendors_names_too() {
    let fixture = Fixture::x86(SAPPHIRE_RAPIDS);
    assert_eq!(codes(&fixture, "memory_stall"), [(4, 0x0500_21a6)]);
    assert_eq!(
        codes(&fixture, "cycle_activity.stalls_l3_miss"),
        [(4, 0x0600_06a3)]
    );
    let zen2 = Fixture::x86("AuthenticAMD-23-31-0");
    for name in ["memory_stall", "cycle_activity.stalls_l3_miss"] {
        assert_eq!(reason(&zen2, name), Reason::NoSuchEvent);
    }
    // Neoverse N1 opens the code and does not list it.
    assert_eq!(
        reason(&Fixture::arm(&[0xd0c], &[]), "memory_stall"),
        Reason::NoSuchEvent
    );
    let v2 = Fixture::arm(&[0xd4f], &[("stall_backend_mem", 0x4005)]);
    assert_eq!(codes(&v2, "memory_stall"), [(8, 0x4005)]);
}

#[test]
fn fills_on_zen_4_are_demand_fills_and_prefetches_in_bytes() {
    let fixture = Fixture::x86("AuthenticAMD-25-11-1");
    let event = resolve(&fixture.machine(), "llc_fill", false)
        .unwrap()
        .unwrap();
    let parts = event.parts().map(|part| part.encodings[0].1);
    let parts: Vec<_> = parts.map(|it| (it.config, it.exclude_kernel)).collect();
    assert_eq!(
        (parts, event.scale),
        (vec![(0xdc43, true), (0xff72, true)], 64)
    );
}

#[test]
fn a_name_term_labels_an_event_and_may_not_pose_as_a_built_in() {
    let fixture = Fixture::x86(SAPPHIRE_RAPIDS);
    for name in [
        "cpu/event=0xa3,umask=6,name=l3_stalls/",
        "cpu/Name = 'l3_stalls',r6a3/u",
    ] {
        assert_eq!(
            (label(name), codes(&fixture, name)),
            ("l3_stalls", vec![(4, 0x06a3)])
        );
    }
    assert_eq!(label("cpu/r6a3/"), "cpu/r6a3/");
    for terms in [
        "r1,name=llc_miss",
        "r1,name=Cycles",
        "r1,name=",
        "r1,name=a b",
        "name=x",
    ] {
        assert!(
            check(&fixture.machine(), &format!("cpu/{terms}/")).is_err(),
            "{terms}"
        );
    }
}

#[test]
fn other_usual_names_for_a_cache_measure_lead_to_ours() {
    for (name, ours) in [
        ("l3_misses", "llc_miss"),
        ("L3-cache-miss", "llc_miss"),
        ("l3_references", "llc_access"),
        ("l1d_misses", "l1_miss"),
    ] {
        let error = check(&Fixture::x86(SAPPHIRE_RAPIDS).machine(), name).unwrap_err();
        assert!(error.to_string().contains(&format!("`{ours}`?")), "{error}");
    }
}
