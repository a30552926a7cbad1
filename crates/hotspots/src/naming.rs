//! Gives each sampled instruction its module, functions and lines.

use std::path::Path;

use cpucache_symbols::{CodeId, Programs};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::profile::{Frame, Location, Module};

const UNKNOWN: &str = "[unknown]";
/// A system library gets lines if its own code has one count in this many. Every stack starts in libc, whose debug
/// information takes 30 MB to read.
const COUNTS_FOR_LINES: u64 = 100;

/// Looks each instruction up once.
pub(crate) struct Namer<'a, Budget> {
    has_budget: Budget,
    pub is_over_budget: bool,
    programs: &'a Programs,
    /// What each file's own code has counted, and all code together.
    counts_by_file: HashMap<&'a Path, u64>,
    total_count: u64,
    modules: IndexSet<Module, RandomState>,
    locations: IndexMap<CodeId, Location, RandomState>,
}

impl<'a, Budget: FnMut() -> bool> Namer<'a, Budget> {
    /// `counts` has the innermost instruction of each stack.
    pub fn new(
        programs: &'a Programs,
        counts: impl IntoIterator<Item = (CodeId, u64)>,
        has_budget: Budget,
    ) -> Self {
        let (mut counts_by_file, mut total_count) = (HashMap::default(), 0_u64);
        for (id, count) in counts {
            total_count = total_count.saturating_add(count);
            if let Some(path) = programs.position(id).path {
                let sum: &mut u64 = counts_by_file.entry(path).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        Self {
            counts_by_file,
            total_count,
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

    /// The function is named by its symbol with lines or without, so that it has one name in every run.
    fn library_frames(&self, id: CodeId, path: &Path) -> Vec<cpucache_symbols::Frame> {
        let count = self.counts_by_file.get(path).copied().unwrap_or(0);
        let mut frames = if count > self.total_count / COUNTS_FOR_LINES {
            self.programs.frames(id)
        } else {
            vec![unnamed_frame(Some(path))]
        };
        if let Some((outermost, symbol)) = frames.last_mut().zip(self.programs.symbol(id)) {
            outermost.function = Some(symbol);
        }
        frames
    }

    fn look_up(&mut self, id: CodeId) -> Location {
        let position = self.programs.position(id);
        self.is_over_budget = self.is_over_budget || !(self.has_budget)();
        let frames = match position.path {
            path if self.is_over_budget => vec![unnamed_frame(path)],
            Some(path) if self.programs.is_system(id) => self.library_frames(id, path),
            _ => self.programs.frames(id),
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

fn unnamed_frame(path: Option<&Path>) -> cpucache_symbols::Frame {
    cpucache_symbols::Frame {
        module: path.map(|path| path.to_string_lossy().into_owned()),
        ..Default::default()
    }
}
