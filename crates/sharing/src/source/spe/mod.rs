//! Arm's statistical profiling extension, which writes packets of its own in place of the kernel's samples.

mod packet;
mod sources;

use cpucache_pmu::sample::Clock;
use foldhash::HashMap;

use self::packet::{Record, Records};
pub(super) use self::sources::Table;
use crate::event::Event;
use crate::sample::{Access, Direction};

#[derive(Default)]
pub(super) struct Decoder {
    pub clock: Option<Clock>,
    /// By CPU, since one machine may have several kinds of core.
    pub tables: HashMap<u32, Table>,
    /// For the CPUs that have no entry.
    pub usual_table: Table,
}

impl Decoder {
    /// A record without a time cannot be put in a window, and is left out.
    pub fn decode(
        &self,
        packets: &[u8],
        cpu: Option<u32>,
        tid: Option<u32>,
    ) -> impl Iterator<Item = (u64, Event)> {
        let table = cpu
            .and_then(|cpu| self.tables.get(&cpu).copied())
            .unwrap_or(self.usual_table);
        // perf labels a CPU's buffer with the first thread that it follows.
        let tid = tid.filter(|_| cpu.is_none());
        Records(packets).filter_map(move |record| {
            let unattributed = |access| Event::Unattributed {
                cpu,
                tid: record.context.or(tid),
                access,
            };
            Some((
                self.clock?.to_time(record.ticks?),
                access(&record, table).map_or(Event::Blank, unattributed),
            ))
        })
    }
}

fn access(record: &Record, table: Table) -> Option<Access> {
    const RETIRED: u64 = 1 << 1;
    const STORE: u8 = 1;
    const ATOMIC: u8 = 1 << 2;
    let operation = record
        .memory_operation
        .filter(|_| record.events & RETIRED != 0)?;
    let is_extended = operation & 0xe2 == 0x02;
    let direction = match operation {
        _ if is_extended && operation & ATOMIC != 0 => Direction::Update,
        _ if operation & STORE != 0 => Direction::Store,
        _ => Direction::Load,
    };
    let served = direction.loads().then(|| table.served(record)).flatten();
    Some(Access {
        pc: record.pc?,
        address: record.address?,
        direction,
        width: None,
        served,
    })
}

#[cfg(test)]
mod tests;
