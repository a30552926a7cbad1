//! Functions, inlined calls and lines from DWARF, through addr2line.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AbbreviationsCacheStrategy, Dwarf, DwarfPackage, SectionId};

use super::debug_file::DebugFiles;
use super::demangle::demangle;
use crate::elf::{Elf, Section, owned_section};
use crate::frame::Frame;

pub(super) struct DebugInfo {
    context: Context<Section>,
    package: OnceCell<Option<DwarfPackage<Section>>>,
}

impl DebugInfo {
    pub fn load(elf: &Elf, files: &DebugFiles) -> Option<Self> {
        if !elf.has_section(".debug_info") {
            return None;
        }
        let load = || {
            let mut dwarf = Dwarf::load(|id| section(elf, id, Some(id.name())))?;
            if let Some(supplementary) = files.find_supplementary(elf)? {
                dwarf.load_sup(|id| section(&supplementary, id, Some(id.name())))?;
            }
            dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
            Context::from_dwarf(dwarf).map_err(damaged)
        };
        Some(Self {
            context: load().map_err(|problem| files.note_problem(problem)).ok()?,
            package: OnceCell::new(),
        })
    }

    /// Innermost first. Empty if the address is not described.
    pub fn frames(&self, address: u64, files: &DebugFiles) -> Vec<Frame> {
        self.look_up(address, files).unwrap_or_else(|error| {
            files.note_problem(damaged(error));
            Vec::new()
        })
    }

    fn look_up(&self, address: u64, files: &DebugFiles) -> gimli::Result<Vec<Frame>> {
        let mut lookup = self.context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(found) => break found?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load, files).map(Arc::new));
                }
            }
        };
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: frame.function.map(|function| demangle(&function.name)),
                file: location.and_then(|it| it.file).map(str::to_owned),
                line: location.and_then(|it| it.line).filter(|&line| line != 0),
                ..Frame::default()
            });
        }
        Ok(frames)
    }

    /// What `-gsplit-dwarf` left out of the program: in its package, where it was compiled, or beside the program.
    fn split_unit(
        &self,
        wanted: &SplitDwarfLoad<Section>,
        files: &DebugFiles,
    ) -> Option<Dwarf<Section>> {
        let package = self.package.get_or_init(|| {
            let elf = files.find_package()?;
            let load =
                |id: SectionId| section(&elf, id, id.dwo_name()).map_err(|_| gimli::Error::Io);
            DwarfPackage::load(load, owned_section(Vec::new())).ok()
        });
        if let Some(Ok(Some(unit))) = package
            .as_ref()
            .map(|it| it.find_cu(wanted.dwo_id, &wanted.parent))
        {
            return Some(unit);
        }
        let mut compiled = PathBuf::new();
        for part in [&wanted.comp_dir, &wanted.path].into_iter().flatten() {
            compiled.push(OsStr::from_bytes(part));
        }
        let beside = files.beside_program(compiled.file_name()?);
        let found = [&compiled, &beside].into_iter().find_map(|path| {
            let elf = files.open(path)?;
            let mut dwarf = Dwarf::load(|id| section(&elf, id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&wanted.parent);
            has_unit(&dwarf, wanted.dwo_id).then_some(dwarf)
        });
        if found.is_none() {
            files.note_problem(format!(
                "{} is missing or from another build",
                compiled.display()
            ));
        }
        found
    }
}

fn has_unit(dwarf: &Dwarf<Section>, id: gimli::DwoId) -> bool {
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)) {
            return true;
        }
    }
    false
}

/// Leaves out the sections about variables, types and macros, which are large and would have to be decompressed.
fn section(elf: &Elf, id: SectionId, name: Option<&str>) -> Result<Section, String> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    let is_unused = matches!(
        id,
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
    );
    // A package's index refers to every section, and packages are seldom compressed.
    let is_split = name != Some(id.name());
    match name {
        Some(name) if is_split || !is_unused => elf.debug_section(name),
        _ => Ok(owned_section(Vec::new())),
    }
}

pub(super) fn damaged(error: gimli::Error) -> String {
    format!("its DWARF is damaged: {error}")
}
