//! Names for code and variables, through blazesym.

use std::borrow::Cow;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use super::{Callers, Code, ModuleId, SpotId};
use crate::process::in_kernel;
use crate::report::{Address, Frame, Location, Variable};

/// An address among a module's variables, as its linker gave it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Global {
    pub(super) module: ModuleId,
    pub(super) address: u64,
}

impl Global {
    pub fn plus(self, bytes: i64) -> Self {
        Self {
            address: self.address.wrapping_add_signed(bytes),
            ..self
        }
    }
}

pub(crate) struct Symbols<'a> {
    code: &'a Code,
    symbolizer: Symbolizer,
}

impl<'a> Symbols<'a> {
    pub fn new(code: &'a Code) -> Self {
        Self {
            code,
            symbolizer: Symbolizer::builder().enable_auto_reload(false).build(),
        }
    }

    /// The innermost line of the user's own, among those inlined at `spot` and its callers.
    pub fn locate(&self, spot: SpotId, callers: &Callers) -> Location {
        let mut through = Vec::new();
        for spot in [spot].into_iter().chain(callers.iter().copied().flatten()) {
            for frame in self.frames(spot) {
                if !self.code.is_system(spot) && !is_toolchain(&frame) {
                    return Location {
                        frame,
                        through,
                        is_system: false,
                    };
                }
                through.push(frame);
            }
        }
        Location {
            frame: through.swap_remove(0),
            through: Vec::new(),
            is_system: true,
        }
    }

    pub fn variable(&self, global: Global) -> Option<Variable> {
        let symbol = self.symbol(global.module, Input::VirtOffset(global.address))?;
        // A symbol without a size is a marker, such as `__bss_start`.
        symbol.size.map(|_| Variable {
            name: symbol.name.into_owned(),
            offset: symbol.offset,
        })
    }

    /// Innermost first, and never empty.
    fn frames(&self, id: SpotId) -> Vec<Frame> {
        let spot = &self.code.spots[id.0 as usize];
        let module = match spot.module {
            Some(module) => Some(
                self.code.modules[module]
                    .identity
                    .path
                    .to_string_lossy()
                    .into_owned(),
            ),
            None => in_kernel(spot.pc).then(|| "[kernel]".to_owned()),
        };
        let frame = |name: &str, source: Option<&CodeInfo>| Frame {
            address: Address(spot.pc),
            function: (!name.is_empty()).then(|| name.to_owned()),
            module: module.clone(),
            file: source
                .map(CodeInfo::to_path)
                .as_deref()
                .map(|path| path.to_string_lossy())
                .map(Cow::into_owned),
            line: source
                .and_then(|source| source.line)
                .filter(|&line| line != 0),
        };
        let Some(symbol) = spot
            .module
            .and_then(|module| self.symbol(module, Input::FileOffset(spot.offset)))
        else {
            return vec![frame("", None)];
        };
        let inlined = symbol
            .inlined
            .iter()
            .rev()
            .map(|inlined| frame(&inlined.name, inlined.code_info.as_ref()));
        inlined
            .chain([frame(&symbol.name, symbol.code_info.as_deref())])
            .collect()
    }

    fn symbol(&self, module: ModuleId, input: Input<u64>) -> Option<Sym<'_>> {
        let path = self.code.modules[module].elf.as_ref()?.path();
        let look_up = |debug_syms| {
            self.symbolizer.symbolize_single(
                &Source::Elf(Elf {
                    debug_syms,
                    ..Elf::new(&path)
                }),
                input,
            )
        };
        // The symbol table still serves if the debug information is damaged or belongs to another build.
        look_up(true).or_else(|_| look_up(false)).ok()?.into_sym()
    }
}

/// Whether the code came into the user's program from a standard library or the compiler's runtime.
fn is_toolchain(frame: &Frame) -> bool {
    const FOLDERS: [&str; 5] = [
        "/rustc/",
        "/rustlib/src/",
        "/usr/include/",
        "/include/c++/",
        "/lib/gcc/",
    ];
    const PREFIXES: [&str; 11] = [
        "core::",
        "std::",
        "alloc::",
        "<core::",
        "<std::",
        "<alloc::",
        "__aarch64_",
        "pthread_",
        "__pthread_",
        "___pthread_",
        "__lll_",
    ];
    frame
        .file
        .as_ref()
        .is_some_and(|file| FOLDERS.iter().any(|folder| file.contains(folder)))
        || frame
            .function
            .as_ref()
            .is_some_and(|name| PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}
