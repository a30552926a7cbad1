//! The table by which Go's runtime prints its own stack traces (`runtime/symtab.go`), from Go 1.18 on.
//!
//! It has names, lines, inlined calls and frame sizes, and `-s -w` cannot remove it.

use crate::elf::{Elf, Section};
use crate::frame::Frame;

/// Far above what the compiler inlines. It ends a cycle in a damaged table.
const MAX_INLINED: usize = 256;

/// The offsets that differ between versions of Go.
struct Layout {
    magic: u32,
    /// The word of `moduledata` that points at the functions' extra data.
    function_data_word: usize,
    /// The size of `_func`, which the offsets of the function's tables follow.
    function_bytes: usize,
    /// The size of `inlinedCall`, and where it has the callee's name and the call's address.
    call_bytes: usize,
    call_name: usize,
    call_parent: usize,
}

const LAYOUTS: [Layout; 2] = [
    // Go 1.18 and 1.19.
    Layout {
        magic: 0xffff_fff0,
        function_data_word: 38,
        function_bytes: 40,
        call_bytes: 20,
        call_name: 12,
        call_parent: 16,
    },
    Layout {
        magic: 0xffff_fff1,
        function_data_word: 40,
        function_bytes: 44,
        call_bytes: 16,
        call_name: 4,
        call_parent: 8,
    },
];

/// Offsets of fields in `_func`.
mod field {
    pub const NAME: usize = 4;
    pub const FRAME_SIZES: usize = 16;
    pub const FILES: usize = 20;
    pub const LINES: usize = 24;
    pub const TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

pub(crate) struct GoTable {
    layout: &'static Layout,
    /// The size of the shortest instruction.
    quantum: u64,
    text: u64,
    function_count: usize,
    names: Section,
    units: Section,
    files: Section,
    values: Section,
    functions: Section,
    function_data: Option<Section>,
}

struct Function<'a> {
    entry: u64,
    fields: &'a [u8],
}

impl GoTable {
    /// Finds the table through the runtime's `moduledata`, since an external linker merges away the table's section.
    pub fn find(elf: &Elf) -> Option<Self> {
        let (_, data) = elf
            .loaded_section(".go.module")
            .or_else(|| elf.loaded_section(".noptrdata"))?;
        (0..data.len())
            .step_by(8)
            .find_map(|at| Self::parse(elf, &data[at..]))
    }

    fn parse(elf: &Elf, module: &[u8]) -> Option<Self> {
        const TEXT_WORD: usize = 22;
        // The first two words point at the table's header, and at the names that follow it.
        let (start, names) = (word(module, 0)?, word(module, 1)?);
        let names_offset = names.checked_sub(start).filter(|&offset| offset <= 256)?;
        let header = elf.at_address(start)?;
        let layout = LAYOUTS
            .iter()
            .find(|it| Some(it.magic) == u32_at(&header, 0))?;
        if word(&header, 4)? != names_offset || header[7] != 8 {
            return None;
        }
        let part = |nth| elf.at_address(start.checked_add(word(&header, nth)?)?);
        Some(Self {
            layout,
            quantum: header[6].into(),
            text: word(module, TEXT_WORD)?,
            function_count: word(&header, 1)? as usize,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            functions: part(8)?,
            function_data: elf.at_address(word(module, layout.function_data_word)?),
        })
    }

    /// Innermost first. Absent for code that is not Go's.
    pub fn frames(&self, mut address: u64) -> Option<Vec<Frame>> {
        let function = self.function(address)?;
        let mut frames = Vec::new();
        while let Some((name, call)) = self.inlined_call(&function, address)
            && frames.len() < MAX_INLINED
        {
            frames.push(self.frame(&function, name, address));
            address = call;
        }
        frames.push(self.frame(&function, u32_at(function.fields, field::NAME)?, address));
        Some(frames)
    }

    /// How far the stack pointer is below its value at the function's entry. The inner value is absent where no caller
    /// can be found: in a goroutine's first function, and in one that switches stacks.
    pub fn frame_size(&self, address: u64) -> Option<Option<i64>> {
        const TOP_FRAME_OR_WRITES_SP: u8 = 0b11;
        let function = self.function(address)?;
        let flags = function.fields.get(self.layout.function_bytes - 3)?;
        let size = self.value(&function, field::FRAME_SIZES, address)?;
        Some((flags & TOP_FRAME_OR_WRITES_SP == 0).then_some(size.into()))
    }

    fn function(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        // Each row has a function's start and the offset of its fields. One more row has the end of the last.
        let rows = self
            .functions
            .as_chunks::<8>()
            .0
            .get(..=self.function_count)?;
        let after = rows.partition_point(|row| u32_at(row, 0) <= Some(offset));
        let row = rows[..after].last().filter(|_| after < rows.len())?;
        Some(Function {
            entry: self.text.checked_add(u32_at(row, 0)?.into())?,
            fields: self.functions.get(u32_at(row, 4)? as usize..)?,
        })
    }

    fn frame(&self, function: &Function, name: u32, address: u64) -> Frame {
        let file = || {
            let unit = u32_at(function.fields, field::UNIT)?;
            let index = unit.checked_add(self.value(function, field::FILES, address)?)?;
            text_at(&self.files, u32_at(&self.units, 4 * index as usize)?)
        };
        Frame {
            function: text_at(&self.names, name),
            file: file(),
            line: self.value(function, field::LINES, address),
            ..Frame::default()
        }
    }

    /// If `address` is in inlined code: that function's name, and an address that has the line of its call.
    fn inlined_call(&self, function: &Function, address: u64) -> Option<(u32, u64)> {
        const INDEX_TABLE: usize = 2;
        const TREE_DATA: usize = 3;
        let tables = self.layout.function_bytes;
        let table_count = u32_at(function.fields, field::TABLE_COUNT)? as usize;
        let data_count = usize::from(*function.fields.get(tables - 1)?);
        if table_count <= INDEX_TABLE || data_count <= TREE_DATA {
            return None;
        }
        let index = self.value(function, tables + 4 * INDEX_TABLE, address)? as usize;
        let tree = u32_at(function.fields, tables + 4 * (table_count + TREE_DATA))? as usize;
        let call = self
            .function_data
            .as_ref()?
            .get(tree + index * self.layout.call_bytes..)?;
        let name = u32_at(call, self.layout.call_name)?;
        // A name follows another's end. If this does not, the layout is one that is not known here.
        if name > 0 && self.names.get(name as usize - 1) != Some(&0) {
            return None;
        }
        let parent = u32_at(call, self.layout.call_parent)?;
        Some((name, function.entry.checked_add(parent.into())?))
    }

    /// Looks an address up in the table whose offset is in `field`. A table is pairs of a change in the value, which
    /// starts at -1, and the length of the code that has the new value.
    fn value(&self, function: &Function, field: usize, address: u64) -> Option<u32> {
        let table = u32_at(function.fields, field).filter(|&offset| offset != 0)?;
        let mut bytes =
            gimli::EndianSlice::new(self.values.get(table as usize..)?, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut bytes).ok();
        let (mut value, mut end) = (-1_i64, function.entry);
        while end <= address {
            let zigzag = next().filter(|&change| change != 0 || end == function.entry)?;
            value = value.checked_add((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())?;
            end = end.checked_add(next()?.checked_mul(self.quantum)?)?;
        }
        value.try_into().ok()
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    bytes
        .as_chunks()
        .0
        .get(index)
        .copied()
        .map(u64::from_le_bytes)
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes
        .get(offset..)?
        .first_chunk()
        .copied()
        .map(u32::from_le_bytes)
}

fn text_at(bytes: &[u8], offset: u32) -> Option<String> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes.get(offset as usize..)?).ok()?;
    Some(text.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::elf::owned_section;

    /// Mostly small numbers, so that offsets often lead somewhere.
    fn noise(random: &mut Rng) -> Section {
        let mut word = || match random.u8(..16) {
            0 => random.u32(..),
            1 => u32::MAX,
            _ => random.u32(..64),
        };
        owned_section((0..256).flat_map(|_| word().to_le_bytes()).collect())
    }

    #[test]
    fn a_table_of_noise_never_panics_and_its_inlining_ends() {
        let (mut random, mut described) = (Rng::with_seed(18), 0);
        for _ in 0..2000 {
            let table = GoTable {
                layout: &LAYOUTS[random.usize(..LAYOUTS.len())],
                quantum: random.u8(..5).into(),
                text: [0, u64::MAX - 40][usize::from(random.u8(..8) == 0)],
                function_count: [random.usize(..8), usize::MAX][usize::from(random.u8(..8) == 0)],
                names: noise(&mut random),
                units: noise(&mut random),
                files: noise(&mut random),
                values: noise(&mut random),
                functions: noise(&mut random),
                function_data: Some(noise(&mut random)),
            };
            let address = table.text.wrapping_add(random.u64(..64));
            table.frame_size(address);
            if let Some(frames) = table.frames(address) {
                assert!((1..=MAX_INLINED + 1).contains(&frames.len()));
                described += 1;
            }
        }
        assert!(described > 200, "{described}");
    }
}
