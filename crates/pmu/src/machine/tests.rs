use super::fixture::Fixture;
use super::*;
use crate::skip::test_data;

#[test]
fn a_hybrid_cpu_has_a_pmu_for_each_core_type() {
    let fixture = Fixture::raptor_lake();
    let machine = fixture.machine();
    let pmus: Vec<_> = machine
        .core_pmus()
        .iter()
        .map(|pmu| (pmu.name(), pmu.kind(), pmu.cpus()))
        .collect();
    assert_eq!(
        pmus,
        [
            ("cpu_core", 4, Some(vec![0, 1, 2, 3])),
            ("cpu_atom", 7, Some((4..12).collect()))
        ]
    );
    assert_eq!((machine.vendor(), machine.family()), ("intel", "alderlake"));
}

#[test]
fn each_arm_pmu_is_identified_by_its_own_cpus() {
    let families: Vec<_> = Fixture::big_little()
        .machine()
        .cores()
        .iter()
        .map(|core| core.family)
        .collect();
    assert_eq!(families, ["generic-pmuv3", "neoverse-n1"]);
}

#[test]
fn a_hybrid_model_that_hides_its_core_type_is_unknown() {
    assert_eq!(
        Fixture::x86("GenuineIntel-6-B7-1").machine().family(),
        "unknown"
    );
}

#[test]
fn an_empty_root_is_a_machine_with_nothing() {
    let fixture = Fixture::empty();
    let machine = fixture.machine();
    assert_eq!(
        (machine.cpu_id(), machine.vendor(), machine.paranoid()),
        (None, "unknown", None)
    );
    assert!(machine.core_pmus().is_empty() && machine.caches().is_empty());
    assert!(
        machine
            .online_cpus()
            .unwrap_err()
            .to_string()
            .contains("cpu/online")
    );
}

#[test]
fn real_machines_are_recognised() {
    let Some(folder) = test_data("cpuinfo") else {
        return;
    };
    let names = list(&folder);
    assert!(names.len() >= 24);
    for name in names {
        let expected = match name.rsplit('-').next().unwrap() {
            "cortex_a72" => "generic-pmuv3",
            "cascadelake" => "cascadelakex",
            "broadwell" if name.contains("rhel7") => "broadwellx",
            "haswell" => "haswellx",
            "skylake_avx512" => "skylakex",
            "zen" => "zen1",
            "ampere1" | "ampere1a" => "ampereone",
            // The first of these files is misnamed: it is model 0xC6.
            "alderlake" | "arrowlake_s" => "arrowlake",
            "neoverse_v3ae" => "neoverse-v3",
            same => same,
        };
        let fixture = Fixture::empty().file("proc/cpuinfo", &read(&folder.join(&name)).unwrap());
        assert_eq!(
            fixture.machine().family(),
            expected.replace('_', "-"),
            "{name}"
        );
    }
}

#[test]
fn an_id_reads_back_as_itself() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (family, model, stepping) = (random.u32(..256), random.u32(..256), random.u32(..16));
        let x86 = CpuId::X86 {
            vendor: "AuthenticAMD".into(),
            family,
            model,
            stepping,
        };
        for id in [x86, CpuId::Arm(random.u32(1 << 24..))] {
            assert_eq!(id.to_string().parse::<CpuId>().unwrap(), id);
        }
    }
    for text in [
        "",
        "skylake",
        "8F",
        "GenuineIntel-6",
        "GenuineIntel-F-8F",
        "-6-8F",
        "a-6-8F-1-1",
        "0x1410fd0c00",
    ] {
        assert!(text.parse::<CpuId>().is_err(), "{text}");
    }
}

#[test]
fn cpu_lists_may_be_sparse_overlapping_or_empty() {
    assert_eq!(
        parse_cpu_list("8, 0-2,1-3,10-11\n").unwrap(),
        [0, 1, 2, 3, 8, 10, 11]
    );
    for bad in ["3-1", "x", "1-", "-1", "0-4294967295", "1-2-3"] {
        assert!(parse_cpu_list(bad).unwrap_err().to_string().contains(bad));
    }
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let cpus: Vec<u32> = (0..random.u32(..40)).filter(|_| random.bool()).collect();
        assert_eq!(parse_cpu_list(&format_cpu_list(&cpus)).unwrap(), cpus);
    }
}

#[test]
fn the_instruction_cache_is_left_out() {
    let mut fixture = Fixture::empty().file(
        &format!("{CPUS}/cpu0/cache/index0/coherency_line_size"),
        "128",
    );
    let caches = [
        ["Data", "1", "48K"],
        ["Instruction", "1", "32K"],
        ["Unified", "2", "2048K"],
    ];
    for (index, fields) in caches.iter().enumerate() {
        for (name, value) in ["type", "level", "size"].iter().zip(fields) {
            fixture = fixture.file(&format!("{CPUS}/cpu0/cache/index{index}/{name}"), value);
        }
    }
    let machine = fixture.machine();
    assert_eq!(
        machine.caches(),
        [
            Cache {
                level: 1,
                bytes: 48 << 10
            },
            Cache {
                level: 2,
                bytes: 2 << 20
            }
        ]
    );
    assert_eq!(machine.line_size(), 128);
}

#[test]
fn a_clouds_bare_metal_is_not_virtual() {
    let on_ec2 = |cpuinfo, product| {
        let fixture = Fixture::empty()
            .file(hypervisor::MAKER, "Amazon EC2")
            .file(hypervisor::PRODUCT, product);
        fixture.file("proc/cpuinfo", cpuinfo).machine().hypervisor()
    };
    assert_eq!(
        on_ec2("flags: fpu hypervisor", "c7i.large"),
        Some("Amazon EC2")
    );
    assert_eq!(on_ec2("flags: fpu", "c7i.metal-24xl"), None);
    assert_eq!(on_ec2("Features: fp", "c7g.large"), Some("Amazon EC2"));
    assert_eq!(on_ec2("Features: fp", "c7g.metal"), None);
}

#[test]
fn each_paranoid_level_and_distribution_gets_its_own_advice() {
    let none = Capabilities::default();
    let perfmon = Capabilities {
        perfmon: true,
        ..none
    };
    let rootless = Capabilities {
        sys_admin: true,
        namespaced: true,
        ..perfmon
    };
    for (needed, paranoid, held, kernel, expected) in [
        (
            Privilege::WholeCpu,
            3,
            perfmon,
            "Debian",
            "Debian's kernel asks for CAP_SYS_ADMIN.\nSet it to 2, or grant",
        ),
        (
            Privilege::WholeCpu,
            3,
            none,
            "Debian",
            "Set it to 2 and grant CAP_PERFMON, or set it to 0",
        ),
        (
            Privilege::WholeCpu,
            4,
            perfmon,
            "Ubuntu",
            "Ubuntu's kernel asks for CAP_SYS_ADMIN",
        ),
        (
            Privilege::WholeCpu,
            2,
            none,
            "Red Hat",
            "Grant that capability, or set it to 0.",
        ),
        (
            Privilege::WholeCpu,
            1,
            none,
            "Debian",
            "Grant that capability, or set it to 0.",
        ),
        (Privilege::WholeCpu, 0, none, "Debian", "allowed"),
        (Privilege::WholeCpu, 2, perfmon, "Debian", "allowed"),
        (Privilege::WholeCpu, 2, rootless, "Debian", "user namespace"),
        (Privilege::OwnWithKernel, 2, none, "", "set it to 1."),
        (
            Privilege::OwnUserSpace,
            3,
            none,
            "",
            "Set it to 2, or grant",
        ),
        (Privilege::OtherProcess, 2, none, "", "run as that user"),
    ] {
        let advice = privilege::advice(needed, paranoid, held, kernel).unwrap_or("allowed".into());
        assert!(
            advice.contains(expected),
            "{needed:?} at {paranoid} on {kernel}: {advice}"
        );
    }
}

#[test]
fn cpus_that_share_the_last_cache_are_one_llc_domain() {
    let mut fixture =
        Fixture::empty().file(&format!("{CPUS}/cpu4/topology/package_cpus_list"), "4-5");
    for (cpu, sharers) in ["0,2", "1,3", "0,2", "1,3"].into_iter().enumerate() {
        for (index, level, cpus) in [(0, "1", &*cpu.to_string()), (3, "3", sharers)] {
            let folder = format!("{CPUS}/cpu{cpu}/cache/index{index}");
            fixture = fixture
                .file(&format!("{folder}/level"), level)
                .file(&format!("{folder}/shared_cpu_list"), cpus);
        }
    }
    let domains = [0, 1, 2, 3, 4, 6].map(|cpu| fixture.machine().llc_domain(cpu));
    assert_eq!(domains, [Some(0), Some(1), Some(0), Some(1), Some(4), None]);
}
