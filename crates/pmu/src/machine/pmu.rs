//! One PMU's folder in sysfs.

use std::path::PathBuf;

use super::{list, parse_cpu_list, read};

/// How the names of PMUs outside the cores begin.
const UNCORE: &str =
    "uncore cstate_ power amd_l3 amd_df amd_umc amd_iommu arm_cmn arm_dsu arm_cspmu smmuv3_ hisi_";

/// A source of perf events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pmu {
    folder: PathBuf,
    name: String,
    kind: u32,
}

impl Pmu {
    pub(super) fn open(folder: PathBuf) -> Option<Self> {
        let kind = read(&folder.join("type"))?.parse().ok()?;
        Some(Self {
            name: folder.file_name()?.to_str()?.to_owned(),
            kind,
            folder,
        })
    }

    pub(super) fn open_core(folder: PathBuf) -> Option<Self> {
        (folder.ends_with("cpu") || folder.join("cpus").exists()).then(|| Self::open(folder))?
    }

    /// Its name, such as `cpu_atom`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The `type` that its events are opened with.
    pub fn kind(&self) -> u32 {
        self.kind
    }

    /// The CPUs that have it now, or `None` if all do. Intel's hybrid PMUs leave out CPUs that are offline.
    pub fn cpus(&self) -> Option<Vec<u32>> {
        parse_cpu_list(&self.read("cpus")?).ok()
    }

    /// The first of these CPUs that has it now.
    pub fn first_of(&self, cpus: &[u32]) -> Option<u32> {
        let own = self.cpus();
        cpus.iter()
            .copied()
            .find(|&cpu| covers(own.as_deref(), Some(cpu)))
    }

    /// A file of its folder, such as `caps/max_precise`, trimmed.
    pub fn read(&self, file: &str) -> Option<String> {
        read(&self.folder.join(file))
    }

    /// The names of the events that the kernel lists for it.
    pub fn aliases(&self) -> Vec<String> {
        let mut names = list(&self.folder.join("events"));
        // `NAME.scale` and `NAME.unit` describe an event.
        names.retain(|name| !name.contains('.'));
        names
    }

    /// The names of the fields in its events' encoding.
    pub fn terms(&self) -> Vec<String> {
        list(&self.folder.join("format"))
    }

    /// Whether it counts for a part of the chip that several CPUs share, and so cannot follow a task.
    pub fn is_uncore(&self) -> bool {
        Self::is_uncore_name(&self.name) || self.folder.join("cpumask").exists()
    }

    pub(crate) fn is_uncore_name(name: &str) -> bool {
        UNCORE.split(' ').any(|start| name.starts_with(start))
    }
}

/// Whether a PMU with these [`Pmu::cpus`] counts on one CPU, or without one, on any. A hybrid model that was made
/// without small cores still has their PMU, whose events fail to open with ENOMEM.
pub(crate) fn covers(cpus: Option<&[u32]>, cpu: Option<u32>) -> bool {
    cpus.is_none_or(|cpus| cpu.map_or(!cpus.is_empty(), |cpu| cpus.contains(&cpu)))
}
