//! Chooses the source line that is answerable for an instruction.

use cpucache_symbols::{CodeId, Programs};

use super::{Address, Frame, Location};
use crate::conflict::Callers;

/// The innermost line of the user's own, among those inlined at `code` and at its callers.
pub(super) fn locate(programs: &Programs, code: CodeId, callers: &Callers) -> Location {
    let mut through = Vec::new();
    for code in [code].into_iter().chain(callers.iter().copied().flatten()) {
        for frame in programs.frames(code) {
            if !programs.is_system(code) && !frame.is_toolchain() {
                return Location {
                    frame: frame.into(),
                    through,
                    is_system: false,
                };
            }
            through.push(frame.into());
        }
    }
    Location {
        frame: through.swap_remove(0),
        through: Vec::new(),
        is_system: true,
    }
}

impl From<cpucache_symbols::Frame> for Frame {
    fn from(frame: cpucache_symbols::Frame) -> Self {
        Self {
            address: Address(frame.address),
            function: frame.function,
            module: frame.module,
            file: frame.file,
            line: frame.line,
        }
    }
}
