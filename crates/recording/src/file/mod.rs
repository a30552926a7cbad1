//! Reads a `perf.data` recording, in its file or its pipe form, without holding it in memory.

mod contents;
mod cursor;
mod error;
mod header;
mod item;
mod stream;

use std::io::{BufReader, Read, Seek, SeekFrom};

use self::contents::Contents;
use self::cursor::Cursor;
pub use self::error::Error;
use self::error::damaged;
pub use self::item::Item;

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;

/// Visits all that `perf record` wrote. The pipe form is read without seeking.
pub fn read(input: impl Read + Seek, mut visit: impl FnMut(Item)) -> Result<(), Error> {
    let mut input = BufReader::with_capacity(256 << 10, input);
    let mut start = Vec::new();
    input
        .by_ref()
        .take(PIPE_HEADER_BYTES)
        .read_to_end(&mut start)?;
    let mut start = Cursor(
        start
            .strip_prefix(b"PERFILE2")
            .ok_or(Error::NotARecording)?,
    );
    let mut contents = Contents::new(&mut visit);
    match start.u64().ok_or(Error::Truncated)? {
        PIPE_HEADER_BYTES => stream::read(input, &mut contents)?,
        FILE_HEADER_BYTES => {
            let data_bytes = read_index(&mut input, &mut contents)?;
            stream::read(input.take(data_bytes), &mut contents)?;
        }
        size => return Err(damaged(format_args!("its header claims {size} bytes"))),
    }
    contents.finish();
    Ok(())
}

/// Far above the events' ids and the list of programs of the largest machines.
const MAX_INDEX_BYTES: u64 = 256 << 20;

/// Reads the file form's events and features, leaves `input` at its records, and returns their length.
fn read_index(input: &mut (impl Read + Seek), contents: &mut Contents) -> Result<u64, Error> {
    let length = input.seek(SeekFrom::End(0))?;
    let end_of = |(offset, size): (u64, u64)| {
        offset
            .checked_add(size)
            .filter(|&end| end <= length)
            .ok_or(Error::Truncated)
    };
    let mut budget = MAX_INDEX_BYTES;
    let mut section = |(offset, size): (u64, u64)| -> Result<Vec<u8>, Error> {
        end_of((offset, size))?;
        budget = budget
            .checked_sub(size)
            .ok_or_else(|| damaged("its headers are over 256 MiB"))?;
        let mut bytes = vec![0; size as usize];
        input.seek(SeekFrom::Start(offset))?;
        input.read_exact(&mut bytes)?;
        Ok(bytes)
    };
    let header = section((PIPE_HEADER_BYTES, FILE_HEADER_BYTES - PIPE_HEADER_BYTES))?;
    let [
        attr_bytes,
        attrs_at,
        attrs_bytes,
        data_at,
        data_bytes,
        _,
        _,
        features @ ..,
    ] = Cursor(&header).words::<11>().ok_or(Error::Truncated)?;
    // perf fills this in last.
    if data_bytes == 0 {
        return Err(Error::Truncated);
    }

    for entry in section((attrs_at, attrs_bytes))?.chunks(attr_bytes.max(1) as usize) {
        let (attr, ids) = entry
            .split_last_chunk::<16>()
            .ok_or_else(|| damaged("an event's description is cut short"))?;
        let [at, size] = Cursor(ids).words().ok_or(Error::Truncated)?;
        contents.add_event(attr, &section((at, size))?)?;
    }

    let present: Vec<u64> = (0..256)
        .filter(|&bit| features[bit as usize / 64] >> (bit % 64) & 1 == 1)
        .collect();
    let table = section((end_of((data_at, data_bytes))?, 16 * present.len() as u64))?;
    let mut table = Cursor(&table);
    for feature in present {
        let [at, size] = table.words().ok_or(Error::Truncated)?;
        contents.add_feature(feature, &section((at, size))?)?;
    }
    input.seek(SeekFrom::Start(data_at))?;
    Ok(data_bytes)
}
