//! A set of a cache line's bytes.

use super::pair::Side;

/// A line has at most 256.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bytes([u128; 2]);

impl Bytes {
    pub(super) fn of(side: &Side) -> Self {
        Self([0, 128].map(|base| {
            let from = |byte: u16| u128::MAX.unbounded_shl(byte.saturating_sub(base).into());
            from(side.start) & !from(side.end)
        }))
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.0[0] |= other.0[0];
        self.0[1] |= other.0[1];
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.0[0] & other.0[0] != 0 || self.0[1] & other.0[1] != 0
    }

    pub fn contains(&self, byte: u16) -> bool {
        self.0[usize::from(byte / 128)] >> (byte % 128) & 1 == 1
    }
}
