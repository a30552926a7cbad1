//! Profiles one event of a `perf.data` file.

use std::io::{Read, Seek};
use std::time::Duration;

use cpucache_pmu::sample::{Body, Code, Fields, Layout, Record};
use cpucache_recording::Item;
use cpucache_symbols::Programs;
use cpucache_text::same_word;

use crate::collector::{Collector, Sampling};
use crate::profile::{Metric, Precision, Unit};

/// Why a recording gave no profile.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// The file cannot be read.
    #[error(transparent)]
    File(#[from] cpucache_recording::Error),
    /// It has no samples, or none of the event that was asked for.
    #[error("it has no samples of {wanted}. Its events are: {recorded}")]
    NoSamples {
        /// What was asked for.
        wanted: String,
        /// The names of its events.
        recorded: String,
    },
}

/// Sums the samples of the named event, or else of the first that was recorded. With `timer`, ranks the loads and
/// stores in a recording of `cpu-clock` that has the user's registers.
pub fn read_recording(
    input: impl Read + Seek,
    event: Option<&str>,
    timer: bool,
) -> Result<Collector, RecordingError> {
    let mut reader = Reader {
        wanted: event,
        timer,
        events: Vec::new(),
        collector: Collector::new(Programs::recorded(), Sampling::timer(1)),
        times: None,
    };
    cpucache_recording::read(input, |item| reader.take(item))?;
    let Some((first, last)) = reader.times else {
        let names: Vec<_> = reader.events.iter().map(|event| &*event.name).collect();
        return Err(RecordingError::NoSamples {
            wanted: match event {
                Some(name) => format!("`{name}`"),
                None if timer => {
                    "a clock with registers, as `perf record -e cpu-clock --user-regs` takes".into()
                }
                None => "its first event".into(),
            },
            recorded: names.join(", "),
        });
    };
    reader.collector.duration = Duration::from_nanos(last - first);
    Ok(reader.collector)
}

struct Reader<'a> {
    wanted: Option<&'a str>,
    timer: bool,
    events: Vec<RecordedEvent>,
    collector: Collector,
    /// Of the first and the last sample.
    times: Option<(u64, u64)>,
}

impl Reader<'_> {
    fn take(&mut self, item: Item) {
        match item {
            Item::Event { attr, .. } => {
                self.events.push(RecordedEvent::new(attr));
                self.choose();
            }
            Item::EventName { index, name } => {
                if let Some(event) = self.events.get_mut(index) {
                    event.name = name.to_owned();
                }
                self.choose();
            }
            Item::BuildId { path, id } => self
                .collector
                .programs()
                .expect_build(path.into(), id.into()),
            Item::Record { event, record } => self.add(event, record),
            Item::RoundFinished => self.collector.finish_round(),
            Item::Lost(samples) => self.collector.set_coverage(samples, 1.0),
            _ => {}
        }
    }

    fn choose(&mut self) {
        let first = self.events.iter().find(|event| event.code != Code::DUMMY);
        let first = first.map_or("", |event| without_pmu_and_modifiers(&event.name));
        let wanted = self.wanted.unwrap_or(first).to_owned();
        for event in &mut self.events {
            event.is_chosen = if self.timer {
                event.code.is_clock() && event.has_registers
            } else {
                same_word(&event.name, &wanted)
                    || same_word(without_pmu_and_modifiers(&event.name), &wanted)
            };
        }
    }

    fn add(&mut self, event: usize, record: &Record) {
        if let Body::Sample(_) = record.body {
            let Some(event) = self.events.get(event).filter(|event| event.is_chosen) else {
                return;
            };
            let time = record.origin.time.unwrap_or(0);
            if self.times.is_none() {
                self.collector.sampling = event.sampling(self.timer);
            }
            let (first, last) = self.times.unwrap_or((time, time));
            self.times = Some((first.min(time), last.max(time)));
        }
        self.collector.add(record);
    }
}

struct RecordedEvent {
    name: String,
    code: Code,
    period: u64,
    has_registers: bool,
    is_chosen: bool,
}

impl RecordedEvent {
    /// A `perf_event_attr` starts with its type and size, its config and its period.
    fn new(attr: &[u8]) -> Self {
        let (words, _) = attr.as_chunks();
        let word = |index: usize| words.get(index).copied().map_or(0, u64::from_le_bytes);
        let code = Code {
            pmu_type: word(0) as u32,
            config: word(1),
            ..Code::default()
        };
        Self {
            name: format!("type={},config={:#x}", code.pmu_type, code.config),
            code,
            period: word(2),
            has_registers: Layout::from_attr(attr)
                .is_ok_and(|it| it.fields.contains(Fields::USER_REGISTERS)),
            is_chosen: false,
        }
    }

    fn sampling(&self, timer: bool) -> Sampling {
        if timer {
            return Sampling::timer(self.period);
        }
        let is_software = self.code.pmu_type == Code::CPU_CLOCK.pmu_type;
        Sampling {
            metric: Metric {
                event: without_pmu_and_modifiers(&self.name).to_owned(),
                unit: if self.code.is_clock() {
                    Unit::Nanoseconds
                } else {
                    Unit::Events
                },
            },
            precision: if is_software {
                Precision::Exact
            } else {
                Precision::MaySkid
            },
            period: self.period,
            scale: 1,
        }
    }
}

/// `cycles` for `cycles:Pu`, `cpu_core/cycles/P` and `cpu_atom/cycles/P`, so that both kinds of core are summed.
fn without_pmu_and_modifiers(name: &str) -> &str {
    let is_modifier = |text: &str| text.chars().all(|letter| "ukhpPGHISDWe".contains(letter));
    let name = match name.split('/').collect::<Vec<_>>()[..] {
        ["cpu" | "cpu_core" | "cpu_atom" | "cpu_lowpower", terms, _] => terms,
        _ => name,
    };
    match name.rsplit_once(':') {
        Some((name, modifiers)) if is_modifier(modifiers) => name,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_event_has_one_name_on_every_kind_of_core() {
        for name in [
            "cycles",
            "cycles:Pu",
            "cpu_core/cycles/P",
            "cpu_atom/cycles:ppp/",
        ] {
            assert_eq!(without_pmu_and_modifiers(name), "cycles");
        }
        for name in ["sched:sched_switch", "ibs_op//"] {
            assert_eq!(without_pmu_and_modifiers(name), name);
        }
    }
}
