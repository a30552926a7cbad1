//! The sampled programs' code: their files, instructions, call frames and names.

mod decode;
mod module;
mod recover;
mod state;
mod symbols;
mod unwind;

use std::cell::OnceCell;

use foldhash::{HashMap, HashMapExt};

pub(crate) use self::decode::X86_FLAGS;
use self::decode::{Arch, Operand};
pub(crate) use self::module::{ModuleId, Modules};
use self::recover::Recipe;
pub(crate) use self::state::{STACK_BYTES, State};
pub(crate) use self::symbols::{Global, Symbols};
use self::unwind::{Cursor, Step};
use crate::process::{Process, in_kernel};
use crate::sample::{Access, Direction};

/// One instruction of one module, wherever processes have mapped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SpotId(pub u32);

/// Enough to get out of an unoptimised standard library's layers.
pub(crate) const MAX_CALLERS: usize = 6;

/// The calls that led to an instruction, innermost first.
pub(crate) type Callers = [Option<SpotId>; MAX_CALLERS];

struct Spot {
    module: Option<ModuleId>,
    /// In the module's file.
    offset: u64,
    /// Where it was first seen.
    pc: u64,
    operand: OnceCell<Option<Operand>>,
    recipe: OnceCell<Recipe>,
    step: OnceCell<Option<Step>>,
}

/// Why a timer sample gave no access.
#[derive(Debug, PartialEq)]
pub(crate) enum Miss {
    /// The code is in no file that can be read.
    Unreadable,
    NoAccess,
}

/// Remembers what each sampled instruction does, so that it is decoded once.
pub(crate) struct Code {
    pub modules: Modules,
    spots: Vec<Spot>,
    ids: HashMap<(Option<ModuleId>, u64), SpotId>,
}

impl Code {
    pub fn new(modules: Modules) -> Self {
        Self {
            modules,
            spots: Vec::new(),
            ids: HashMap::new(),
        }
    }

    pub fn spot(&mut self, process: &Process, pc: u64) -> SpotId {
        let (module, offset) = match process
            .region(pc)
            .and_then(|region| Some((region.module?, region)))
        {
            Some((module, region)) => {
                self.modules.open(module, process.pid, region);
                (Some(module), region.offset_of(pc))
            }
            None => (None, pc),
        };
        *self.ids.entry((module, offset)).or_insert_with(|| {
            let (operand, recipe, step) = Default::default();
            self.spots.push(Spot {
                module,
                offset,
                pc,
                operand,
                recipe,
                step,
            });
            SpotId(self.spots.len() as u32 - 1)
        })
    }

    /// Whether the instruction belongs to the kernel or a system library.
    pub fn is_system(&self, id: SpotId) -> bool {
        let spot = &self.spots[id.0 as usize];
        spot.module
            .map_or(in_kernel(spot.pc), |module| self.modules[module].is_system)
    }

    /// Adds what the hardware does not tell: the width, and that an atomic both loads and stores.
    pub fn complete(&self, id: SpotId, access: &mut Access) {
        let spot = &self.spots[id.0 as usize];
        let Some((arch, elf)) = self.readable(spot) else {
            return;
        };
        let decode = || {
            arch.decode(&elf.read(spot.offset, decode::MAX_INSTRUCTION), spot.offset)?
                .operand
        };
        let Some(operand) = spot.operand.get_or_init(decode) else {
            return;
        };
        // An instruction that does something else is not the one that was sampled.
        if operand.direction == access.direction || operand.direction == Direction::Update {
            (access.direction, access.width) = (operand.direction, Some(operand.width));
        }
    }

    /// Works out which access a thread was making when the timer interrupted it.
    pub fn recover(&mut self, process: &Process, state: &State) -> Result<Access, Miss> {
        let id = self.spot(process, state.pc);
        let spot = &self.spots[id.0 as usize];
        let (arch, elf) = self.readable(spot).ok_or(Miss::Unreadable)?;
        // A precise event's registers are from a later instruction than its sample.
        if state.register(arch.registers().pc) != Some(state.pc) {
            return Err(Miss::NoAccess);
        }
        let recipe = spot
            .recipe
            .get_or_init(|| Recipe::new(arch, |at, length| elf.read(at, length), spot.offset));
        recipe
            .access(arch, state, state.pc.wrapping_sub(spot.offset))
            .ok_or(Miss::NoAccess)
    }

    /// Walks the copy of the stack, as far as it goes.
    pub fn callers(&mut self, process: &Process, state: &State) -> Callers {
        let mut callers = Callers::default();
        let mut id = self.spot(process, state.pc);
        let first = self
            .readable(&self.spots[id.0 as usize])
            .and_then(|(arch, _)| Cursor::new(arch, state));
        let Some(mut cursor) = first else {
            return callers;
        };
        for caller in &mut callers {
            let spot = &self.spots[id.0 as usize];
            let Some((arch, elf)) = self.readable(spot) else {
                break;
            };
            let step = spot
                .step
                .get_or_init(|| elf.frames()?.step(arch, elf.address_of(spot.offset)?));
            let Some(outer) = step.as_ref().and_then(|step| cursor.outer(step, state)) else {
                break;
            };
            if process.region(outer.pc).is_none() {
                break;
            }
            (cursor, id) = (outer, self.spot(process, outer.pc));
            *caller = Some(id);
        }
        callers
    }

    /// The variable's address in its module, if `address` is among a module's variables.
    pub fn global(&mut self, process: &Process, address: u64) -> Option<Global> {
        let region = process.code_below(address)?;
        let module = region.module?;
        self.modules.open(module, process.pid, region);
        let elf = self.modules[module].elf.as_ref()?;
        // A mapping starts on a page, and so may start in the segment before the code.
        let shift = elf.code_shift(region.offset_of(region.start)..region.offset_of(region.end))?;
        let address = region.offset_of(address).wrapping_add(shift);
        elf.contains(address).then_some(Global { module, address })
    }

    fn readable(&self, spot: &Spot) -> Option<(Arch, &module::Elf)> {
        let elf = self.modules[spot.module?].elf.as_ref()?;
        Some((elf.arch?, elf))
    }
}
