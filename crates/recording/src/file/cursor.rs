//! Reads the little-endian fields of perf's own structures.

/// Every method returns `None` if the bytes run out.
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.words().map(|[word]| word)
    }

    pub fn words<const N: usize>(&mut self) -> Option<[u64; N]> {
        let words: [[u8; 8]; N] = self.bytes(8 * N)?.as_chunks().0.try_into().ok()?;
        Some(words.map(u64::from_le_bytes))
    }

    /// Up to the first NUL.
    pub fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}
