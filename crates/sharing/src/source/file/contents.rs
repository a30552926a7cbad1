//! What a recording's events, features and records mean.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cpucache_pmu::sample::{Body, Clock, Layout};
use foldhash::{HashMap, HashMapExt};

use super::cursor::Cursor;
use super::stream::Header;
use super::{RecordingError, damaged};
use crate::code::Modules;
use crate::report::Report;
use crate::source::Source;
use crate::source::collector::Collector;
use crate::source::spe::Table;

/// From here on, records are perf's own and not the kernel's.
const RECORD_ATTR: u32 = 64;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_FINISHED_ROUND: u32 = 68;
const RECORD_AUXTRACE_INFO: u32 = 70;
const RECORD_TIME_CONV: u32 = 79;
const RECORD_FEATURE: u32 = 80;

const FEATURE_BUILD_IDS: u64 = 2;
const FEATURE_CPU_ID: u64 = 9;
const FEATURE_CACHES: u64 = 20;
const FEATURE_DIRECTORY: u64 = 24;

const AUXTRACE_ARM_SPE: u32 = 4;

pub(super) struct Contents {
    collector: Collector,
    layouts: Vec<Layout>,
    layout_by_id: HashMap<u64, usize>,
    /// What this CPU's hardware samples are called.
    hardware: Source,
    has_spe_trace: bool,
    /// perf may report one loss both ways.
    lost_records: u64,
    lost_samples: u64,
}

impl Contents {
    pub fn new() -> Self {
        Self {
            collector: Collector::new(Modules::recorded()),
            layouts: Vec::new(),
            layout_by_id: HashMap::new(),
            hardware: Source::Hardware,
            has_spe_trace: false,
            lost_records: 0,
            lost_samples: 0,
        }
    }

    pub fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<(), RecordingError> {
        self.layout_by_id.extend(
            ids.as_chunks()
                .0
                .iter()
                .map(|id| (u64::from_le_bytes(*id), self.layouts.len())),
        );
        self.layouts.push(Layout::from_attr(attr).map_err(damaged)?);
        Ok(())
    }

    pub fn add_feature(&mut self, feature: u64, mut bytes: &[u8]) -> Result<(), RecordingError> {
        match feature {
            FEATURE_BUILD_IDS => {
                while let Some((header, body)) = Header::take(&mut bytes)? {
                    self.add_build_id(&header, Cursor(body));
                }
            }
            FEATURE_CPU_ID => self.set_cpu(&String::from_utf8_lossy(
                Cursor(bytes.get(4..).unwrap_or_default()).text(),
            )),
            // A version and a count, then the first cache's level and line size.
            FEATURE_CACHES => {
                let line_size = Cursor(bytes)
                    .words()
                    .map_or(0, |[_, level_and_size]| level_and_size >> 32);
                self.collector.analysis.set_line_size(line_size);
            }
            FEATURE_DIRECTORY => return Err(RecordingError::Directory),
            _ => {}
        }
        Ok(())
    }

    pub fn add_record(&mut self, header: &Header, body: &[u8]) -> Result<(), RecordingError> {
        let mut fields = Cursor(body);
        let whole = match header.kind {
            ..RECORD_ATTR => return self.add_kernel_record(header, body),
            RECORD_ATTR => {
                let parts = fields.u64().and_then(|type_and_size| {
                    body.split_at_checked((type_and_size >> 32) as usize)
                });
                parts
                    .map(|(attr, ids)| self.add_event(attr, ids))
                    .transpose()?
            }
            RECORD_FEATURE => fields
                .u64()
                .map(|feature| self.add_feature(feature, fields.0))
                .transpose()?,
            RECORD_BUILD_ID => self.add_build_id(header, fields),
            RECORD_AUXTRACE_INFO => self.describe_trace(fields),
            RECORD_TIME_CONV => self.set_clock(fields),
            // perf copies a trace only when the hardware announces it, which may be many rounds late.
            RECORD_FINISHED_ROUND if !self.has_spe_trace => {
                self.collector.finish_round();
                Some(())
            }
            _ => Some(()),
        };
        whole.ok_or_else(|| {
            damaged(format_args!(
                "a record of type {} is cut short",
                header.kind
            ))
        })
    }

    pub fn add_trace(&mut self, packets: &[u8], cpu: Option<u32>, tid: Option<u32>) {
        if self.has_spe_trace {
            self.collector.add_spe(packets, cpu, tid);
        }
    }

    pub fn finish(self) -> Result<Report, RecordingError> {
        let source = match (self.has_spe_trace, self.collector.saw_hardware_samples) {
            (true, _) => Source::Spe,
            (_, true) => self.hardware,
            _ => Source::Timer,
        };
        let report = self
            .collector
            .finish(source, self.lost_records.max(self.lost_samples));
        match (report.samples.with_address, report.samples.unreadable) {
            (0, 0) => Err(RecordingError::NoMemorySamples(report.samples.taken)),
            (0, _) => Err(RecordingError::NoCode(report.warnings.join("\n  "))),
            _ => Ok(report),
        }
    }

    fn add_kernel_record(&mut self, header: &Header, body: &[u8]) -> Result<(), RecordingError> {
        let first = self
            .layouts
            .first()
            .ok_or_else(|| damaged("a record comes before any event's description"))?;
        let own = first
            .event_id(header.kind, body)
            .and_then(|id| self.layout_by_id.get(&id));
        let record = own
            .map_or(first, |&nth| &self.layouts[nth])
            .parse(header.kind, header.misc, body)
            .map_err(damaged)?;
        match record.body {
            Body::Lost(count) => self.lost_records = self.lost_records.saturating_add(count),
            Body::LostSamples(count) => self.lost_samples = self.lost_samples.saturating_add(count),
            _ => self.collector.add(&record),
        }
        Ok(())
    }

    fn add_build_id(&mut self, header: &Header, mut fields: Cursor) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        let (_pid, id, size) = (fields.u32()?, fields.bytes(20)?, fields.bytes(4)?[0]);
        let id = if header.misc & HAS_SIZE == 0 {
            id
        } else {
            id.get(..size.into())?
        };
        self.collector
            .analysis
            .code
            .modules
            .expect_build(OsStr::from_bytes(fields.text()).into(), id.into());
        Some(())
    }

    /// Such as `GenuineIntel,6,85,4`, or on arm64 the MIDR.
    fn set_cpu(&mut self, id: &str) {
        if let Some(table) = Table::for_midr_text(id) {
            (self.hardware, self.collector.spe.usual_table) = (Source::Spe, table);
        } else if id.starts_with("GenuineIntel") {
            self.hardware = Source::Pebs;
        } else if id.starts_with("AuthenticAMD") {
            self.hardware = Source::Ibs;
        }
    }

    fn describe_trace(&mut self, mut fields: Cursor) -> Option<()> {
        self.has_spe_trace = fields.u64()? as u32 == AUXTRACE_ARM_SPE;
        // Before perf 6.13 there are two words, and no more. Since then each CPU's MIDR follows a longer header.
        let Some([_version, header_words]) = fields
            .words()
            .filter(|_| self.has_spe_trace && !fields.0.is_empty())
        else {
            return Some(());
        };
        let mut skip_words = header_words.checked_sub(2)?;
        while let Some([_magic, cpu, parameters, midr]) = fields
            .bytes(usize::try_from(skip_words).ok()?.checked_mul(8)?)
            .and_then(|_| fields.words())
        {
            self.collector
                .spe
                .tables
                .insert(cpu as u32, Table::for_midr(midr));
            skip_words = parameters.checked_sub(1)?;
        }
        Some(())
    }

    fn set_clock(&mut self, mut fields: Cursor) -> Option<()> {
        let [shift, multiplier, zero] = fields.words()?;
        let is_short = |[_, _, capabilities]: &[u64; 3]| capabilities >> 8 & 1 == 1;
        let short = fields
            .words()
            .filter(is_short)
            .map(|[cycles, mask, _]| (cycles, mask));
        self.collector.spe.clock = Some(Clock {
            multiplier: multiplier as u32,
            shift: shift as u16,
            zero,
            short,
        });
        Some(())
    }
}
