//! Turns a record's bytes into a [`Record`], without allocating and without trusting them.

use super::{
    Aux, Body, Branches, DataSource, Fields, Layout, Mmap, Origin, Record, Registers, Sample, Task,
    Words,
};
use crate::sys::abi;

/// Bytes that are not what their layout says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// A record ends before its last field.
    #[error("a record of type {0} ends before its last field")]
    Record(u32),
    /// An event's description is cut short.
    #[error("an event's description is cut short")]
    Attribute,
    /// Samples hold fields from a later kernel.
    #[error("the samples hold fields that this version cannot read (sample_type {0:#x})")]
    UnknownFields(u64),
}

impl Layout {
    /// Parses the `body` that follows a header with this type and these flags.
    pub fn parse<'a>(&self, kind: u32, misc: u16, body: &'a [u8]) -> Result<Record<'a>, Malformed> {
        let mut origin = Origin::default();
        let body = if kind == abi::PERF_RECORD_SAMPLE {
            self.sample(&mut self.cursor(body), &mut origin)
                .map(Body::Sample)
        } else {
            self.trailer(kind, body, &mut origin)
                .and_then(|rest| side_band(kind, misc.into(), &mut self.cursor(rest)))
        };
        Ok(Record {
            origin,
            misc,
            body: body.ok_or(Malformed::Record(kind))?,
        })
    }

    fn cursor<'a>(&self, rest: &'a [u8]) -> Cursor<'a> {
        Cursor {
            rest,
            fields: self.fields,
        }
    }

    /// Reads the origin at a record's end, and returns what stands before it.
    fn trailer<'a>(&self, kind: u32, body: &'a [u8], origin: &mut Origin) -> Option<&'a [u8]> {
        if !self.has_trailer(kind) {
            return Some(body);
        }
        let (rest, trailer) = body.split_at(body.len().checked_sub(self.trailer_bytes())?);
        let mut at = self.cursor(trailer);
        at.thread_and_time(origin)?;
        at.id_and_cpu(origin)?;
        origin.id = at.word_if(Fields::IDENTIFIER)?.or(origin.id);
        Some(rest)
    }

    fn sample<'a>(&self, at: &mut Cursor<'a>, origin: &mut Origin) -> Option<Sample<'a>> {
        origin.id = at.word_if(Fields::IDENTIFIER)?;
        let ip = at.word_if(Fields::IP)?;
        at.thread_and_time(origin)?;
        let address = at.word_if(Fields::ADDRESS)?;
        at.id_and_cpu(origin)?;
        let period = at.word_if(Fields::PERIOD)?;
        let counts = at.read_if(Fields::COUNTS, |at| at.counts(self.read_format))?;
        let call_chain = at.read_if(Fields::CALL_CHAIN, |at| {
            at.u64().and_then(|count| at.words(count))
        })?;
        let raw = at.read_if(Fields::RAW, |at| {
            at.u32().and_then(|size| at.bytes(size.into()))
        })?;
        let branches = at.read_if(Fields::BRANCHES, |at| at.branches(self.branch_format))?;
        let user_registers = at
            .read_if(Fields::USER_REGISTERS, |at| {
                at.registers(self.user_registers)
            })?
            .flatten();
        let user_stack = at.read_if(Fields::USER_STACK, Cursor::stack)?;
        let (weight, instruction_latency) = match at.word_if(Fields::WEIGHT_STRUCT)? {
            Some(both) => (Some(both & 0xffff_ffff), Some((both >> 32) as u16)),
            None => (at.word_if(Fields::WEIGHT)?, None),
        };
        Some(Sample {
            ip,
            address,
            period,
            counts,
            call_chain,
            raw,
            branches,
            user_registers,
            user_stack,
            weight,
            instruction_latency,
            data_source: at.word_if(Fields::DATA_SOURCE)?.map(DataSource),
            transaction: at.word_if(Fields::TRANSACTION)?,
            event_registers: at
                .read_if(Fields::EVENT_REGISTERS, |at| {
                    at.registers(self.event_registers)
                })?
                .flatten(),
            physical_address: at.word_if(Fields::PHYSICAL_ADDRESS)?,
            cgroup: at.word_if(Fields::CGROUP)?,
            data_page_size: at.word_if(Fields::DATA_PAGE_SIZE)?,
            code_page_size: at.word_if(Fields::CODE_PAGE_SIZE)?,
            aux: at.read_if(Fields::AUX, |at| at.u64().and_then(|size| at.bytes(size)))?,
        })
    }
}

fn side_band<'a>(kind: u32, misc: u32, at: &mut Cursor<'a>) -> Option<Body<'a>> {
    let out = misc & abi::PERF_RECORD_MISC_SWITCH_OUT != 0;
    Some(match kind {
        abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => Body::Mmap(mmap(kind, misc, at)?),
        abi::PERF_RECORD_COMM => {
            let exec = misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            Body::Comm {
                pid: at.u32()?,
                tid: at.u32()?,
                name: at.text(),
                exec,
            }
        }
        abi::PERF_RECORD_FORK => Body::Fork(at.task()?),
        abi::PERF_RECORD_EXIT => Body::Exit(at.task()?),
        abi::PERF_RECORD_SWITCH => Body::Switch { out, other: None },
        abi::PERF_RECORD_SWITCH_CPU_WIDE => Body::Switch {
            out,
            other: Some(at.pair()?),
        },
        abi::PERF_RECORD_LOST => Body::Lost(at.words(2)?.get(1)?),
        abi::PERF_RECORD_LOST_SAMPLES => Body::LostSamples(at.u64()?),
        abi::PERF_RECORD_THROTTLE => Body::Throttle,
        abi::PERF_RECORD_AUX => Body::Aux(Aux {
            offset: at.u64()?,
            size: at.u64()?,
            flags: at.u64()?,
        }),
        other => Body::Other(other),
    })
}

fn mmap<'a>(kind: u32, misc: u32, at: &mut Cursor<'a>) -> Option<Mmap<'a>> {
    let ((pid, tid), address, length, offset) = (at.pair()?, at.u64()?, at.u64()?, at.u64()?);
    let (mut device, mut inode, mut build_id, mut modes) = (None, None, None, None);
    if kind == abi::PERF_RECORD_MMAP2 {
        if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            let size = at.bytes(4)?[0];
            build_id = Some(at.bytes(20)?.get(..size.into())?);
        } else {
            device = Some(at.pair()?);
            inode = at.words(2)?.get(0);
        }
        modes = Some(at.pair()?);
    }
    let (protection, flags) = modes.unzip();
    let executable = misc & abi::PERF_RECORD_MISC_MMAP_DATA == 0;
    Some(Mmap {
        pid,
        tid,
        address,
        length,
        offset,
        device,
        inode,
        build_id,
        protection,
        flags,
        executable,
        path: at.text(),
    })
}

/// Reads from the front of some bytes. Every method returns `None` if they run out.
struct Cursor<'a> {
    rest: &'a [u8],
    fields: Fields,
}

impl<'a> Cursor<'a> {
    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(count).ok()?)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_ne_bytes)
    }

    fn pair(&mut self) -> Option<(u32, u32)> {
        Some((self.u32()?, self.u32()?))
    }

    fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words(self.bytes(count.checked_mul(8)?)?.as_chunks().0))
    }

    fn text(&self) -> &'a [u8] {
        self.rest
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    fn read_if<T>(
        &mut self,
        field: Fields,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        if self.fields.contains(field) {
            read(self).map(Some)
        } else {
            Some(None)
        }
    }

    fn word_if(&mut self, field: Fields) -> Option<Option<u64>> {
        self.read_if(field, Self::u64)
    }

    fn thread_and_time(&mut self, origin: &mut Origin) -> Option<()> {
        (origin.pid, origin.tid) = self.read_if(Fields::THREAD, Self::pair)?.unzip();
        origin.time = self.word_if(Fields::TIME)?;
        Some(())
    }

    fn id_and_cpu(&mut self, origin: &mut Origin) -> Option<()> {
        origin.id = self.word_if(Fields::ID)?.or(origin.id);
        self.word_if(Fields::STREAM_ID)?;
        origin.cpu = self
            .read_if(Fields::CPU, Self::pair)?
            .map(|(cpu, _reserved)| cpu);
        Some(())
    }

    fn task(&mut self) -> Option<Task> {
        let ((pid, parent_pid), (tid, parent_tid)) = (self.pair()?, self.pair()?);
        Some(Task {
            pid,
            parent_pid,
            tid,
            parent_tid,
            time: self.u64()?,
        })
    }

    fn counts(&mut self, format: u64) -> Option<Words<'a>> {
        let words_for = |flags: u32| u64::from((format & u64::from(flags)).count_ones());
        let times =
            words_for(abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let per_member = 1 + words_for(abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST);
        if words_for(abi::PERF_FORMAT_GROUP) == 0 {
            return self.words(times + per_member);
        }
        let members = u64::from_ne_bytes(*self.rest.first_chunk()?);
        self.words(members.checked_mul(per_member)?.checked_add(1 + times)?)
    }

    fn branches(&mut self, format: u64) -> Option<Branches<'a>> {
        let has = |flag: u32| u64::from(format & u64::from(flag) != 0);
        let count = self.u64()?;
        self.words(has(abi::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        let entries = self.words(count.checked_mul(3)?)?;
        self.words(count * has(abi::PERF_SAMPLE_BRANCH_COUNTERS))?;
        Some(Branches(entries))
    }

    fn registers(&mut self, mask: u64) -> Option<Option<Registers<'a>>> {
        match self.u64()? {
            0 => Some(None),
            abi => Some(Some(Registers {
                abi,
                mask,
                values: self.words(mask.count_ones().into())?,
            })),
        }
    }

    fn stack(&mut self) -> Option<&'a [u8]> {
        let size = self.u64()?;
        let room = self.bytes(size)?;
        if room.is_empty() {
            Some(room)
        } else {
            room.get(..usize::try_from(self.u64()?).ok()?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    #[test]
    fn a_sample_with_every_field_is_read_in_the_kernels_order() {
        let layout = Layout {
            fields: Fields(Fields::KNOWN.0 & !Fields::WEIGHT.0),
            user_registers: 0b1010,
            event_registers: 0b1,
            read_format: (abi::PERF_FORMAT_GROUP
                | abi::PERF_FORMAT_ID
                | abi::PERF_FORMAT_TOTAL_TIME_ENABLED)
                .into(),
            branch_format: (abi::PERF_SAMPLE_BRANCH_HW_INDEX | abi::PERF_SAMPLE_BRANCH_COUNTERS)
                .into(),
            origin_on_all: true,
        };
        let body = bytes(
            &[
                &[7, 0x1000, 11 << 32 | 10, 500, 0x2000, 7, 8, 3, 64][..],
                &[2, 900, 1, 7, 2, 8],
                &[3, abi::PERF_CONTEXT_USER, 0x1000, 0x1100],
                &[0xaabb_ccdd << 32 | 4],
                &[1, 0, 0x10, 0x20, 9 << 4 | 1, 0],
                &[2, 41, 43],
                &[16, 0x55, 0x66, 8],
                &[
                    300 << 32 | 200,
                    0x142,
                    6,
                    2,
                    40,
                    0x3000,
                    12,
                    4096,
                    2 << 20,
                    8,
                    0x77,
                ],
            ]
            .concat(),
        );
        let record = layout.parse(abi::PERF_RECORD_SAMPLE, 0, &body).unwrap();
        assert_eq!(
            record.origin,
            Origin {
                pid: Some(10),
                tid: Some(11),
                cpu: Some(3),
                time: Some(500),
                id: Some(7)
            }
        );
        let Body::Sample(sample) = record.body else {
            panic!("{record:?}")
        };
        assert_eq!(
            (sample.ip, sample.address, sample.period),
            (Some(0x1000), Some(0x2000), Some(64))
        );
        assert_eq!(sample.callers().collect::<Vec<_>>(), [0x1000, 0x1100]);
        assert_eq!(sample.raw, Some(&0xaabb_ccdd_u32.to_ne_bytes()[..]));
        let branch = sample.branches.unwrap().iter().next().unwrap();
        assert_eq!(
            (branch.from, branch.to, branch.mispredicted, branch.cycles),
            (0x10, 0x20, true, 9)
        );
        let registers = sample.user_registers.unwrap();
        assert_eq!(
            [0, 1, 3, 64].map(|number| registers.get(number)),
            [None, Some(41), Some(43), None]
        );
        assert_eq!(sample.user_stack, Some(&0x55_u64.to_ne_bytes()[..]));
        assert_eq!(
            (sample.weight, sample.instruction_latency),
            (Some(200), Some(300))
        );
        assert_eq!(
            (sample.data_source, sample.transaction),
            (Some(DataSource(0x142)), Some(6))
        );
        assert_eq!(
            (sample.physical_address, sample.cgroup),
            (Some(0x3000), Some(12))
        );
        assert_eq!(
            (sample.data_page_size, sample.code_page_size),
            (Some(4096), Some(2 << 20))
        );
        assert_eq!(sample.aux, Some(&0x77_u64.to_ne_bytes()[..]));

        for cut in 0..body.len() {
            assert_eq!(
                layout.parse(abi::PERF_RECORD_SAMPLE, 0, &body[..cut]),
                Err(Malformed::Record(9))
            );
        }
    }

    #[test]
    fn any_bytes_parse_or_fail_and_both_ways_to_the_id_agree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let attr: Vec<u64> = (0..random.usize(8..16))
                .map(|_| random.u64(..) & random.u64(..) & Fields::KNOWN.0)
                .collect();
            let layout = Layout::from_attr(&bytes(&attr)).unwrap();
            let word = |random: &mut fastrand::Rng| {
                if random.u8(..8) == 0 {
                    random.u64(..)
                } else {
                    random.u64(..3)
                }
            };
            let body = bytes(
                &(0..random.usize(..40))
                    .map(|_| word(&mut random))
                    .collect::<Vec<_>>(),
            );
            let kind = if random.bool() {
                abi::PERF_RECORD_SAMPLE
            } else {
                random.u32(..70)
            };
            let id = layout.event_id(kind, &body);
            if let Ok(record) = layout.parse(kind, random.u16(..), &body) {
                parsed += 1;
                assert!(
                    record.origin.id == id
                        || layout.fields.contains(Fields::ID | Fields::IDENTIFIER)
                );
            }
        }
        assert!(parsed > 5000, "{parsed}");
    }

    #[test]
    fn fields_from_a_later_kernel_are_refused() {
        assert_eq!(
            Layout::from_attr(&bytes(&[0, 0, 0, 1 << 40, 0, 0, 0, 0])),
            Err(Malformed::UnknownFields(1 << 40))
        );
        assert_eq!(Layout::from_attr(&[0; 63]), Err(Malformed::Attribute));
    }
}
