//! Decodes `perf_mem_data_src`, in which the kernel describes a sampled load or store.

use serde::Serialize;

/// Where a load found its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Served {
    /// The cache or memory that answered.
    pub place: Place,
    /// Whether another core had modified the line (a HITM). Some CPUs never tell.
    pub modified: bool,
}

impl Served {
    /// From a line that no other core had modified.
    pub fn clean(place: Place) -> Self {
        Self {
            place,
            modified: false,
        }
    }

    /// Whether the hardware saw the line move between cores.
    pub fn is_snoop(self) -> bool {
        self.modified || matches!(self.place, Place::PeerCache | Place::RemoteCache)
    }
}

/// A cache or a memory, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// The core's first-level cache.
    L1,
    /// A miss that an earlier access had already started.
    FillBuffer,
    /// The core's second-level cache.
    L2,
    /// The last-level cache.
    Llc,
    /// The cache of another core on the same node.
    PeerCache,
    /// A cache on another node.
    RemoteCache,
    /// Memory on the same node.
    LocalMemory,
    /// Memory on another node.
    RemoteMemory,
    /// A device, or uncached memory.
    Uncached,
}

/// The kernel's `perf_mem_data_src`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataSource(pub u64);

/// Among the flags of the level.
const LEVEL_HIT: u64 = 0x2;
const LEVEL_MISS: u64 = 0x4;

impl DataSource {
    fn field(self, first_bit: u32, bits: u32) -> u64 {
        self.0 >> first_bit & ((1 << bits) - 1)
    }

    /// Whether the sample is of a load.
    pub fn is_load(self) -> bool {
        self.field(1, 1) == 1
    }

    /// Whether it is of a store.
    pub fn is_store(self) -> bool {
        self.field(2, 1) == 1
    }

    /// Whether it is of an atomic operation.
    pub fn is_locked(self) -> bool {
        self.field(25, 1) == 1
    }

    fn level_flags(self) -> u64 {
        self.field(5, 14)
    }

    /// Old kernels fill in only the flags, and some new PMUs only the number.
    fn level(self) -> Option<Place> {
        flagged_place(self.level_flags()).or(numbered_place(self.field(33, 4)))
    }

    /// Whether the access was served by the first-level cache. `None` if the PMU does not say.
    pub fn hit_l1(self) -> Option<bool> {
        if self.level_flags() & LEVEL_MISS != 0 {
            return Some(false);
        }
        self.level().map(|place| place == Place::L1)
    }

    /// Absent for a store, and for a load of which the hardware knows only where it missed.
    pub fn served(self) -> Option<Served> {
        const SAME_NODE: u64 = 1;
        if !self.is_load() || self.level_flags() & (LEVEL_HIT | LEVEL_MISS) == LEVEL_MISS {
            return None;
        }
        let (modified, from_peer) = (self.field(23, 1) == 1, self.field(38, 2) != 0);
        // AMD calls another CCX remote even on the same node.
        let (flagged_remote, same_node) = (self.field(37, 1) == 1, self.field(43, 3) == SAME_NODE);
        let place = match self.level()? {
            Place::RemoteCache if same_node => Place::PeerCache,
            Place::Llc | Place::PeerCache if flagged_remote && !same_node => Place::RemoteCache,
            Place::Llc if flagged_remote => Place::PeerCache,
            Place::LocalMemory if flagged_remote && !same_node => Place::RemoteMemory,
            Place::L2 | Place::Llc if modified || from_peer => Place::PeerCache,
            place => place,
        };
        Some(Served { place, modified })
    }
}

/// The older field, and the only one on old kernels. Zen 2 sets both L3 and a remote cache for a local one.
fn flagged_place(flags: u64) -> Option<Place> {
    const PLACES: [(u64, Place); 8] = [
        (0x8, Place::L1),
        (0x10, Place::FillBuffer),
        (0x20, Place::L2),
        (0x40, Place::Llc),
        (0x80, Place::LocalMemory),
        (0x300, Place::RemoteMemory),
        (0xc00, Place::RemoteCache),
        (0x3000, Place::Uncached),
    ];
    PLACES
        .into_iter()
        .find(|(bits, _)| flags & bits != 0)
        .map(|(_, place)| place)
}

fn numbered_place(number: u64) -> Option<Place> {
    match number {
        1 | 7 => Some(Place::L1),
        5 | 12 => Some(Place::FillBuffer),
        2 => Some(Place::L2),
        3 | 4 | 6 => Some(Place::Llc),
        11 => Some(Place::PeerCache),
        9 | 13 | 14 => Some(Place::LocalMemory),
        8 | 10 => Some(Place::Uncached),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: u64 = 2;
    const HIT: u64 = 2 << 5;
    const HITM: u64 = 0x10 << 19;
    const REMOTE: u64 = 1 << 37;
    const PEER: u64 = 2 << 38;

    #[test]
    fn each_vendors_encoding_gives_its_place() {
        let (flag, number, hops) = (
            |bits: u64| bits << 5,
            |level: u64| level << 33,
            |hops: u64| hops << 43,
        );
        let cases = [
            ("Linux 4.4", 0x6810_0142, Place::L1, false),
            (
                "Skylake fill buffer",
                0x118_6810_0242,
                Place::FillBuffer,
                false,
            ),
            ("Skylake L3", 0x106_6810_0842, Place::Llc, false),
            (
                "Skylake local HITM",
                LOAD | HIT | flag(0x40) | number(3) | HITM,
                Place::PeerCache,
                true,
            ),
            (
                "Skylake remote HITM",
                LOAD | HIT | number(11) | REMOTE | HITM,
                Place::RemoteCache,
                true,
            ),
            (
                "Skylake remote memory",
                LOAD | HIT | number(13) | REMOTE,
                Place::RemoteMemory,
                false,
            ),
            (
                "Haswell remote HITM",
                LOAD | HIT | flag(0x400) | HITM,
                Place::RemoteCache,
                true,
            ),
            (
                "Zen 2 local HITM",
                LOAD | HIT | flag(0x440) | HITM,
                Place::PeerCache,
                true,
            ),
            (
                "Zen 4 near CCX",
                LOAD | HIT | flag(0x400) | number(11) | REMOTE | hops(1),
                Place::PeerCache,
                false,
            ),
            (
                "Zen 4 far CCX",
                LOAD | HIT | flag(0x800) | number(11) | REMOTE | hops(2),
                Place::RemoteCache,
                false,
            ),
            (
                "Neoverse peer core",
                LOAD | HIT | flag(0x20) | number(2) | PEER,
                Place::PeerCache,
                false,
            ),
            (
                "level number alone",
                LOAD | flag(1) | number(13),
                Place::LocalMemory,
                false,
            ),
        ];
        for (name, bits, place, modified) in cases {
            assert_eq!(
                DataSource(bits).served(),
                Some(Served { place, modified }),
                "{name}"
            );
        }
        assert_eq!(
            DataSource(LOAD | flag(0x44) | number(3)).served(),
            None,
            "an L3 miss"
        );
        assert_eq!(DataSource(4 | HIT | flag(8)).served(), None, "a store");
    }

    #[test]
    fn loads_stores_and_atomics_are_told_apart() {
        let kind = |bits| {
            let source = DataSource(bits);
            (source.is_load(), source.is_store(), source.is_locked())
        };
        assert_eq!(kind(0x102_6a10_0142), (true, false, true));
        assert_eq!(kind(0x102_6810_0142), (true, false, false));
        assert_eq!(kind(0x508_0144), (false, true, false));
        assert_eq!(kind(0x1e_0508_0021), (false, false, false));
    }

    #[test]
    fn a_first_level_hit_is_known_from_either_level_field() {
        assert_eq!(DataSource(0x6810_0142).hit_l1(), Some(true));
        assert_eq!(
            DataSource(0x6810_0242).hit_l1(),
            Some(false),
            "the line fill buffer"
        );
        assert_eq!(DataSource(1 << 33 | 2).hit_l1(), Some(true));
        assert_eq!(DataSource(13 << 33 | 2).hit_l1(), Some(false));
        assert_eq!(
            DataSource(1 << 33 | 0x184).hit_l1(),
            Some(false),
            "a store that missed"
        );
        assert_eq!(DataSource(0x0508_0021).hit_l1(), None);
        assert_eq!(DataSource(0x1e_0508_0021).hit_l1(), None);
    }
}
