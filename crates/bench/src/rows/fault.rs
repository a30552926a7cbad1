//! What a page fault gains in time, in any process, while a tool counts faults on every CPU.

use crate::compare::interleave;
use crate::rig::exporter::Exporter;
use crate::rig::process::batch_seconds;
use crate::rig::{FOLLOWED, Rig};
use crate::table::{Row, Unit};

const ROUNDS: usize = 15;
const BATCHES: usize = 16;
const BATCH_FAULTS: usize = 10_000;

enum Method {
    Cpucache,
    Perf,
}

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let found = interleave(
        rig.rounds(ROUNDS),
        &[Method::Cpucache, Method::Perf],
        |method| {
            let mut workload = rig.workload(
                FOLLOWED,
                &format!("repeat {BATCHES} report touch {BATCH_FAULTS}"),
            );
            let mut _exporter = None;
            match method {
                Some(Method::Cpucache) => {
                    _exporter = Some(Exporter::cpucache(rig, &rig.config(""))?)
                }
                Some(Method::Perf) => workload = rig.under_perf_stat(&["-a"], &workload),
                None => {}
            }
            batch_seconds(&mut workload, BATCH_FAULTS)
        },
    )?;
    let work = format!(
        "Added to a page fault of {}",
        Unit::Seconds.show(found.baseline)
    );
    Ok(vec![
        Row::new(work, Unit::Share, found.added[0] / found.baseline)
            .noise(found.noise / found.baseline)
            .beside("`perf stat -a`", found.added[1] / found.baseline)
            .at_most(0.01),
    ])
}
