//! The result of sampling: call stacks with their counts, and names for the code in them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Call stacks and their counts. Every output is made from this.
#[derive(Clone, Debug)]
pub struct Profile {
    /// What was sampled.
    pub metric: Metric,
    /// How far to trust each sample's address.
    pub precision: Precision,
    /// When sampling began. Absent for a recording.
    pub started: Option<SystemTime>,
    /// For how long it went on.
    pub duration: Duration,
    /// Whether the sampled program ran from its start to its end, so that the counts are for one whole job.
    pub whole_run: bool,
    /// All samples, including those of the timer that found no memory access.
    pub taken: Weight,
    /// The timer's samples in code that could not be read. They are in the stacks, at a load or store or not.
    pub undecoded: Weight,
    /// How many records the kernel dropped.
    pub lost: u64,
    /// What may make the profile wrong or incomplete, a sentence each.
    pub warnings: Vec<String>,
    pub(crate) modules: Vec<Module>,
    pub(crate) locations: Vec<Location>,
    pub(crate) label_sets: Vec<Labels>,
    pub(crate) stacks: Vec<Stack>,
}

/// What the counts of a profile mean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric {
    /// The event's name, or `load_store_time` for [`Metric::load_store_time`].
    pub event: String,
    /// What it counts in.
    pub unit: Unit,
}

impl Metric {
    /// The CPU time that a timer found spent at loads and stores. It stands in for misses where there is no PMU.
    pub fn load_store_time() -> Self {
        Self {
            event: "load_store_time".into(),
            unit: Unit::Nanoseconds,
        }
    }

    /// Whether this is [`Metric::load_store_time`].
    pub fn is_load_store_time(&self) -> bool {
        *self == Self::load_store_time()
    }

    /// A count for people to read.
    pub fn format(&self, count: u64) -> String {
        match self.unit {
            Unit::Events => cpucache_text::grouped(count),
            Unit::Bytes => format!("{} B", cpucache_text::grouped(count)),
            Unit::Nanoseconds => format!("{} ms", cpucache_text::grouped(count / 1_000_000)),
        }
    }
}

/// What a [`Metric`] counts in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Occurrences of the event.
    Events,
    /// Bytes, as for `llc_fill`.
    Bytes,
    /// CPU time.
    Nanoseconds,
}

/// How far to trust a sample's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// It is the instruction that caused the event.
    Exact,
    /// The interrupt came some instructions after the event.
    MaySkid,
    /// It is the load or store before a timer's interrupt, found by decoding.
    Decoded,
}

/// Some samples, and the events or nanoseconds that they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Weight {
    /// The sum of the samples' periods.
    pub count: u64,
    /// How many samples.
    pub samples: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        // A recording's periods can be anything.
        self.count = self.count.saturating_add(other.count);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

/// Names and values that say whose a sample is, such as `pod` and its name.
pub type Labels = Vec<(String, String)>;

/// A program or library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub path: String,
    /// In hexadecimal; empty if the file has none.
    pub build_id: String,
}

/// One instruction.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    /// An index into [`Profile::modules`].
    pub module: usize,
    /// In the module's file. It is 0 for code in no file, whose address would reveal the process's layout.
    pub file_offset: u64,
    /// The functions inlined there, innermost first, and then the one that holds them. Never empty.
    pub frames: Vec<Frame>,
}

impl Location {
    /// The index of the innermost frame that no standard library supplied, or else of the last.
    pub fn own_frame(&self) -> usize {
        let own = self.frames.iter().position(|frame| !frame.is_toolchain);
        own.unwrap_or(self.frames.len() - 1)
    }
}

/// A line of a function.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    /// Demangled. Code without a symbol has its module's name in brackets.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Whether a standard library or the compiler supplied it.
    pub is_toolchain: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Stack {
    /// An index into [`Profile::label_sets`].
    pub labels: usize,
    /// Indexes into [`Profile::locations`], innermost first. Never empty.
    pub locations: Vec<u32>,
    pub weight: Weight,
}

impl Profile {
    /// The frames of a stack, innermost first.
    pub(crate) fn frames_of<'a>(
        &'a self,
        stack: &'a Stack,
    ) -> impl DoubleEndedIterator<Item = &'a Frame> {
        stack
            .locations
            .iter()
            .flat_map(|&index| &self.locations[index as usize].frames)
    }

    /// The values of a stack's labels and then its functions, outermost first.
    pub(crate) fn path_of<'a>(&'a self, stack: &'a Stack) -> impl Iterator<Item = &'a str> {
        let labels = self.label_sets[stack.labels].iter();
        let functions = self.frames_of(stack).rev();
        labels
            .map(|(_, value)| value.as_str())
            .chain(functions.map(|frame| frame.function.as_str()))
    }

    /// The sum over all stacks.
    pub fn total(&self) -> Weight {
        let mut total = Weight::default();
        for stack in &self.stacks {
            total += stack.weight;
        }
        total
    }
}

#[cfg(test)]
impl Profile {
    /// A profile of `llc_miss` from folded stacks, in which `a+b` is `b` inlined into `a`. A sample is 100 events.
    pub(crate) fn example(stacks: &[(&str, u64)]) -> Self {
        let mut profile = Self {
            metric: Metric {
                event: "llc_miss".into(),
                unit: Unit::Events,
            },
            precision: Precision::Exact,
            started: None,
            duration: Duration::from_secs(1),
            whole_run: true,
            taken: Weight::default(),
            undecoded: Weight::default(),
            lost: 0,
            warnings: Vec::new(),
            modules: vec![Module {
                path: "/bin/app".into(),
                build_id: String::new(),
            }],
            locations: Vec::new(),
            label_sets: vec![vec![("comm".into(), "app".into())]],
            stacks: Vec::new(),
        };
        for &(path, count) in stacks {
            let mut locations = Vec::new();
            for functions in path.rsplit(';') {
                let frame = |name: &str| Frame {
                    function: name.into(),
                    file: Some("app.c".into()),
                    line: Some(name.len() as u32),
                    is_toolchain: name.starts_with("core::"),
                };
                locations.push(profile.locations.len() as u32);
                profile.locations.push(Location {
                    module: 0,
                    file_offset: 0x1000,
                    frames: functions.rsplit('+').map(frame).collect(),
                });
            }
            profile.stacks.push(Stack {
                labels: 0,
                locations,
                weight: Weight {
                    count,
                    samples: count / 100,
                },
            });
        }
        profile.taken = profile.total();
        profile
    }
}
