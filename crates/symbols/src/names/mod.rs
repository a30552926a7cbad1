//! Names for the addresses of one ELF file, from its DWARF or its symbol table, or those of its separate debug file.

mod debug_file;
mod demangle;
mod dwarf;
mod lines;
mod table;

use std::cell::{Cell, OnceCell};
use std::path::Path;

pub(crate) use self::debug_file::DebugFiles;
use self::dwarf::DebugInfo;
use self::lines::LineTable;
use self::table::SymbolTable;
use crate::elf::Elf;
use crate::files::Root;
use crate::frame::{Frame, Variable};

/// Every stack has a frame in it, and its thousands of small units take addr2line over 30 MB. So only its symbols and
/// lines are read. What it has inlined is its own code.
const C_LIBRARY: &str = "libc.so.6";

/// Each part is read when it is first needed.
pub(crate) struct Names {
    files: DebugFiles,
    separate: Option<Elf>,
    is_c_library: bool,
    debug_info: OnceCell<Option<DebugInfo>>,
    lines: OnceCell<Option<LineTable>>,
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
            is_c_library: path.file_name().is_some_and(|name| name == C_LIBRARY),
            debug_info: OnceCell::new(),
            lines: OnceCell::new(),
            symbols: OnceCell::new(),
            has_failed: Cell::new(false),
        }
    }

    /// Innermost first, and never empty.
    pub fn frames(&self, elf: &Elf, address: u64) -> Vec<Frame> {
        let debug_file = self.separate.as_ref().unwrap_or(elf);
        let mut frames = if self.is_c_library {
            let lines = self
                .lines
                .get_or_init(|| LineTable::load(debug_file, &self.files));
            Vec::from_iter(lines.as_ref().and_then(|lines| lines.find(address)))
        } else {
            let load = || DebugInfo::load(debug_file, &self.files);
            let debug_info = self.debug_info.get_or_init(load).as_ref();
            debug_info.map_or_else(Vec::new, |it| it.frames(address, &self.files))
        };
        let mut outermost = frames.pop().unwrap_or_default();
        if outermost.function.is_none() {
            outermost.function = self.symbol(elf, address).map(|symbol| symbol.name);
        }
        self.has_failed
            .set(self.has_failed.get() || outermost.function.is_none());
        frames.push(outermost);
        frames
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
