//! The pprof format: a gzipped `perftools.profiles.Profile` message.
//!
//! Parca wants ids that count up from 1, and Pyroscope a period type and names that a query can hold.

use std::hash::Hash;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;

use crate::profile::{Profile, Unit};

/// Each module gets a range of addresses this large to itself, and an address is its start plus the file offset.
const MODULE_SPAN: u64 = 1 << 40;

impl Profile {
    /// Writes the file that `go tool pprof`, Parca and Pyroscope read. It needs no binaries to be shown.
    pub fn write_pprof(&self, out: impl Write) -> io::Result<()> {
        let mut gzip = GzEncoder::new(out, Compression::fast());
        gzip.write_all(&self.to_message().encode_to_vec())?;
        gzip.finish()?.flush()
    }

    fn to_message(&self) -> message::Profile {
        // A colon separates the parts of a profile type in Parca's and Pyroscope's queries.
        let not_in_a_name = |it: char| !it.is_ascii_alphanumeric();
        let event = self.metric.event.replace(not_in_a_name, "_");
        let mut strings = Numbered::default();
        strings.index("");
        let value_type = message::ValueType {
            name: strings.index(&event),
            unit: strings.index(match self.metric.unit {
                Unit::Events => "count",
                Unit::Bytes => "bytes",
                Unit::Nanoseconds => "nanoseconds",
            }),
        };

        let mut mappings = Vec::new();
        for (id, module) in (1..).zip(&self.modules) {
            mappings.push(message::Mapping {
                id,
                memory_start: id * MODULE_SPAN,
                memory_limit: (id + 1) * MODULE_SPAN - 1,
                filename: strings.index(&module.path),
                build_id: strings.index(&module.build_id),
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            });
        }

        let mut functions = Numbered::default();
        let mut locations = Vec::new();
        for (id, location) in (1..).zip(&self.locations) {
            let mut lines = Vec::new();
            for frame in &location.frames {
                let name = strings.index(&frame.function);
                let file = strings.index(frame.file.as_deref().unwrap_or_default());
                lines.push(message::Line {
                    function_id: 1 + functions.index((name, file)),
                    line: frame.line.unwrap_or(0).into(),
                });
            }
            let mapping = &mappings[location.module];
            locations.push(message::Location {
                id,
                mapping_id: mapping.id,
                address: mapping.memory_start + location.file_offset % MODULE_SPAN,
                lines,
            });
        }

        let mut samples = Vec::new();
        for stack in &self.stacks {
            let labels = self.label_sets[stack.labels].iter();
            samples.push(message::Sample {
                location_ids: stack
                    .locations
                    .iter()
                    .map(|&it| u64::from(it) + 1)
                    .collect(),
                values: vec![stack.weight.count.min(i64::MAX as u64)],
                labels: labels
                    .map(|(key, value)| message::Label {
                        key: strings.index(key),
                        value: strings.index(value),
                    })
                    .collect(),
            });
        }

        let since_epoch = self
            .started
            .and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let comments = self.warnings.iter().map(|it| strings.index(it)).collect();
        message::Profile {
            sample_types: vec![value_type],
            samples,
            mappings,
            locations,
            functions: (1..)
                .zip(functions.0)
                .map(|(id, (name, filename))| message::Function { id, name, filename })
                .collect(),
            strings: strings.0.into_iter().map(String::from).collect(),
            time_nanos: since_epoch.unwrap_or_default().as_nanos() as u64,
            duration_nanos: self.duration.as_nanos() as u64,
            period_type: Some(value_type),
            // The values are already events and not samples, so no reader may multiply them.
            period: 1,
            comments,
        }
    }
}

/// Distinct values, numbered from 0 in the order of their first use.
#[derive(Default)]
struct Numbered<T>(IndexSet<T, RandomState>);

impl<T: Eq + Hash> Numbered<T> {
    fn index(&mut self, value: T) -> u64 {
        self.0.insert_full(value).0 as u64
    }
}

/// The fields of profile.proto that are written. Its `int64` fields are never negative here, and so encode as `uint64`.
mod message {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mappings: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub functions: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub strings: Vec<String>,
        #[prost(uint64, tag = "9")]
        pub time_nanos: u64,
        #[prost(uint64, tag = "10")]
        pub duration_nanos: u64,
        #[prost(message, optional, tag = "11")]
        pub period_type: Option<ValueType>,
        #[prost(uint64, tag = "12")]
        pub period: u64,
        #[prost(uint64, repeated, tag = "13")]
        pub comments: Vec<u64>,
    }

    #[derive(Clone, Copy, Message)]
    pub struct ValueType {
        #[prost(uint64, tag = "1")]
        pub name: u64,
        #[prost(uint64, tag = "2")]
        pub unit: u64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub location_ids: Vec<u64>,
        #[prost(uint64, repeated, tag = "2")]
        pub values: Vec<u64>,
        #[prost(message, repeated, tag = "3")]
        pub labels: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(uint64, tag = "1")]
        pub key: u64,
        #[prost(uint64, tag = "2")]
        pub value: u64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub memory_start: u64,
        #[prost(uint64, tag = "3")]
        pub memory_limit: u64,
        #[prost(uint64, tag = "5")]
        pub filename: u64,
        #[prost(uint64, tag = "6")]
        pub build_id: u64,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
        #[prost(bool, tag = "8")]
        pub has_filenames: bool,
        #[prost(bool, tag = "9")]
        pub has_line_numbers: bool,
        #[prost(bool, tag = "10")]
        pub has_inline_frames: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping_id: u64,
        #[prost(uint64, tag = "3")]
        pub address: u64,
        #[prost(message, repeated, tag = "4")]
        pub lines: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function_id: u64,
        #[prost(uint64, tag = "2")]
        pub line: u64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub name: u64,
        #[prost(uint64, tag = "4")]
        pub filename: u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_count_from_1_and_a_stack_reads_back_innermost_first() {
        let mut profile = Profile::example(&[("main;walk+next", 700), ("main;sum", 100)]);
        profile.metric.event = "cpu/event=0x2e/:u".into();
        let message = profile.to_message();
        let text = |index: u64| message.strings[index as usize].as_str();
        assert_eq!(text(0), "");
        assert_eq!(text(message.sample_types[0].name), "cpu_event_0x2e__u");
        assert!(message.locations.iter().map(|it| it.id).eq(1..=4));
        assert!(message.functions.iter().map(|it| it.id).eq(1..=4));

        let sample = &message.samples[0];
        let names: Vec<_> = sample
            .location_ids
            .iter()
            .flat_map(|&id| &message.locations[id as usize - 1].lines)
            .map(|line| text(message.functions[line.function_id as usize - 1].name))
            .collect();
        assert_eq!(names, ["next", "walk", "main"]);
        assert_eq!(sample.values, [700]);
        assert_eq!(text(sample.labels[0].value), "app");
    }
}
