//! Cuts a recording's data into records, through compression and past the payloads that trail some of them.

use std::io::{self, BufRead, Read};

use zstd::stream::raw::{Decoder, Operation};

use super::contents::Contents;
use super::cursor::Cursor;
use super::error::{Error, damaged};
use super::header::Header;

const TRACING_DATA: u32 = 66;
const AUXTRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_PADDED: u32 = 83;

pub(super) fn read(mut input: impl BufRead, contents: &mut Contents) -> Result<(), Error> {
    let cut_short = || damaged("one of perf's own records is cut short");
    let (mut header, mut buffer) = ([0; Header::BYTES], vec![0; u16::MAX.into()]);
    let mut inflater = Inflater {
        decoder: Decoder::new()?,
        pending: Vec::new(),
    };
    while !input.fill_buf()?.is_empty() {
        input.read_exact(&mut header)?;
        let header = Header::parse(header)?;
        let body = &mut buffer[..header.body_bytes];
        input.read_exact(body)?;
        let mut fields = Cursor(body);
        match header.kind {
            COMPRESSED => inflater.add(body, contents)?,
            COMPRESSED_PADDED => {
                let data = fields
                    .u64()
                    .and_then(|size| fields.bytes(size.try_into().ok()?));
                inflater.add(data.ok_or_else(cut_short)?, contents)?;
            }
            TRACING_DATA => _ = payload(&mut input, fields.u32().ok_or_else(cut_short)?.into())?,
            AUXTRACE => {
                let [size, _, _, index_and_tid, cpu] = fields.words().ok_or_else(cut_short)?;
                let [tid, cpu] = [(index_and_tid >> 32) as u32, cpu as u32]
                    .map(|id| (id != u32::MAX).then_some(id));
                contents.add_trace(&payload(&mut input, size)?, cpu, tid);
            }
            _ => contents.add_record(&header, body)?,
        }
    }
    if inflater.pending.is_empty() {
        Ok(())
    } else {
        Err(Error::Truncated)
    }
}

/// Grows with what is there, not with what the record claims.
fn payload(input: &mut impl Read, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if input.take(size).read_to_end(&mut bytes)? as u64 == size {
        Ok(bytes)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// All compressed records form one zstd stream, whose records may straddle them.
struct Inflater {
    decoder: Decoder<'static>,
    pending: Vec<u8>,
}

impl Inflater {
    fn add(&mut self, mut compressed: &[u8], contents: &mut Contents) -> Result<(), Error> {
        let mut output = [0; 16 << 10];
        loop {
            let progress = self
                .decoder
                .run_on_buffers(compressed, &mut output)
                .map_err(damaged)?;
            if progress.bytes_read + progress.bytes_written == 0 {
                return Ok(());
            }
            compressed = &compressed[progress.bytes_read..];
            self.pending.extend(&output[..progress.bytes_written]);
            let mut rest = &self.pending[..];
            while let Some((header, body)) = Header::take(&mut rest)? {
                contents.add_record(&header, body)?;
            }
            self.pending.drain(..self.pending.len() - rest.len());
        }
    }
}
