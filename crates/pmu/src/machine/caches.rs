//! The sizes of the data caches, and which CPUs share the last one.

use super::{CPUS, Machine, list, parse_cpu_list, read};

/// A cache that holds data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Cache {
    /// 1 for the cache nearest to the core.
    pub level: u8,
    /// The size of one instance.
    pub bytes: usize,
}

impl Machine {
    /// The first CPU's data caches, nearest first. Empty where the firmware does not describe them.
    pub fn caches(&self) -> Vec<Cache> {
        self.caches_of(0)
    }

    /// One CPU's data caches, which differ between the core types of a hybrid CPU.
    pub fn caches_of(&self, cpu: u32) -> Vec<Cache> {
        let folder = self.path(&format!("{CPUS}/cpu{cpu}/cache"));
        let cache = |index: &String| {
            let field = |name| read(&folder.join(index).join(name));
            field("type").filter(|kind| kind != "Instruction")?;
            let kibibytes: usize = field("size")?.strip_suffix('K')?.parse().ok()?;
            Some(Cache {
                level: field("level")?.parse().ok()?,
                bytes: kibibytes << 10,
            })
        };
        let mut caches: Vec<_> = list(&folder).iter().filter_map(cache).collect();
        caches.sort();
        caches
    }

    /// A CPU's LLC domain, named by the lowest online CPU that shares its last-level cache. Where the firmware
    /// describes no cache, the package stands in. `None` for a CPU that is offline.
    pub fn llc_domain(&self, cpu: u32) -> Option<u32> {
        let folder = self.path(&format!("{CPUS}/cpu{cpu}"));
        let caches = folder.join("cache");
        let level_and_cpus = |index: &String| {
            let field = |name| read(&caches.join(index).join(name));
            Some((
                field("level")?.parse::<u8>().ok()?,
                field("shared_cpu_list")?,
            ))
        };
        let last = list(&caches).iter().filter_map(level_and_cpus).max();
        let cpus = match last {
            Some((_, cpus)) => cpus,
            None => read(&folder.join("topology/package_cpus_list"))?,
        };
        parse_cpu_list(&cpus).ok()?.into_iter().min()
    }

    /// The bytes in a cache line; 64 where the firmware does not say.
    pub fn line_size(&self) -> usize {
        let size = self.read(&format!("{CPUS}/cpu0/cache/index0/coherency_line_size"));
        size.and_then(|size| size.parse().ok())
            .filter(|size: &usize| size.is_power_of_two())
            .unwrap_or(64)
    }
}
