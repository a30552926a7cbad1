//! What an SPE record's data source means. Each family of cores has its own table, and their values collide.

use super::packet::Record;
use crate::sample::{Place, Served};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Table {
    Neoverse,
    HiSilicon,
    AmpereOne,
    #[default]
    Unknown,
}

impl Table {
    pub fn for_midr(midr: u64) -> Self {
        match (midr >> 24 & 0xff, midr >> 4 & 0xfff) {
            // Neoverse N1, V1, N2, V2, V3AE, V3 and N3
            (0x41, 0xd0c | 0xd40 | 0xd49 | 0xd4f | 0xd83 | 0xd84 | 0xd8e) => Self::Neoverse,
            // Cortex-X1C, X3, A720, X4, X925 and A725, and Microsoft's Cobalt 100, which is an N2
            (0x41, 0xd4c | 0xd4e | 0xd81 | 0xd82 | 0xd85 | 0xd87) | (0x6d, 0xd49) => Self::Neoverse,
            (0x48, 0xd06) => Self::HiSilicon,
            (0xc0, 0xac3 | 0xac4) => Self::AmpereOne,
            _ => Self::Unknown,
        }
    }

    /// From a MIDR as sysfs and perf write it.
    pub fn for_midr_text(text: &str) -> Option<Self> {
        u64::from_str_radix(text.trim().strip_prefix("0x")?, 16)
            .ok()
            .map(Self::for_midr)
    }

    pub(super) fn served(self, record: &Record) -> Option<Served> {
        record
            .source
            .and_then(|source| self.look_up(source))
            .or_else(|| from_events(record.events))
    }

    fn look_up(self, source: u16) -> Option<Served> {
        use Place::*;
        let place = match (self, source) {
            (Self::Neoverse, 0) | (Self::HiSilicon, 18) | (Self::AmpereOne, 8) => L1,
            (Self::Neoverse, 8) | (Self::HiSilicon, 16 | 17) | (Self::AmpereOne, 9) => L2,
            (Self::Neoverse, 11) | (Self::HiSilicon, 2 | 3) | (Self::AmpereOne, 3) => Llc,
            (Self::Neoverse, 9 | 10 | 12)
            | (Self::HiSilicon, 0 | 1 | 4 | 5)
            | (Self::AmpereOne, 0) => PeerCache,
            (Self::Neoverse, 13) | (Self::HiSilicon, 6 | 7) | (Self::AmpereOne, 5) => RemoteCache,
            (Self::Neoverse, 14) | (Self::HiSilicon, 8) | (Self::AmpereOne, 7) => LocalMemory,
            (Self::HiSilicon, 9) => RemoteMemory,
            (Self::HiSilicon, 13) => Uncached,
            _ => return None,
        };
        Some(Served {
            place,
            modified: self == Self::HiSilicon && matches!(source, 1 | 3 | 5 | 7 | 17),
        })
    }
}

/// The architecture's own events say less, but mean the same on every core.
fn from_events(events: u64) -> Option<Served> {
    let [
        l1,
        l1_miss,
        llc,
        llc_miss,
        remote,
        l2,
        l2_miss,
        modified,
        snooped,
    ] = [2, 3, 8, 9, 10, 19, 20, 21, 23].map(|bit| events >> bit & 1 == 1);
    let place = match () {
        () if l1 && !l1_miss => return Some(Served::clean(Place::L1)),
        () if snooped && remote => Place::RemoteCache,
        () if snooped => Place::PeerCache,
        () if l2 && !l2_miss => Place::L2,
        () if remote => Place::RemoteMemory,
        () if llc_miss => Place::LocalMemory,
        () if llc => Place::Llc,
        () => return None,
    };
    Some(Served {
        place,
        modified: modified && snooped,
    })
}
