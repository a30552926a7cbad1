//! What must be known of an event in order to parse its records.

use std::mem::offset_of;

use super::{Fields, Malformed};
use crate::sys::{Attr, abi};

/// `sample_id_all` among the flags that follow `read_format`.
const SAMPLE_ID_ALL: u64 = 1 << 18;

/// What must be known of an event in order to parse its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// What each sample holds.
    pub fields: Fields,
    /// Which user registers, as a mask of the kernel's `PERF_REG_*` numbers.
    pub user_registers: u64,
    /// Which registers at the event, likewise.
    pub event_registers: u64,
    /// The kernel's `read_format`.
    pub read_format: u64,
    /// The kernel's `branch_sample_type`.
    pub branch_format: u64,
    /// Whether records other than samples end with their [`Origin`](super::Origin).
    pub origin_on_all: bool,
}

impl Layout {
    /// Reads the bytes of a `perf_event_attr` of any age, as stored in a `perf.data` file of this byte order.
    pub fn from_attr(attr: &[u8]) -> Result<Self, Malformed> {
        if attr.len() < abi::PERF_ATTR_SIZE_VER0 as usize {
            return Err(Malformed::Attribute);
        }
        let word = |at: usize| {
            attr.get(at..)
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |word| u64::from_ne_bytes(*word))
        };
        let fields = Fields(word(offset_of!(Attr, sample_type)));
        if !Fields::KNOWN.contains(fields) {
            return Err(Malformed::UnknownFields(fields.0 & !Fields::KNOWN.0));
        }
        Ok(Self {
            fields,
            user_registers: word(offset_of!(Attr, sample_regs_user)),
            event_registers: word(offset_of!(Attr, sample_regs_intr)),
            read_format: word(offset_of!(Attr, read_format)),
            branch_format: word(offset_of!(Attr, branch_sample_type)),
            origin_on_all: word(offset_of!(Attr, _bitfield_1)) & SAMPLE_ID_ALL != 0,
        })
    }

    /// The id of the event that wrote a record. All events of one file keep it in the same place, so any of their
    /// layouts finds it.
    pub fn event_id(&self, kind: u32, body: &[u8]) -> Option<u64> {
        let (words, _) = body.as_chunks::<8>();
        let fixed = self.fields.contains(Fields::IDENTIFIER);
        if !fixed && !self.fields.contains(Fields::ID) {
            return None;
        }
        let others = |fields| {
            if fixed {
                0
            } else {
                self.fields.count_of(fields)
            }
        };
        let place = if kind == abi::PERF_RECORD_SAMPLE {
            others(Fields::IP | Fields::THREAD | Fields::TIME | Fields::ADDRESS)
        } else if self.has_trailer(kind) {
            words
                .len()
                .checked_sub(1 + others(Fields::STREAM_ID | Fields::CPU))?
        } else {
            return None;
        };
        words.get(place).copied().map(u64::from_ne_bytes)
    }

    pub(super) fn has_trailer(&self, kind: u32) -> bool {
        /// From here on, records are the `perf` tool's own.
        const FIRST_TOOL_RECORD: u32 = 64;
        self.origin_on_all && kind < FIRST_TOOL_RECORD
    }

    pub(super) fn trailer_bytes(&self) -> usize {
        8 * self.fields.count_of(Fields::ORIGIN)
    }
}
