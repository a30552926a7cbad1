//! The eight bytes with which every record starts.

use super::error::{Error, damaged};

pub(super) struct Header {
    pub kind: u32,
    pub misc: u16,
    pub body_bytes: usize,
}

impl Header {
    pub const BYTES: usize = 8;

    pub fn parse([a, b, c, d, e, f, g, h]: [u8; Self::BYTES]) -> Result<Self, Error> {
        let body_bytes = usize::from(u16::from_le_bytes([g, h])).checked_sub(Self::BYTES);
        let body_bytes =
            body_bytes.ok_or_else(|| damaged("a record is shorter than its header"))?;
        Ok(Self {
            kind: u32::from_le_bytes([a, b, c, d]),
            misc: u16::from_le_bytes([e, f]),
            body_bytes,
        })
    }

    /// Takes the first record off `bytes`, if they hold all of it.
    pub fn take<'a>(bytes: &mut &'a [u8]) -> Result<Option<(Self, &'a [u8])>, Error> {
        let Some(header) = bytes.first_chunk() else {
            return Ok(None);
        };
        let header = Self::parse(*header)?;
        Ok(bytes
            .split_off(..Self::BYTES + header.body_bytes)
            .map(|record| (header, &record[Self::BYTES..])))
    }
}
