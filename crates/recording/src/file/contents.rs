//! What a recording's events, features and records mean.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cpucache_pmu::sample::{Body, Clock, Layout};
use foldhash::{HashMap, HashMapExt};

use super::cursor::Cursor;
use super::error::{Error, damaged};
use super::header::Header;
use super::item::Item;

/// From here on, records are perf's own and not the kernel's.
const RECORD_ATTR: u32 = 64;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_FINISHED_ROUND: u32 = 68;
const RECORD_AUXTRACE_INFO: u32 = 70;
const RECORD_TIME_CONV: u32 = 79;
const RECORD_FEATURE: u32 = 80;

const FEATURE_BUILD_IDS: u64 = 2;
const FEATURE_CPU_ID: u64 = 9;
const FEATURE_EVENT_NAMES: u64 = 12;
const FEATURE_CACHES: u64 = 20;
const FEATURE_DIRECTORY: u64 = 24;

const AUXTRACE_ARM_SPE: u32 = 4;

pub(super) struct Contents<'a> {
    visit: &'a mut dyn FnMut(Item),
    layouts: Vec<Layout>,
    layout_by_id: HashMap<u64, usize>,
    has_spe_trace: bool,
    /// perf may report one loss both ways.
    lost_records: u64,
    lost_samples: u64,
}

impl<'a> Contents<'a> {
    pub fn new(visit: &'a mut dyn FnMut(Item)) -> Self {
        Self {
            visit,
            layouts: Vec::new(),
            layout_by_id: HashMap::new(),
            has_spe_trace: false,
            lost_records: 0,
            lost_samples: 0,
        }
    }

    pub fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<(), Error> {
        self.layout_by_id.extend(
            ids.as_chunks()
                .0
                .iter()
                .map(|id| (u64::from_le_bytes(*id), self.layouts.len())),
        );
        let index = self.layouts.len();
        self.layouts.push(Layout::from_attr(attr).map_err(damaged)?);
        (self.visit)(Item::Event { index, attr });
        Ok(())
    }

    pub fn add_feature(&mut self, feature: u64, mut bytes: &[u8]) -> Result<(), Error> {
        match feature {
            FEATURE_BUILD_IDS => {
                while let Some((header, body)) = Header::take(&mut bytes)? {
                    self.add_build_id(&header, Cursor(body));
                }
            }
            FEATURE_CPU_ID => {
                let id = Cursor(bytes.get(4..).unwrap_or_default()).text();
                (self.visit)(Item::CpuId(&String::from_utf8_lossy(id)));
            }
            FEATURE_EVENT_NAMES => _ = self.name_events(Cursor(bytes)),
            // A version and a count, then the first cache's level and line size.
            FEATURE_CACHES => {
                let line_size = Cursor(bytes)
                    .words()
                    .map_or(0, |[_, level_and_size]| level_and_size >> 32);
                (self.visit)(Item::LineSize(line_size));
            }
            FEATURE_DIRECTORY => return Err(Error::Directory),
            _ => {}
        }
        Ok(())
    }

    pub fn add_record(&mut self, header: &Header, body: &[u8]) -> Result<(), Error> {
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
            RECORD_FINISHED_ROUND => {
                (self.visit)(Item::RoundFinished);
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
            (self.visit)(Item::SpePackets { packets, cpu, tid });
        }
    }

    pub fn finish(self) {
        (self.visit)(Item::Lost(self.lost_records.max(self.lost_samples)));
    }

    fn add_kernel_record(&mut self, header: &Header, body: &[u8]) -> Result<(), Error> {
        let first = self
            .layouts
            .first()
            .ok_or_else(|| damaged("a record comes before any event's description"))?;
        let own = first
            .event_id(header.kind, body)
            .and_then(|id| self.layout_by_id.get(&id));
        let event = own.copied().unwrap_or(0);
        let record = self.layouts[event]
            .parse(header.kind, header.misc, body)
            .map_err(damaged)?;
        match record.body {
            Body::Lost(count) => self.lost_records = self.lost_records.saturating_add(count),
            Body::LostSamples(count) => self.lost_samples = self.lost_samples.saturating_add(count),
            _ => (self.visit)(Item::Record {
                event,
                record: &record,
            }),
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
        let path = Path::new(OsStr::from_bytes(fields.text()));
        (self.visit)(Item::BuildId { path, id });
        Some(())
    }

    /// Each event has its attribute, a count of ids, its name, and the ids.
    fn name_events(&mut self, mut fields: Cursor) -> Option<()> {
        let (count, attr_bytes) = (fields.u32()?, fields.u32()?);
        for index in 0..count as usize {
            fields.bytes(attr_bytes as usize)?;
            let (id_count, name_bytes) = (fields.u32()?, fields.u32()?);
            let name = &String::from_utf8_lossy(Cursor(fields.bytes(name_bytes as usize)?).text());
            fields.bytes(8 * id_count as usize)?;
            (self.visit)(Item::EventName { index, name });
        }
        Some(())
    }

    fn describe_trace(&mut self, mut fields: Cursor) -> Option<()> {
        self.has_spe_trace = fields.u64()? as u32 == AUXTRACE_ARM_SPE;
        if self.has_spe_trace {
            (self.visit)(Item::HasSpeTrace);
        }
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
            (self.visit)(Item::SpeCpu {
                cpu: cpu as u32,
                midr,
            });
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
        (self.visit)(Item::Clock(Clock {
            multiplier: multiplier as u32,
            shift: shift as u16,
            zero,
            short,
        }));
        Some(())
    }
}
