//! Compresses scrapes and pushes.

use std::io;

use flate2::{Compress, Compression, FlushCompress};

/// zlib moves its window, and every entry of its hash table, for each 32 KiB past the first 64. A release build is
/// optimised for size and does not vectorise that, so it would take a fifth of a scrape. A full flush only clears the table.
const BLOCK_BYTES: usize = 60 << 10;
const WINDOW_BITS: u8 = 15;

/// A gzip stream in memory.
pub struct Gzip {
    compressor: Compress,
    block: Vec<u8>,
    compressed: Vec<u8>,
}

impl Gzip {
    pub fn new() -> Self {
        Self {
            compressor: Compress::new_gzip(Compression::fast(), WINDOW_BITS),
            block: Vec::with_capacity(BLOCK_BYTES),
            compressed: Vec::new(),
        }
    }

    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.compress_block(FlushCompress::Finish)?;
        Ok(self.compressed)
    }

    fn compress_block(&mut self, flush: FlushCompress) -> io::Result<()> {
        // At worst a byte takes nine bits, and with this much room one call does it all.
        self.compressed.reserve(BLOCK_BYTES + BLOCK_BYTES / 4);
        self.compressor
            .compress_vec(&self.block, &mut self.compressed, flush)?;
        self.block.clear();
        Ok(())
    }
}

impl io::Write for Gzip {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_BYTES {
            self.compress_block(FlushCompress::Full)?;
        }
        let taken = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn any_bytes_come_back_whole_from_one_stream() {
        let mut random = fastrand::Rng::with_seed(19);
        for length in [0, 1, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES - 1] {
            // The highest bytes have the longest codes.
            for lowest in [0, 144, 255] {
                let bytes: Vec<_> = (0..length).map(|_| random.u8(lowest..)).collect();
                let mut gzip = Gzip::new();
                for piece in bytes.chunks(random.usize(1..2 * BLOCK_BYTES)) {
                    gzip.write_all(piece).unwrap();
                }
                let (compressed, mut read) = (gzip.finish().unwrap(), Vec::new());
                let mut decoder = flate2::read::GzDecoder::new(&compressed[..]);
                decoder.read_to_end(&mut read).unwrap();
                assert!(read == bytes, "{length} bytes from {lowest} up");
            }
        }
    }
}
