//! An open ELF file: its segments and its sections.

use std::fs::File;
use std::io::Read;
use std::ops::{Deref, Range};
use std::rc::Rc;

use gimli::{EndianReader, LittleEndian};
use memmap2::Mmap;
use object::{Architecture, CompressionFormat, Object, ObjectSection, ObjectSegment, SegmentFlags};

use crate::decode::Arch;
use crate::memory::read_at;

/// The largest that a compressed section may become. Offsets in DWARF are 32 bits wide.
const MAX_INFLATED_BYTES: u64 = 4 << 30;

/// A part of a mapped file, or a decompressed section, which keeps its bytes alive.
pub(crate) type Section = EndianReader<LittleEndian, SharedBytes>;

#[derive(Clone, Debug)]
pub(crate) enum SharedBytes {
    Mapped(Rc<Mmap>),
    Owned(Rc<Vec<u8>>),
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: The bytes are behind an `Rc` and are never changed, so moving this does not move them.
#[expect(unsafe_code)]
unsafe impl gimli::StableDeref for SharedBytes {}

// SAFETY: A clone shares the `Rc`, and so has the same bytes.
#[expect(unsafe_code)]
unsafe impl gimli::CloneStableDeref for SharedBytes {}

pub(crate) fn owned_section(bytes: Vec<u8>) -> Section {
    Section::new(SharedBytes::Owned(Rc::new(bytes)), LittleEndian)
}

struct Segment {
    offsets: Range<u64>,
    addresses: Range<u64>,
    executable: bool,
}

pub(crate) struct Elf {
    file: File,
    map: Rc<Mmap>,
    /// Absent if its instructions cannot be decoded. Its symbols may still be read.
    pub arch: Option<Arch>,
    pub build_id: Option<Vec<u8>>,
    segments: Vec<Segment>,
}

impl Elf {
    pub fn new(file: File) -> Option<Self> {
        // SAFETY: Another process could write to the file. Every parser checks its bounds, so changed bytes give wrong
        // names at worst. Reading past the end of a shortened file is a SIGBUS, which `is_intact` guards against.
        #[expect(unsafe_code)]
        let map = Rc::new(unsafe { Mmap::map(&file) }.ok()?);
        let object = object::File::parse(&map[..]).ok()?;
        let arch = match object.architecture() {
            Architecture::X86_64 => Some(Arch::X86_64),
            Architecture::Aarch64 if object.is_little_endian() => Some(Arch::Arm64),
            _ => None,
        };
        let mut segments = Vec::new();
        for segment in object.segments() {
            let (offset, size) = segment.file_range();
            segments.push(Segment {
                offsets: offset..offset.checked_add(size)?,
                addresses: segment.address()..segment.address().checked_add(segment.size())?,
                executable: matches!(segment.flags(), SegmentFlags::Elf { p_flags, .. } if p_flags & object::elf::PF_X != 0),
            });
        }
        let build_id = object.build_id().ok().flatten().map(Vec::from);
        Some(Self {
            file,
            map,
            arch,
            build_id,
            segments,
        })
    }

    /// False once the file has been cut short, as `cp` does to its destination. Nothing may be parsed then.
    pub fn is_intact(&self) -> bool {
        let metadata = self.file.metadata();
        metadata.is_ok_and(|metadata| metadata.len() >= self.map.len() as u64)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }

    /// Copies a few bytes. Going through the mapping would make their neighbouring pages resident too.
    pub fn read(&self, offset: u64, length: u64) -> Vec<u8> {
        read_at(&self.file, offset, length)
    }

    /// The address that the linker gave to a byte of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self
            .segments
            .iter()
            .find(|it| it.offsets.contains(&offset))?;
        Some(
            segment
                .addresses
                .start
                .wrapping_add(offset - segment.offsets.start),
        )
    }

    /// The file's bytes from an address to the end of its segment.
    pub fn at_address(&self, address: u64) -> Option<Section> {
        let segment = self
            .segments
            .iter()
            .find(|it| it.addresses.contains(&address))?;
        let start = segment
            .offsets
            .start
            .checked_add(address - segment.addresses.start)?;
        self.part(start..segment.offsets.end)
    }

    /// What to add to an offset in the file's code to get the linker's address for it.
    pub fn code_shift(&self, offsets: Range<u64>) -> Option<u64> {
        let segment = self.segments.iter().find(|it| {
            it.executable && it.offsets.start < offsets.end && offsets.start < it.offsets.end
        })?;
        Some(segment.addresses.start.wrapping_sub(segment.offsets.start))
    }

    pub fn contains(&self, address: u64) -> bool {
        self.segments
            .iter()
            .any(|it| it.addresses.contains(&address))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.object()
            .is_some_and(|object| find_section(&object, name).is_some())
    }

    /// A section that the program has in memory, with its address.
    pub fn loaded_section(&self, name: &str) -> Option<(u64, Section)> {
        let object = self.object()?;
        let section = object.section_by_name(name)?;
        let (offset, size) = section.file_range()?;
        Some((
            section.address(),
            self.part(offset..offset.checked_add(size)?)?,
        ))
    }

    /// A section, decompressed if need be, and empty if there is none. The error is a clause.
    pub fn debug_section(&self, name: &str) -> Result<Section, String> {
        let object = self.object();
        let Some(section) = object.as_ref().and_then(|it| find_section(it, name)) else {
            return Ok(owned_section(Vec::new()));
        };
        let damaged = |cause: &dyn std::fmt::Display| format!("{name} is damaged: {cause}");
        let range = section.compressed_file_range().map_err(|it| damaged(&it))?;
        let stored = self
            .part(range.offset..range.offset.saturating_add(range.compressed_size))
            .ok_or_else(|| damaged(&"it ends after the file"))?;
        let decoder: Box<dyn Read> = match range.format {
            CompressionFormat::None => return Ok(stored),
            _ if range.uncompressed_size > MAX_INFLATED_BYTES => {
                return Err(format!("{name} is over 4 GiB"));
            }
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored.bytes())),
            CompressionFormat::Zstandard => {
                Box::new(zstd::Decoder::with_buffer(stored.bytes()).map_err(|it| damaged(&it))?)
            }
            _ => return Err(format!("{name} is compressed in an unknown way")),
        };
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(range.uncompressed_size as usize)
            .map_err(|it| damaged(&it))?;
        decoder
            .take(range.uncompressed_size)
            .read_to_end(&mut bytes)
            .map_err(|it| damaged(&it))?;
        Ok(owned_section(bytes))
    }

    fn part(&self, offsets: Range<u64>) -> Option<Section> {
        let range = usize::try_from(offsets.start).ok()?..usize::try_from(offsets.end).ok()?;
        self.map.get(range.clone())?;
        Some(Section::new(SharedBytes::Mapped(self.map.clone()), LittleEndian).range(range))
    }
}

/// Older tools rename a debug section that they compress.
fn find_section<'data, 'file>(
    object: &'file object::File<'data>,
    name: &str,
) -> Option<object::Section<'data, 'file>> {
    let section = object
        .section_by_name(name)
        .or_else(|| object.section_by_name(&name.replace(".debug_", ".zdebug_")))?;
    section.file_range().is_some().then_some(section)
}

/// A build id as it appears in paths.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
