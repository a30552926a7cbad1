//! The CPU time of a profile from the pprof endpoint, on a machine with one busy process among many that sleep.

use std::process::Command;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::crowd::Crowd;
use crate::rig::exporter::Exporter;
use crate::rig::process::{Running, children_cpu_seconds, output};
use crate::table::{Row, Unit};

const SECONDS: u32 = 3;
/// The endpoint's own rate.
const HERTZ: u32 = 349;

pub fn measure(rig: &Rig, crowd: &Crowd) -> anyhow::Result<Vec<Row>> {
    let settings = crowd.limit_setting() + "profiling: {enabled: true}\n";
    let exporter = Exporter::cpucache(rig, &rig.config(&settings))?;
    let _busy = Running::start(
        &mut rig.workload("busy", "spin 3600000"),
        &rig.options.scratch,
    )?;
    let by_endpoint = || {
        let (process, pid) = (&exporter.process, exporter.process.pid());
        let earlier_workers = children_cpu_seconds(pid)?;
        let path = format!("/debug/pprof/profile?event=cpu_clock&seconds={SECONDS}");
        let own = process.cpu_during(|| exporter.get(&path))?;
        anyhow::Ok(own + children_cpu_seconds(pid)? - earlier_workers)
    };
    let by_perf = || {
        let before = children_cpu_seconds(std::process::id())?;
        let sampling = format!("-a -e cpu-clock:u -F {HERTZ} --call-graph dwarf");
        for arguments in [
            &format!("record -N -o perf.data {sampling} sleep {SECONDS}"),
            "report -i perf.data --stdio --no-inline",
        ] {
            let mut perf = Command::new("perf");
            perf.args(arguments.split(' '));
            output(perf.current_dir(&rig.options.scratch))?;
        }
        anyhow::Ok(children_cpu_seconds(std::process::id())? - before)
    };
    let [ours, perf] = medians(rig.rounds(3), || Ok([by_endpoint()?, by_perf()?]))?;
    let work = format!("CPU for a pprof profile of {SECONDS} s at {}", crowd.name());
    Ok(vec![
        Row::new(work, Unit::Seconds, ours)
            .beside("`perf record -a` and `perf report`", perf)
            .at_most_ratio(1, 2),
    ])
}
