//! An ELF symbol table, sorted by address.

use object::{Object, ObjectSymbol, ObjectSymbolTable, SymbolIndex, SymbolKind};

use super::demangle::demangle;
use crate::elf::Elf;
use crate::frame::Variable;

/// A linker that folds identical functions can give one address thousands of names.
const MAX_ALIASES: usize = 16;

/// Names stay in the file until they are asked for.
struct Symbol {
    address: u64,
    size: u32,
    index: u32,
}

pub(super) struct SymbolTable(Vec<Symbol>);

impl SymbolTable {
    pub fn new(elf: &Elf) -> Self {
        let object = elf.object();
        let mut symbols = Vec::new();
        for symbol in object
            .as_ref()
            .and_then(fullest)
            .iter()
            .flat_map(|it| it.symbols())
        {
            // A symbol without a size is a marker, such as `__bss_start`.
            let names_something = matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data);
            if names_something && symbol.size() > 0 && !symbol.is_undefined() {
                symbols.push(Symbol {
                    address: symbol.address(),
                    size: symbol.size().try_into().unwrap_or(u32::MAX),
                    index: symbol.index().0 as u32,
                });
            }
        }
        // Of several like names for one address the last is taken, and a table has its global names last.
        symbols.sort_unstable_by_key(|symbol| (symbol.address, symbol.index));
        Self(symbols)
    }

    pub fn find(&self, elf: &Elf, address: u64) -> Option<Variable> {
        let after = self.0.partition_point(|symbol| symbol.address <= address);
        let symbol = self.0[..after].last()?;
        let offset = address - symbol.address;
        if offset >= symbol.size.into() {
            return None;
        }
        let object = elf.object()?;
        let table = fullest(&object)?;
        let aliases = self.0[..after].iter().rev();
        let names = aliases
            .take_while(|it| it.address == symbol.address && offset < it.size.into())
            .take(MAX_ALIASES)
            .filter_map(|it| table.symbol_by_index(SymbolIndex(it.index as usize)).ok())
            .filter_map(|entry| entry.name_bytes().ok());
        let name = names.min_by_key(|name| obscurity(name))?;
        Some(Variable {
            // A library's own table has versions in its names: `memcpy@@GLIBC_2.14`.
            name: demangle(name.split(|&byte| byte == b'@').next()?),
            offset: offset as usize,
        })
    }
}

/// Puts `free` before `__libc_free`, and both before the obsolete `cfree@GLIBC_2.2.5`.
fn obscurity(name: &[u8]) -> (bool, usize) {
    let is_old_version = name.iter().filter(|&&byte| byte == b'@').count() == 1;
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    (is_old_version, underscores)
}

/// A stripped file still has the names that it exports.
fn fullest<'data, 'file>(
    object: &'file object::File<'data>,
) -> Option<object::SymbolTable<'data, 'file>> {
    object
        .symbol_table()
        .or_else(|| object.dynamic_symbol_table())
}
