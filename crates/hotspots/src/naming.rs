//! Gives each sampled instruction its module, functions and lines.

use cpucache_symbols::{CodeId, Programs};
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::profile::{Frame, Location, Module};

const UNKNOWN: &str = "[unknown]";

/// Looks each instruction up once.
pub(crate) struct Namer<'a, Budget> {
    has_budget: Budget,
    pub is_over_budget: bool,
    programs: &'a Programs,
    modules: IndexSet<Module, RandomState>,
    locations: IndexMap<CodeId, Location, RandomState>,
}

impl<'a, Budget: FnMut() -> bool> Namer<'a, Budget> {
    pub fn new(programs: &'a Programs, has_budget: Budget) -> Self {
        Self {
            has_budget,
            is_over_budget: false,
            programs,
            modules: IndexSet::default(),
            locations: IndexMap::default(),
        }
    }

    /// The instruction's index among the locations.
    pub fn location(&mut self, id: CodeId) -> u32 {
        let index = self.locations.get_index_of(&id).unwrap_or_else(|| {
            let location = self.look_up(id);
            self.locations.insert_full(id, location).0
        });
        index as u32
    }

    /// The modules, and each location's id and names.
    pub fn finish(self) -> (Vec<Module>, Vec<CodeId>, Vec<Location>) {
        let (ids, locations) = self.locations.into_iter().unzip();
        (self.modules.into_iter().collect(), ids, locations)
    }

    fn look_up(&mut self, id: CodeId) -> Location {
        let position = self.programs.position(id);
        self.is_over_budget = self.is_over_budget || !(self.has_budget)();
        let frames = if self.is_over_budget {
            vec![cpucache_symbols::Frame {
                module: position
                    .path
                    .map(|path| path.to_string_lossy().into_owned()),
                ..Default::default()
            }]
        } else {
            self.programs.frames(id)
        };
        let path = frames[0].module.clone().unwrap_or(UNKNOWN.into());
        let is_file = path.starts_with('/') && !path.starts_with("//");
        let file_name = path.rsplit('/').next().unwrap_or_default();
        let unnamed = format!("[{}]", file_name.trim_matches(['[', ']']));
        let module = Module {
            path,
            build_id: hex::encode(position.build_id.unwrap_or_default()),
        };
        Location {
            module: self.modules.insert_full(module).0,
            file_offset: if is_file { position.file_offset } else { 0 },
            frames: frames
                .into_iter()
                .map(|frame| Frame {
                    is_toolchain: frame.is_toolchain(),
                    function: frame.function.unwrap_or_else(|| unnamed.clone()),
                    file: frame.file,
                    line: frame.line,
                })
                .collect(),
        }
    }
}
