//! The rings in which the kernel leaves records and AUX data.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, slice};

use rustix::param::page_size;

use super::mapping::Mapping;
use super::{Clock, EventFd};

/// An event's data ring, and its AUX ring if it has one.
#[derive(Debug)]
pub struct Ring {
    // The kernel wants the AUX area unmapped first.
    aux: Option<Mapping>,
    main: Mapping,
    /// Room to join a record that wraps around the ring's end.
    joined: Vec<u8>,
}

impl Ring {
    /// Maps the rings. Each size is a power of two of pages; `aux_bytes` may also be 0.
    pub fn map(event: &EventFd, data_bytes: usize, aux_bytes: usize) -> io::Result<Self> {
        let main = Mapping::new(event, 0, page_size() + data_bytes)?;
        let mut aux = None;
        if aux_bytes > 0 {
            // SAFETY: the control page is mapped, and these two fields are for user space to set.
            unsafe {
                (*main.control()).aux_offset = main.length() as u64;
                (*main.control()).aux_size = aux_bytes as u64;
            }
            aux = Some(Mapping::new(event, main.length(), aux_bytes)?);
        }
        Ok(Self {
            aux,
            main,
            joined: Vec::new(),
        })
    }

    /// How the CPU's ticks relate to the times in records, if the kernel says.
    pub fn clock(&self) -> Option<Clock> {
        self.main.exists().then(|| Clock::read(&self.main))?
    }

    /// Passes each waiting record's type, flags and body to `each`. A range of AUX data that it takes, and all before
    /// that, goes back to the kernel when it returns. A forked child gets no records.
    pub fn drain(&mut self, mut each: impl FnMut(u32, u16, &[u8], &mut AuxReader<'_>)) {
        if !self.main.exists() {
            return;
        }
        let control = self.main.control();
        // SAFETY: the words are aligned and outlive this call, and the kernel accesses them atomically.
        let [head, tail, aux_head, aux_tail] = unsafe {
            [
                &raw mut (*control).data_head,
                &raw mut (*control).data_tail,
                &raw mut (*control).aux_head,
                &raw mut (*control).aux_tail,
            ]
            .map(|word| AtomicU64::from_ptr(word))
        };
        let data = Area {
            start: self.main.start().wrapping_add(page_size()),
            size: self.main.length() - page_size(),
        };
        let aux_area = self.aux.as_ref().map(|aux| Area {
            start: aux.start(),
            size: aux.length(),
        });
        let mut unread = tail.load(Ordering::Relaxed)..head.load(Ordering::Acquire);
        while !unread.is_empty() {
            // SAFETY: the kernel leaves the bytes from the tail to the head alone. Records are aligned to 8 bytes, so
            // a header never wraps.
            let [header, _] = unsafe { data.pieces(unread.start..unread.start + 8) };
            let kind = u32::from_ne_bytes([header[0], header[1], header[2], header[3]]);
            let misc = u16::from_ne_bytes([header[4], header[5]]);
            let end = unread.start + u64::from(u16::from_ne_bytes([header[6], header[7]]));
            assert!(
                end >= unread.start + 8 && end <= unread.end,
                "the kernel wrote a record of an impossible size"
            );
            // SAFETY: as above.
            let record = match unsafe { data.pieces(unread.start..end) } {
                [whole, []] => whole,
                [first, second] => {
                    self.joined.clear();
                    self.joined.extend_from_slice(first);
                    self.joined.extend_from_slice(second);
                    &self.joined
                }
            };
            let aux_unread = aux_tail.load(Ordering::Relaxed)..aux_head.load(Ordering::Acquire);
            let mut aux = AuxReader {
                area: aux_area.as_ref(),
                unread: aux_unread,
                read_to: None,
            };
            each(kind, misc, &record[8..], &mut aux);
            if let Some(position) = aux.read_to {
                aux_tail.store(position, Ordering::Release);
            }
            unread.start = end;
            tail.store(end, Ordering::Release);
        }
    }
}

/// Lends the bytes that an AUX record announces.
pub struct AuxReader<'a> {
    area: Option<&'a Area>,
    unread: Range<u64>,
    read_to: Option<u64>,
}

impl AuxReader<'_> {
    /// The bytes before and after the ring's end. Both are empty if the range is not waiting in the ring.
    pub fn take(&mut self, range: Range<u64>) -> [&[u8]; 2] {
        let waiting = self.unread.start <= range.start
            && range.start <= range.end
            && range.end <= self.unread.end;
        let Some(area) = self.area.filter(|_| waiting) else {
            return [&[], &[]];
        };
        self.read_to = Some(range.end);
        // SAFETY: the range is between the tail and the head, and the tail moves only after this borrow ends.
        unsafe { area.pieces(range) }
    }
}

struct Area {
    start: *const u8,
    size: usize,
}

impl Area {
    /// # Safety
    /// The kernel must not write to the range while the result is in use.
    unsafe fn pieces(&self, range: Range<u64>) -> [&[u8]; 2] {
        let offset = range.start as usize & (self.size - 1);
        let length = ((range.end - range.start) as usize).min(self.size);
        let first = length.min(self.size - offset);
        // SAFETY: both pieces lie inside the area, and the caller vouches that they stand still.
        unsafe {
            [
                slice::from_raw_parts(self.start.add(offset), first),
                slice::from_raw_parts(self.start, length - first),
            ]
        }
    }
}
