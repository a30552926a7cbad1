//! The CPU time of `cpucache top` and `cpucache profile`, once they have started.

use std::process::Command;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::crowd::Crowd;
use crate::rig::process::Running;
use crate::table::{Row, Unit};

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let crowd = Crowd::gather(rig, 1000)?;
    let (cpucache, events) = (
        rig.options.cpucache.display().to_string(),
        rig.events.join(","),
    );
    let padding = rig
        .padding
        .iter()
        .map(|event| format!(" --event {event}"))
        .collect::<String>();
    // `marker` is printed once for each update.
    let cost =
        |program: &str, arguments: &str, marker: &str, updates: usize| -> anyhow::Result<f64> {
            let mut running = Running::start(
                Command::new(program).args(arguments.split(' ')),
                &rig.options.scratch,
            )?;
            let seen =
                |running: &Running| running.log().map_or(0, |log| log.matches(marker).count());
            running.wait_until("the first updates", |running| seen(running) > 1)?;
            let (first, before) = (seen(&running), running.cpu_seconds()?);
            running.wait_until("more updates", |running| {
                crowd.stir().is_ok() && seen(running) >= first + updates
            })?;
            Ok((running.cpu_seconds()? - before) / (seen(&running) - first) as f64)
        };
    let pid = crowd.leader();
    let [top, procps, profile, perf] = medians(rig.rounds(2), || {
        Ok([
            cost(
                &cpucache,
                &format!("top --interval 200ms{padding}"),
                "PID",
                10,
            )?,
            cost("top", "-b -d 0.2", "PID", 10)?,
            cost(
                &cpucache,
                &format!("profile --json {pid} 10{padding}"),
                "}\n",
                100,
            )?,
            cost(
                "perf",
                &format!("stat -x; -I 10 -p {pid} -e task-clock,{events}"),
                ";task-clock",
                100,
            )?,
        ])
    })?;
    Ok(vec![
        Row::new(
            format!("CPU for an update of `cpucache top` at {}", crowd.name()),
            Unit::Seconds,
            top,
        )
        .beside("procps `top`", procps),
        Row::new(
            "CPU for a row of `cpucache profile`, every 10 ms",
            Unit::Seconds,
            profile,
        )
        .beside("`perf stat -I`", perf),
    ])
}
