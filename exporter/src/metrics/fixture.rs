//! A report for tests, in which every family has a series.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cpucache_pmu::{Kind, Level, Measure, Reason, Unavailable};
use cpucache_sampler::{
    Column, Container, ContainerRow, Health, InterferenceRow, ProcessRow, Snapshot, TargetRow,
    ThreadRow, Totals,
};

use super::{MetricsReport, Pushes, Reload, Usage};

/// Processes with even pids are in a container. Each began to count `pid` seconds after the sampler.
pub fn report(processes: u32) -> MetricsReport {
    let started = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
    let measures = [
        Measure::Reads(Level::L1, Kind::Miss),
        Measure::Cycles,
        Measure::Instructions,
        Measure::PageFaults,
        Measure::Event("msr/tsc/".into()),
        Measure::LlcFill,
        Measure::MemoryStall,
        Measure::RunqueueWait,
        Measure::Migrations,
    ];
    let mut columns = measures
        .map(|measure| Column {
            measure,
            event: "some-event".into(),
            unavailable: None,
        })
        .to_vec();
    columns.push(Column {
        measure: Measure::Reads(Level::Llc, Kind::Miss),
        event: String::new(),
        unavailable: Some(Unavailable {
            reason: Reason::NoSuchEvent,
            advice: "Name one.".into(),
        }),
    });
    let counts = (10..19).map(Some).chain([None]).collect();
    let totals = Totals {
        cpu_time: Duration::from_millis(2500),
        context_switches: 7,
        counts,
    };
    let counted = totals
        .counts
        .iter()
        .map(|count| count.and(Some(Duration::from_millis(1250))))
        .collect();
    let container = Arc::new(Container {
        namespace: "shop".into(),
        pod: "cart-0".into(),
        name: "app".into(),
        runtime_name: String::new(),
    });
    let process = |pid: u32| ProcessRow {
        target: "web".into(),
        pid,
        comm: "nginx".into(),
        container: pid.is_multiple_of(2).then(|| Arc::clone(&container)),
        since: started + Duration::from_secs(pid.into()),
        alive: true,
        totals: totals.clone(),
    };
    let elapsed = Duration::from_secs(100_000);
    let snapshot = Snapshot {
        started,
        taken: started + elapsed,
        elapsed,
        columns,
        cpu_vendor: "amd".into(),
        cpu_family: "zen4".into(),
        processes: (0..processes).map(process).collect(),
        targets: vec![TargetRow {
            name: "web".into(),
            since: started,
            processes: 2,
            totals: totals.clone(),
            counted,
        }],
        containers: vec![ContainerRow {
            target: "web".into(),
            container,
            since: started,
            processes: 1,
            totals: totals.clone(),
        }],
        interference: vec![InterferenceRow {
            target: "web".into(),
            culprit: "batch".into(),
            since: started,
            cycles: 900,
        }],
        threads: vec![ThreadRow {
            target: "web".into(),
            thread: "worker".into(),
            since: started,
            totals: totals.clone(),
        }],
        unattributed: totals,
        health: Health::default(),
    };
    MetricsReport {
        snapshot,
        usage: Some(Usage {
            max_descriptors: Some(1024),
            ..Usage::default()
        }),
        reload: Reload {
            succeeded: true,
            last_success: started,
        },
        dropped_connections: 0,
        pushes: Some(Pushes {
            last_success: Some(started),
            ..Pushes::default()
        }),
        pod_watch: Some(crate::kubernetes::Health::default()),
    }
}
