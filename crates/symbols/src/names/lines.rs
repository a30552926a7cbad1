//! Files and lines from `.debug_line` alone, with no functions or inlined calls.

use std::ops::Range;
use std::path::PathBuf;

use gimli::{DebugLineOffset, Dwarf, IncompleteLineProgram, LineProgramHeader, SectionId};

use super::debug_file::DebugFiles;
use super::dwarf::damaged;
use crate::elf::{Elf, Section, owned_section};
use crate::frame::Frame;

pub(super) struct LineTable {
    dwarf: Dwarf<Section>,
    /// Each stretch of code, in order, and the line program that describes it.
    sequences: Vec<(Range<u64>, DebugLineOffset)>,
}

impl LineTable {
    pub fn load(elf: &Elf, files: &DebugFiles) -> Option<Self> {
        let load = || {
            let dwarf = Dwarf::load(|id| match id {
                SectionId::DebugLine | SectionId::DebugLineStr => elf.debug_section(id.name()),
                _ => Ok(owned_section(Vec::new())),
            })?;
            Self::index(dwarf).map_err(damaged)
        };
        load().map_err(|problem| files.note_problem(problem)).ok()
    }

    /// A frame that has no function.
    pub fn find(&self, address: u64) -> Option<Frame> {
        let after = self.sequences.partition_point(|it| it.0.start <= address);
        let (addresses, offset) = self.sequences[..after].last()?;
        if !addresses.contains(&address) {
            return None;
        }
        let mut rows = self.program(*offset).ok()?.rows();
        let mut previous: Option<gimli::LineRow> = None;
        while let Some((header, row)) = rows.next_row().ok()? {
            if let Some(found) =
                previous.filter(|it| (it.address()..row.address()).contains(&address))
            {
                return Some(Frame {
                    file: self.path(header, found.file_index()),
                    line: found.line().and_then(|line| line.get().try_into().ok()),
                    ..Frame::default()
                });
            }
            previous = Some(*row).filter(|row| !row.end_sequence());
        }
        None
    }

    fn index(dwarf: Dwarf<Section>) -> gimli::Result<Self> {
        let bytes = gimli::Section::reader(&dwarf.debug_line).len();
        let mut table = Self {
            dwarf,
            sequences: Vec::new(),
        };
        let mut offset = DebugLineOffset(0);
        while offset.0 < bytes {
            let (program, sequences) = table.program(offset)?.sequences()?;
            // The linker leaves the code that it has dropped at address zero.
            let kept = sequences.iter().filter(|sequence| sequence.start != 0);
            table
                .sequences
                .extend(kept.map(|it| (it.start..it.end, offset)));
            let header = program.header();
            offset.0 += usize::from(header.format().initial_length_size()) + header.unit_length();
        }
        table.sequences.sort_unstable_by_key(|it| it.0.start);
        Ok(table)
    }

    fn program(&self, offset: DebugLineOffset) -> gimli::Result<IncompleteLineProgram<Section>> {
        self.dwarf.debug_line.program(offset, 8, None, None)
    }

    /// Before DWARF 5, the folder of the compilation is not in this section, and a path may be relative to it.
    fn path(&self, header: &LineProgramHeader<Section>, index: u64) -> Option<String> {
        let file = header.file(index)?;
        let own_folder = file
            .directory(header)
            .filter(|_| file.directory_index() != 0);
        let mut path = PathBuf::new();
        for part in [header.directory(0), own_folder, Some(file.path_name())]
            .into_iter()
            .flatten()
        {
            let text = self.dwarf.attr_line_string(part).ok()?;
            path.push(&*String::from_utf8_lossy(&text));
        }
        Some(path.to_string_lossy().into_owned())
    }
}
