//! The share of a CPU that the exporter takes on a quiet machine.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::crowd::Crowd;
use crate::rig::exporter::Exporter;
use crate::table::{Row, Unit};

use super::scrape::PEER;

const INTERVAL: Duration = Duration::from_secs(15);

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let crowd = Crowd::gather(rig, 1000)?;
    let exporters = [
        Exporter::cpucache(rig, &rig.config(""))?,
        Exporter::process_exporter(rig, &[])?,
    ];
    exporters
        .iter()
        .try_for_each(|exporter| exporter.expect_processes(crowd.size))?;
    let spent = || {
        anyhow::Ok([
            exporters[0].process.cpu_seconds()?,
            exporters[1].process.cpu_seconds()?,
        ])
    };
    let [ours, peer] = medians(rig.rounds(2), || {
        let (start, before) = (Instant::now(), spent()?);
        crowd.stir()?;
        exporters
            .iter()
            .try_for_each(|exporter| exporter.scrape("gzip").map(drop))?;
        sleep(INTERVAL.saturating_sub(start.elapsed()));
        let after = spent()?;
        Ok([0, 1].map(|index| (after[index] - before[index]) / start.elapsed().as_secs_f64()))
    })?;
    let work = format!(
        "Share of one CPU at {}, scraped every {INTERVAL:?}",
        crowd.name()
    );
    Ok(vec![
        Row::new(work, Unit::Share, ours)
            .beside(PEER, peer)
            .at_most(0.001),
    ])
}
