//! Names for the addresses of one ELF file, from its DWARF or its symbol table, or those of its separate debug file.

mod debug_file;
mod demangle;
mod dwarf;
mod table;

use std::cell::{Cell, OnceCell};
use std::path::Path;

pub(crate) use self::debug_file::DebugFiles;
use self::dwarf::DebugInfo;
use self::table::SymbolTable;
use crate::elf::Elf;
use crate::files::Root;
use crate::frame::{Frame, Variable};

/// Each part is read when it is first needed.
pub(crate) struct Names {
    files: DebugFiles,
    separate: Option<Elf>,
    debug_info: OnceCell<Option<DebugInfo>>,
    symbols: OnceCell<SymbolTable>,
    /// Whether any address has been left without a function.
    has_failed: Cell<bool>,
}

impl Names {
    /// `path` is where the process found `elf`, under `root`.
    pub fn new(elf: &Elf, path: &Path, root: Root) -> Self {
        let files = DebugFiles::new(path, root);
        let is_stripped = !elf.has_section(".debug_info");
        Self {
            separate: is_stripped.then(|| files.find_separate(elf)).flatten(),
            files,
            debug_info: OnceCell::new(),
            symbols: OnceCell::new(),
            has_failed: Cell::new(false),
        }
    }

    /// Innermost first, and never empty.
    pub fn frames(&self, elf: &Elf, address: u64) -> Vec<Frame> {
        let load = || DebugInfo::load(self.separate.as_ref().unwrap_or(elf), &self.files);
        let mut frames = match self.debug_info.get_or_init(load) {
            Some(debug_info) => debug_info.frames(address, &self.files),
            None => Vec::new(),
        };
        let mut outermost = frames.pop().unwrap_or_default();
        outermost.function = outermost.function.or_else(|| self.function(elf, address));
        frames.push(outermost);
        frames
    }

    /// The symbol table's name for some code.
    pub fn function(&self, elf: &Elf, address: u64) -> Option<String> {
        let symbol = self.symbol(elf, address);
        self.has_failed
            .set(self.has_failed.get() || symbol.is_none());
        symbol.map(|symbol| symbol.name)
    }

    pub fn symbol(&self, elf: &Elf, address: u64) -> Option<Variable> {
        let separate = self
            .separate
            .as_ref()
            .filter(|it| it.has_section(".symtab"));
        let elf = separate.unwrap_or(elf);
        self.symbols
            .get_or_init(|| SymbolTable::new(elf))
            .find(elf, address)
    }

    /// Whether names were wanted that went when the file was stripped.
    pub fn lacks_debug_file(&self, elf: &Elf) -> bool {
        self.has_failed.get() && self.separate.is_none() && !elf.has_section(".symtab")
    }

    /// Why debug information that exists could not be used, as a clause.
    pub fn problem(&self) -> Option<&str> {
        self.files.problem()
    }
}

#[cfg(test)]
mod tests;
