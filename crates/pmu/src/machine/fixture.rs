//! Made-up `/proc` and `/sys` trees for tests.

use std::fs;

use super::{CPUS, CpuId, Machine, PMUS};

const X86_FORMAT: &[(&str, &str)] = &[
    ("format/event", "config:0-7"),
    ("format/umask", "config:8-15"),
    ("format/inv", "config:23"),
    ("format/ldlat", "config1:0-15"),
    ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
];

pub struct Fixture(tempfile::TempDir);

impl Fixture {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A virtual machine with only the kernel's own PMUs.
    pub fn without_pmu(id: &str) -> Self {
        let CpuId::X86 {
            vendor,
            family,
            model,
            stepping,
        } = id.parse().unwrap()
        else {
            panic!("{id} is not x86")
        };
        let cpuinfo =
            format!("processor: 0\nvendor_id: {vendor}\ncpu family: {family}\nmodel: {model}\n");
        Self::empty()
            .file("proc/cpuinfo", &format!("{cpuinfo}stepping: {stepping}"))
            .pmu("software", 1, &[])
            .pmu(
                "msr",
                9,
                &[
                    ("format/event", "config:0-63"),
                    ("events/tsc", "event=0x00"),
                ],
            )
    }

    pub fn x86(id: &str) -> Self {
        Self::without_pmu(id)
            .pmu("cpu", 4, X86_FORMAT)
            .pmu("uncore_imc_0", 12, &[("cpumask", "0")])
    }

    pub fn hybrid(id: &str) -> Self {
        let fixture = Self::without_pmu(id)
            .pmu("cpu_core", 4, X86_FORMAT)
            .pmu("cpu_atom", 7, X86_FORMAT);
        fixture
            .pmu("cpu_core", 4, &[("cpus", "0-3")])
            .pmu("cpu_atom", 7, &[("cpus", "4-11")])
    }

    pub fn raptor_lake() -> Self {
        Self::hybrid("GenuineIntel-6-B7-1")
    }

    /// One CPU and one PMU for each part number. Each PMU lists `aliases`.
    pub fn arm(parts: &[u32], aliases: &[(&str, u32)]) -> Self {
        let (mut fixture, mut cpuinfo) = (Self::empty(), String::new());
        for (cpu, part) in (0..).zip(parts) {
            cpuinfo += &format!("processor: {cpu}\nCPU implementer: 0x41\nCPU variant: 0x3\n");
            cpuinfo += &format!("CPU part: {part:#x}\nCPU revision: 1\n\n");
            let name = format!("armv8_pmuv3_{cpu}");
            fixture = fixture.pmu(
                &name,
                8 + cpu,
                &[("cpus", &cpu.to_string()), ("format/event", "config:0-15")],
            );
            for (alias, code) in aliases {
                fixture = fixture.file(
                    &format!("{PMUS}/{name}/events/{alias}"),
                    &format!("event={code:#06x}"),
                );
            }
        }
        fixture.file("proc/cpuinfo", &cpuinfo)
    }

    pub fn big_little() -> Self {
        Self::arm(
            &[0xd05, 0xd0c],
            &[("cpu_cycles", 0x11), ("l1d_cache", 0x04)],
        )
    }

    pub fn smt_and_watchdog(self, smt: bool, watchdog: bool) -> Self {
        self.file(&format!("{CPUS}/smt/active"), &u8::from(smt).to_string())
            .file(
                "proc/sys/kernel/nmi_watchdog",
                &u8::from(watchdog).to_string(),
            )
    }

    pub fn pmu(self, name: &str, kind: u32, files: &[(&str, &str)]) -> Self {
        let fixture = self.file(&format!("{PMUS}/{name}/type"), &kind.to_string());
        files.iter().fold(fixture, |fixture, (file, text)| {
            fixture.file(&format!("{PMUS}/{name}/{file}"), text)
        })
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
        self
    }

    pub fn machine(&self) -> Machine {
        Machine::detect_in(self.0.path())
    }
}
