//! The map calls that aya lacks, or types too strictly for values whose size is chosen at load.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::{fs, io};

use aya::maps::MapData;
use bytemuck::Pod;

const UPDATE: libc::c_int = 2;
const DELETE: libc::c_int = 3;
const LOOKUP_BATCH: libc::c_int = 24;
const LOOKUP_AND_DELETE_BATCH: libc::c_int = 25;
/// A batch must hold a hash map's fullest bucket.
const BATCH_ENTRIES: usize = 64;

/// A map, with the sizes that the kernel reads and writes through the pointers that it is given.
pub struct RawMap {
    data: MapData,
    key_bytes: usize,
    value_bytes: usize,
    batch_entries: usize,
}

#[repr(C)]
struct ElementAttributes {
    map: u64,
    key: u64,
    value: u64,
    flags: u64,
}

#[repr(C)]
#[derive(Default)]
struct BatchAttributes {
    resume_from: u64,
    resume_at: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: u32,
    flags: [u64; 2],
}

impl RawMap {
    /// The map must not be a per-CPU one, whose values are larger than it says.
    pub fn new(data: MapData) -> Result<Self, aya::maps::MapError> {
        let info = data.info()?;
        let [key_bytes, value_bytes, entries] =
            [info.key_size(), info.value_size(), info.max_entries()].map(|it| it as usize);
        // One to spare, so that the first call also finds the end.
        Ok(Self {
            data,
            key_bytes,
            value_bytes,
            batch_entries: BATCH_ENTRIES.min(entries + 1),
        })
    }

    pub fn set(&self, index: u32, value: &[u8]) -> io::Result<()> {
        assert_eq!(value.len(), self.value_bytes);
        self.element(UPDATE, index, value.as_ptr() as u64)
    }

    /// Empties a slot of a perf event array.
    pub fn clear(&self, index: u32) -> io::Result<()> {
        self.element(DELETE, index, 0).or_else(|error| {
            if is_absent(&error) {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    /// The value of an array that has only one.
    pub fn only_value<T: Pod>(&self) -> io::Result<T> {
        let mut value = T::zeroed();
        self.for_each(|_, bytes| value = bytemuck::pod_read_unaligned(bytes))?;
        Ok(value)
    }

    pub fn memory_bytes(&self) -> u64 {
        memory_bytes(&self.data)
    }

    /// Visits each key and value.
    pub fn for_each(&self, visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        self.batches(LOOKUP_BATCH, visit)
    }

    /// Visits and removes each key and value of a hash map.
    pub fn drain(&self, visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        self.batches(LOOKUP_AND_DELETE_BATCH, visit)
    }

    fn element(&self, command: libc::c_int, index: u32, value: u64) -> io::Result<()> {
        assert_eq!(size_of_val(&index), self.key_bytes);
        let mut attributes = ElementAttributes {
            map: self.fd().into(),
            key: &raw const index as u64,
            value,
            flags: 0,
        };
        // SAFETY: the key and value have the map's sizes, and outlive the call.
        unsafe { bpf(command, &mut attributes) }
    }

    fn batches(&self, command: libc::c_int, mut visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        let mut keys = vec![0u8; self.batch_entries * self.key_bytes];
        let mut values = vec![0u8; self.batch_entries * self.value_bytes];
        let mut position = 0u64;
        let mut attributes = BatchAttributes {
            map: self.fd(),
            ..BatchAttributes::default()
        };
        loop {
            attributes.resume_at = &raw mut position as u64;
            (attributes.keys, attributes.values) =
                (keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64);
            attributes.count = self.batch_entries as u32;
            // SAFETY: the buffers hold `count` entries, and a position is no longer than a key.
            let is_last = match unsafe { bpf(command, &mut attributes) } {
                Err(error) if !is_absent(&error) => return Err(error),
                outcome => outcome.is_err(),
            };
            let entries = keys
                .chunks(self.key_bytes)
                .zip(values.chunks(self.value_bytes));
            entries
                .take(attributes.count as usize)
                .for_each(|(key, value)| visit(key, value));
            if is_last {
                return Ok(());
            }
            attributes.resume_from = attributes.resume_at;
        }
    }

    fn fd(&self) -> u32 {
        self.data.fd().as_fd().as_raw_fd() as u32
    }
}

/// The memory that the kernel says a map holds. Linux 5.11 to 6.3 give only an estimate for a full one.
pub fn memory_bytes(map: &MapData) -> u64 {
    let path = format!("/proc/self/fdinfo/{}", map.fd().as_fd().as_raw_fd());
    let info = fs::read_to_string(path).unwrap_or_default();
    let bytes = info.lines().find_map(|line| line.strip_prefix("memlock:"));
    bytes
        .and_then(|bytes| bytes.trim().parse().ok())
        .unwrap_or(0)
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

/// # Safety
/// `attributes` must be the command's part of `bpf_attr`, and its pointers valid for what the command does.
unsafe fn bpf<T>(command: libc::c_int, attributes: &mut T) -> io::Result<()> {
    // SAFETY: by the caller.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            std::ptr::from_mut(attributes),
            size_of::<T>(),
        )
    };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Hands freed memory back to the kernel. glibc keeps it otherwise, and parsing BTF takes more than a day's work does.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
