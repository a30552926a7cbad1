//! A profile's functions and source lines, those with the highest counts first.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::profile::{Location, Metric, Precision, Profile, Stack, Weight};

/// The version of the JSON form.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// The most callers that a line lists.
const MAX_CALLERS: usize = 8;

/// A profile by function and by line. It serialises as the JSON of `cpucache hotspots --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Ranking {
    version: u32,
    /// What the counts mean.
    #[serde(flatten)]
    pub metric: Metric,
    /// How far to trust the lines.
    pub precision: Precision,
    /// For how long it was sampled.
    pub seconds: f64,
    /// Whether the program ran from its start to its end.
    pub whole_run: bool,
    /// The sum over all functions.
    pub total: Weight,
    /// What shares are of: the total, or for the time at loads and stores all CPU time in user space.
    pub taken: Weight,
    /// The part of the total that the timer found in code that could not be read.
    pub undecoded: Weight,
    /// How many records the kernel dropped.
    pub lost: u64,
    /// Every function with a count of its own.
    pub functions: Vec<Function>,
    /// The top lines.
    pub lines: Vec<Line>,
    /// What may make it wrong or incomplete.
    pub warnings: Vec<String>,
}

/// One function's part. Code that a standard library inlined into it counts as its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    /// Demangled.
    pub function: String,
    /// The path of its program or library.
    pub module: String,
    /// Its own count.
    #[serde(flatten)]
    pub weight: Weight,
    /// That as a fraction of [`Ranking::taken`].
    pub share: f64,
    /// The count with those of the functions that it called.
    pub with_callees: u64,
}

/// One source line's part, or one instruction's where there is no debug information.
#[derive(Clone, Debug, Serialize)]
pub struct Line {
    /// The function that the line is in.
    pub function: String,
    /// The path of its program or library.
    pub module: String,
    /// The source file's path, as the compiler saw it.
    pub file: Option<String>,
    /// From 1.
    pub line: Option<u32>,
    /// Where the line's most sampled instruction is in the module's file.
    pub file_offset: u64,
    /// Its count.
    #[serde(flatten)]
    pub weight: Weight,
    /// That as a fraction of [`Ranking::taken`].
    pub share: f64,
    /// The functions in its most sampled stack, innermost first, without those of standard libraries.
    pub callers: Vec<String>,
    /// The line and its neighbours, if the file could be read.
    pub source: Vec<SourceLine>,
    /// An index into the profile's locations.
    #[serde(skip)]
    pub(crate) location: usize,
}

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceLine {
    /// From 1.
    pub line: u32,
    /// Without its line ending.
    pub text: String,
}

impl Line {
    /// `file:line`, or failing that `module+offset`.
    pub fn place(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ if self.file_offset == 0 => self.module.clone(),
            _ => format!("{}+{:#x}", self.module, self.file_offset),
        }
    }
}

impl Ranking {
    /// Ranks all functions and the top `max_lines` lines, without source text.
    pub(crate) fn new(profile: &Profile, max_lines: usize) -> Self {
        Self {
            version: FORMAT_VERSION,
            metric: profile.metric.clone(),
            precision: profile.precision,
            seconds: profile.duration.as_secs_f64(),
            whole_run: profile.whole_run,
            total: profile.total(),
            taken: profile.taken,
            undecoded: profile.undecoded,
            lost: profile.lost,
            functions: functions(profile),
            lines: lines(profile, max_lines),
            warnings: profile.warnings.clone(),
        }
    }
}

fn share(profile: &Profile, weight: Weight) -> f64 {
    weight.count as f64 / profile.taken.count.max(1) as f64
}

fn leaf<'a>(profile: &'a Profile, stack: &Stack) -> &'a Location {
    &profile.locations[stack.locations[0] as usize]
}

fn functions(profile: &Profile) -> Vec<Function> {
    let mut own = HashMap::<(&str, usize), Weight>::default();
    let mut with_callees = HashMap::<(&str, usize), Weight>::default();
    let mut on_stack = HashSet::default();
    for stack in &profile.stacks {
        let leaf = leaf(profile, stack);
        let function = leaf.frames[leaf.own_frame()].function.as_str();
        *own.entry((function, leaf.module)).or_default() += stack.weight;

        // A recursive function counts once.
        for &index in &stack.locations {
            let Location { frames, module, .. } = &profile.locations[index as usize];
            on_stack.extend(frames.iter().map(|it| (it.function.as_str(), *module)));
        }
        for key in on_stack.drain() {
            *with_callees.entry(key).or_default() += stack.weight;
        }
    }
    let mut ranked: Vec<_> = own.into_iter().collect();
    ranked.sort_unstable_by_key(|&(key, weight)| (Reverse(weight), key));
    ranked
        .into_iter()
        .map(|(key @ (function, module), weight)| Function {
            function: function.to_owned(),
            module: profile.modules[module].path.clone(),
            weight,
            share: share(profile, weight),
            with_callees: with_callees[&key].count,
        })
        .collect()
}

fn lines(profile: &Profile, max_lines: usize) -> Vec<Line> {
    let mut sums = HashMap::<_, (Weight, &Stack)>::default();
    for stack in &profile.stacks {
        let leaf = leaf(profile, stack);
        let frame = &leaf.frames[leaf.own_frame()];
        let place = frame.file.as_ref().zip(frame.line).ok_or(leaf.file_offset);
        let (sum, heaviest) = sums
            .entry((&frame.function, leaf.module, place))
            .or_insert((Weight::default(), stack));
        *sum += stack.weight;
        if stack.weight > heaviest.weight {
            *heaviest = stack;
        }
    }
    let mut ranked: Vec<_> = sums.into_iter().collect();
    ranked.sort_unstable_by_key(|&(key, (weight, _))| (Reverse(weight), key));
    ranked.truncate(max_lines);
    ranked
        .into_iter()
        .map(|(_, (weight, stack))| {
            let leaf = leaf(profile, stack);
            let frame = &leaf.frames[leaf.own_frame()];
            let callers = profile.frames_of(stack).skip(leaf.own_frame() + 1);
            Line {
                function: frame.function.clone(),
                module: profile.modules[leaf.module].path.clone(),
                file: frame.file.clone(),
                line: frame.line,
                file_offset: leaf.file_offset,
                weight,
                share: share(profile, weight),
                callers: callers
                    .filter(|caller| !caller.is_toolchain)
                    .take(MAX_CALLERS)
                    .map(|caller| caller.function.clone())
                    .collect(),
                source: Vec::new(),
                location: stack.locations[0] as usize,
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_its_own_count_and_counts_once_in_a_recursive_stack() {
        let profile = Profile::example(&[
            ("main;walk;walk+next", 600),
            ("main;walk", 300),
            ("main;sum+next", 100),
        ]);
        let ranking = Ranking::new(&profile, 1);
        let rows: Vec<_> = ranking
            .functions
            .iter()
            .map(|it| (&*it.function, it.weight.count, it.share, it.with_callees))
            .collect();
        assert_eq!(rows, [("next", 700, 0.7, 700), ("walk", 300, 0.3, 900)]);
        let [line] = &ranking.lines[..] else { panic!() };
        assert_eq!((&*line.place(), line.weight.count), ("app.c:4", 700));
        assert_eq!(line.callers, ["walk", "walk", "main"]);
    }

    #[test]
    fn what_a_standard_library_inlined_belongs_to_the_function_around_it() {
        let profile = Profile::example(&[("main;core::iter::fold;walk+core::ptr::read", 100)]);
        let ranking = Ranking::new(&profile, 1);
        assert_eq!(ranking.functions[0].function, "walk");
        assert_eq!(ranking.lines[0].callers, ["main"]);
    }
}
