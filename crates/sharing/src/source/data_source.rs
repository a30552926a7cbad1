//! Decodes `perf_mem_data_src`, in which the kernel describes a sampled load or store.

use crate::sample::{Direction, Place, Served};

#[derive(Clone, Copy)]
pub(super) struct DataSource(pub u64);

impl DataSource {
    fn field(self, first_bit: u32, bits: u32) -> u64 {
        self.0 >> first_bit & ((1 << bits) - 1)
    }

    /// Absent if the sample is not of a load or a store.
    pub fn direction(self) -> Option<Direction> {
        let (load, store, locked) = (
            self.field(1, 1) == 1,
            self.field(2, 1) == 1,
            self.field(25, 1) == 1,
        );
        match (load, store) {
            (false, false) => None,
            (true, false) if !locked => Some(Direction::Load),
            (false, true) if !locked => Some(Direction::Store),
            _ => Some(Direction::Update),
        }
    }

    /// Absent for a store, and for a load of which the hardware knows only where it missed.
    pub fn served(self) -> Option<Served> {
        const HIT: u64 = 0x2;
        const MISS: u64 = 0x4;
        const SAME_NODE: u64 = 1;
        let (is_load, flags) = (self.field(1, 1) == 1, self.field(5, 14));
        if !is_load || flags & (HIT | MISS) == MISS {
            return None;
        }
        let (modified, from_peer) = (self.field(23, 1) == 1, self.field(38, 2) != 0);
        // AMD calls another CCX remote even on the same node.
        let (flagged_remote, same_node) = (self.field(37, 1) == 1, self.field(43, 3) == SAME_NODE);
        let place = match flagged_place(flags).or(numbered_place(self.field(33, 4)))? {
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
    fn a_locked_load_also_stores_and_not_available_is_no_access() {
        assert_eq!(
            DataSource(0x102_6a10_0142).direction(),
            Some(Direction::Update)
        );
        assert_eq!(
            DataSource(0x102_6810_0142).direction(),
            Some(Direction::Load)
        );
        assert_eq!(DataSource(0x508_0144).direction(), Some(Direction::Store));
        assert_eq!(DataSource(0x508_0021).direction(), None);
        assert_eq!(DataSource(0x1e_0508_0021).direction(), None);
    }
}
