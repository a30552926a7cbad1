//! The CPU time and size of an OTLP push, beside those of a scrape.

use anyhow::ensure;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::crowd::Crowd;
use crate::rig::exporter::Exporter;
use crate::rig::receiver::{Receiver, SILENCE};
use crate::table::{Row, Unit};

use super::scrape;

pub fn measure(rig: &Rig, crowd: &Crowd) -> anyhow::Result<Vec<Row>> {
    let (rounds, config) = (rig.rounds(5), rig.config(&crowd.limit_setting()));
    let [push_seconds, push_bytes] = push(rig, crowd, &config, rounds)?;
    let scraped = Exporter::cpucache(rig, &config)?;
    scraped.expect_processes(crowd.size)?;
    let [scrape_seconds] = medians(rounds, || {
        Ok([scrape::cpu_seconds(&scraped, crowd, "gzip")?])
    })?;
    Ok(vec![
        Row::new(
            format!("CPU for an OTLP push of {}", crowd.name()),
            Unit::Seconds,
            push_seconds,
        )
        .beside("its own scrape", scrape_seconds)
        .at_most_ratio(3, 1),
        Row::new("Size of that push", Unit::Bytes, push_bytes)
            .beside("its own scrape", scraped.scrape("gzip")?.len() as f64),
    ])
}

fn push(rig: &Rig, crowd: &Crowd, config: &str, rounds: usize) -> anyhow::Result<[f64; 2]> {
    let receiver = Receiver::start()?;
    let interval = (2 * SILENCE + 3 * crowd.stirring_time()).as_millis();
    let otlp = format!(
        "otlp: {{endpoint: 'http://{}', protocol: http/protobuf, interval: {interval}ms}}",
        receiver.address
    );
    let exporter = Exporter::cpucache(rig, &format!("{config}{otlp}"))?;
    receiver.push()?;
    let figures = medians(rounds, || {
        let before = exporter.process.cpu_seconds()?;
        crowd.stir()?;
        let bytes = receiver.push()?;
        Ok([exporter.process.cpu_seconds()? - before, bytes as f64])
    })?;
    let pushes = exporter.sum(&["cpucache_otlp_pushes_total{result=\"success\"}"])?;
    // A push that was taken for two would look cheap. Two taken for one are left to the median.
    ensure!(
        pushes > rounds as f64,
        "the receiver saw {} pushes and the exporter {pushes}",
        rounds + 1
    );
    Ok(figures)
}
