//! Which CPU this is, which PMUs it has, and what the kernel allows.
//!
//! ```
//! let machine = cpucache_pmu::machine::Machine::detect();
//! println!("{} {} has {} core PMUs", machine.vendor(), machine.family(), machine.core_pmus().len());
//! ```

mod caches;
mod catalogue;
mod confinement;
mod cpu_id;
mod cpu_list;
#[cfg(test)]
pub(crate) mod fixture;
mod hypervisor;
mod pmu;
mod privilege;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use caches::Cache;
pub use catalogue::{Choice, Core};
pub use cpu_id::{BadCpuId, CpuId};
pub use cpu_list::{BadCpuList, format_cpu_list, parse_cpu_list};
pub use pmu::Pmu;
pub(crate) use pmu::covers;
pub use privilege::Capabilities;
pub(crate) use privilege::Privilege;

const CPUS: &str = "sys/devices/system/cpu";
const PMUS: &str = "sys/bus/event_source/devices";

/// A view of `/proc` and `/sys`. Nothing is read until it is asked for, and what can change is read afresh.
#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
    cpu_id: OnceLock<Option<CpuId>>,
    core_pmus: OnceLock<Vec<Pmu>>,
    cores: OnceLock<Vec<Core>>,
}

impl Machine {
    /// The machine that this runs on.
    pub fn detect() -> Self {
        Self::detect_in("/")
    }

    /// The machine whose `proc` and `sys` folders are in `root`.
    pub fn detect_in(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            cpu_id: OnceLock::new(),
            core_pmus: OnceLock::new(),
            cores: OnceLock::new(),
        }
    }

    /// The first CPU's model. `None` on an architecture other than x86 and Arm.
    pub fn cpu_id(&self) -> Option<&CpuId> {
        self.cpu_id
            .get_or_init(|| self.first_id_among(None))
            .as_ref()
    }

    /// The name that the CPU is sold under, where the kernel knows it.
    pub fn model_name(&self) -> Option<String> {
        self.cpuinfo().next()?.remove("model name")
    }

    /// The CPU's vendor, such as `intel`.
    pub fn vendor(&self) -> &'static str {
        self.first_core().vendor
    }

    /// The family that cache events are chosen for, such as `sapphirerapids`, or `unknown`.
    pub fn family(&self) -> &'static str {
        self.first_core().family
    }

    /// The PMUs inside the cores: none in most virtual machines, and one for each core type on a hybrid CPU.
    pub fn core_pmus(&self) -> &[Pmu] {
        self.core_pmus.get_or_init(|| {
            let names = self
                .pmu_names()
                .into_iter()
                .filter(|name| !Pmu::is_uncore_name(name));
            let mut pmus: Vec<_> = names
                .filter_map(|name| Pmu::open_core(self.path(PMUS).join(name)))
                .collect();
            pmus.sort_by_key(Pmu::kind);
            pmus
        })
    }

    /// The catalogue's entry for each of [`Machine::core_pmus`].
    pub fn cores(&self) -> &[Core] {
        self.cores.get_or_init(|| {
            let core_of = |pmu: &Pmu| match self.core_pmus() {
                [_] => Core::of(self.cpu_id(), pmu.name()),
                _ => Core::of(
                    self.first_id_among(pmu.cpus()).as_ref().or(self.cpu_id()),
                    pmu.name(),
                ),
            };
            self.core_pmus().iter().map(core_of).collect()
        })
    }

    /// The names of all PMUs, in order.
    pub fn pmu_names(&self) -> Vec<String> {
        list(&self.path(PMUS))
    }

    /// The PMU of that name.
    pub fn pmu(&self, name: &str) -> Option<Pmu> {
        Pmu::open(self.path(PMUS).join(name))
    }

    /// The CPUs that are online now.
    pub fn online_cpus(&self) -> io::Result<Vec<u32>> {
        let path = self.path(CPUS).join("online");
        fs::read_to_string(&path)
            .and_then(|text| parse_cpu_list(&text).map_err(io::Error::other))
            .map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot read {}: {error}", path.display()),
                )
            })
    }

    /// Whether cores run more than one thread.
    pub fn smt(&self) -> bool {
        self.read(&format!("{CPUS}/smt/active"))
            .is_some_and(|active| active == "1")
    }

    /// Whether the NMI watchdog is on, which takes a cycle counter.
    pub fn nmi_watchdog(&self) -> bool {
        self.read("proc/sys/kernel/nmi_watchdog")
            .is_some_and(|on| on == "1")
    }

    /// Whether KVM hands the PMU itself to its guests.
    pub(crate) fn has_mediated_pmu(&self) -> bool {
        ["kvm_intel", "kvm_amd"].iter().any(|module| {
            self.read(&format!(
                "sys/module/{module}/parameters/enable_mediated_pmu"
            ))
            .is_some_and(|on| on == "Y")
        })
    }

    /// `kernel.perf_event_paranoid`. `None` if the kernel has no perf events.
    pub fn paranoid(&self) -> Option<i32> {
        self.read("proc/sys/kernel/perf_event_paranoid")?
            .parse()
            .ok()
    }

    /// The kernel's release, as `uname -r` prints it.
    pub fn kernel_release(&self) -> Option<String> {
        self.read("proc/sys/kernel/osrelease")
    }

    /// Whether the kernel describes its own types, which the eBPF programs need.
    pub fn has_btf(&self) -> bool {
        self.path("sys/kernel/btf/vmlinux").exists()
    }

    /// A number that differs each time a CPU comes online, because the kernel makes this folder anew. Unlike reading
    /// a counter, asking does not interrupt the CPU.
    pub(crate) fn hotplug_generation(&self, cpu: u32) -> Option<u64> {
        fs::metadata(self.path(&format!("{CPUS}/cpu{cpu}/topology")))
            .ok()
            .map(|folder| folder.ino())
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    fn read(&self, relative: &str) -> Option<String> {
        read(&self.path(relative))
    }

    fn first_core(&self) -> Core {
        self.cores()
            .first()
            .copied()
            .unwrap_or_else(|| Core::all_of(self.cpu_id())[0])
    }

    fn cpuinfo(&self) -> impl Iterator<Item = cpu_id::Stanza> {
        File::open(self.path("proc/cpuinfo"))
            .into_iter()
            .flat_map(|file| cpu_id::stanzas(BufReader::new(file)))
    }

    fn first_id_among(&self, cpus: Option<Vec<u32>>) -> Option<CpuId> {
        let number = |stanza: &cpu_id::Stanza| stanza.get("processor")?.parse().ok();
        let wanted = |stanza: &_| {
            cpus.as_ref()
                .is_none_or(|cpus| number(stanza).is_some_and(|n| cpus.contains(&n)))
        };
        CpuId::from_stanza(&self.cpuinfo().find(wanted)?)
    }
}

/// A small file's text, trimmed.
pub(crate) fn read(path: &Path) -> Option<String> {
    fs::read_to_string(path)
        .ok()
        .map(|text| text.trim().to_owned())
}

/// A decimal number, or one in hex after `0x`.
pub(crate) fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The names in a folder, in order.
pub(crate) fn list(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}
