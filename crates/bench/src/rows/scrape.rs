//! The CPU time of a scrape, and the memory that the exporter holds after many.

use std::thread::sleep;
use std::time::Duration;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::crowd::Crowd;
use crate::rig::exporter::Exporter;
use crate::table::{Row, Unit};

pub const PEER: &str = "process-exporter";

pub fn measure(rig: &Rig, crowd: &Crowd) -> anyhow::Result<Vec<Row>> {
    let ours = Exporter::cpucache(rig, &rig.config(&crowd.limit_setting()))?;
    let peer = Exporter::process_exporter(rig, &[])?;
    let rounds = rig.rounds(if crowd.size > 1000 { 3 } else { 9 });
    let compare = |peer: &Exporter, encoding| {
        medians(rounds, || {
            Ok([
                cpu_seconds(&ours, crowd, encoding)?,
                cpu_seconds(peer, crowd, encoding)?,
            ])
        })
    };
    let scrape_row = |detail: &str, name: &str, [ours, peer]: [f64; 2]| {
        Row::new(
            format!("CPU for a scrape of {}{detail}", crowd.name()),
            Unit::Seconds,
            ours,
        )
        .beside(name, peer)
    };
    ours.expect_processes(crowd.size)?;
    peer.expect_processes(crowd.size)?;

    let mut rows = vec![
        scrape_row("", PEER, compare(&peer, "gzip")?)
            .at_most_ratio(1, if crowd.size < 1000 { 30 } else { 60 }),
    ];
    let ([resident, peak], [peer_resident, peer_peak]) = (
        ours.process.resident_bytes()?,
        peer.process.resident_bytes()?,
    );
    let maps = ours.process.map_bytes()?;
    let memory = Row::new(
        format!("Memory at {}, resident plus kernel maps", crowd.name()),
        Unit::Bytes,
        resident + maps,
    )
    .beside(PEER, peer_resident);
    if crowd.size == 1000 {
        rows.push(scrape_row(
            ", without gzip",
            PEER,
            compare(&peer, "identity")?,
        ));
        let lean = Exporter::process_exporter(rig, &["-threads=false", "-gather-smaps=false"])?;
        rows.push(scrape_row(
            "",
            &format!("{PEER} without threads and smaps"),
            compare(&lean, "gzip")?,
        ));
        rows.push(memory.at_most_ratio(2, 3));
        let at_peak = Row::new("The same at its peak", Unit::Bytes, peak + maps);
        rows.push(at_peak.beside(PEER, peer_peak).at_most_ratio(1, 1));
    } else {
        rows.push(memory);
    }
    rows.push(Row::new("Of that, kernel maps", Unit::Bytes, maps));
    Ok(rows)
}

/// All that an exporter spends from the moment that every process runs until after the next scrape.
pub fn cpu_seconds(exporter: &Exporter, crowd: &Crowd, encoding: &str) -> anyhow::Result<f64> {
    exporter.process.cpu_during(|| {
        crowd.stir()?;
        exporter.scrape(encoding)?;
        // It may free memory after it has answered.
        sleep(Duration::from_millis(30));
        Ok(())
    })
}
