//! Chooses the source line that is answerable for an instruction.

use cpucache_symbols::{CodeId, Global, Programs};
use foldhash::HashMap;

use super::{Address, Frame, Location, Side};
use crate::conflict::{self, Callers};

/// Looks each instruction up once.
pub(super) struct Locator<'a> {
    programs: &'a Programs,
    known: HashMap<(CodeId, Callers), Location>,
}

impl<'a> Locator<'a> {
    pub fn new(programs: &'a Programs) -> Self {
        Self {
            programs,
            known: HashMap::default(),
        }
    }

    pub fn locate(&mut self, code: CodeId, callers: Callers) -> &Location {
        self.known
            .entry((code, callers))
            .or_insert_with(|| locate(self.programs, code, &callers))
    }

    /// `global` is the first byte of the side's line.
    pub fn describe(
        &mut self,
        side: conflict::Side,
        callers: Callers,
        samples: u64,
        global: Option<Global>,
    ) -> Side {
        Side {
            direction: side.direction,
            offset: side.start,
            width: side.width_is_known.then_some(side.end - side.start),
            samples,
            variable: global
                .and_then(|global| self.programs.variable(global.plus(side.start.into()))),
            location: self.locate(side.code, callers).clone(),
        }
    }
}

/// The innermost line of the user's own, among those inlined at `code` and at its callers.
fn locate(programs: &Programs, code: CodeId, callers: &Callers) -> Location {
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

/// What one fix applies to: two source lines and their variables, in either order. Without a line, a function stands
/// for it, and without that an address.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SourcePair([SourceLine; 2]);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SourceLine {
    file: Option<String>,
    line: Option<u32>,
    function: Option<String>,
    address: Option<Address>,
    variable: Option<String>,
}

impl SourcePair {
    pub fn of(sides: &[Side; 2]) -> Self {
        let mut lines = sides.each_ref().map(|side| {
            let frame = &side.location.frame;
            SourceLine {
                file: frame.file.clone(),
                line: frame.line,
                function: frame.function.clone().filter(|_| frame.line.is_none()),
                address: Some(frame.address)
                    .filter(|_| frame.line.is_none() && frame.function.is_none()),
                variable: side.variable.as_ref().map(|variable| variable.name.clone()),
            }
        });
        lines.sort();
        Self(lines)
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
