//! One workload or process at each level of the cache, and its pods through a rollout.

use super::{
    LINES, NO_COUNTER, cache_counters, families, family_filter, node_filter, ranking, without_a_pmu,
};
use crate::grafana::{Dashboard, Panel, Row, choice, filter, single};
use crate::promql::{CPU_SECONDS, Count, View, leaders};

/// The labels that a scope lacks are empty, so one view serves all three.
const CHOSEN: View = View {
    scope: "${scope}",
    filter: r#"target=~"$target", pod=~"$pod", pid=~"$pid""#,
    by: "target, namespace, pod, container, comm, pid",
    legend: "{{target}} {{pod}} {{container}} {{comm}} {{pid}}",
};
const PODS: View = View {
    scope: "container",
    filter: r#"target=~"$target", pod!="""#,
    by: "namespace, pod",
    legend: "{{pod}}",
};

const IPC: &str = "Instructions per cycle. It falls as the CPU waits longer for memory.";
const MPKI: &str =
    "Misses for the work done. It does not move with the load, so it compares releases.";

pub fn dashboard() -> Dashboard {
    let scope = "The Pod filter needs container or process. The PID filter needs process, which has data only for \
        targets with per_process on.";
    let chosen = |family| {
        format!(r#"cpucache_{family}_cpu_seconds_total{{target=~"$target", node=~"$node"}}"#)
    };
    let misses = "The ten with the most last-level misses in the time range.";
    let overview = vec![
        busiest("IPC", "none", IPC, &CHOSEN.instructions_per_cycle()),
        ranking("LLC misses", misses, &CHOSEN, &Count::misses("llc")).when_empty(NO_COUNTER),
    ];
    Dashboard {
        name: "workload",
        title: "Workload or process",
        description: "Hits, miss ratio and misses per thousand instructions at each level of the cache, and IPC.",
        variables: vec![
            single(family_filter()),
            node_filter(),
            filter(
                "Target",
                r#"cpucache_target_processes{node=~"$node"}"#,
                "target",
            ),
            choice(
                "A line for each",
                "scope",
                &["target", "container", "process"],
                scope,
            ),
            filter("Pod", &chosen("container"), "pod"),
            filter("PID", &chosen("process"), "pid"),
        ],
        rows: vec![
            Row("", vec![cache_counters(), families()]),
            Row("Overview", overview),
            Row(
                "Did the last rollout make it worse? Old pods' lines end where new pods' begin",
                rollout(),
            ),
            Row("Last-level cache", level("llc")),
            Row("Second-level cache", level("l2")),
            Row("First-level data cache", level("l1")),
            Row("With or without a PMU", without_a_pmu(&CHOSEN)),
        ],
    }
}

/// The busiest pods of the whole range might all be from one side of the rollout, so these pick at each moment.
fn rollout() -> Vec<Panel> {
    let busiest_now = format!("topk({LINES}, {})", PODS.per_second(&CPU_SECONDS));
    let graph = |title, description, query: String| {
        Panel::graph(
            title,
            "none",
            &format!("{description} Shown for the ten busiest pods at each moment."),
        )
        .query(PODS.legend, &PODS.only(&query, &busiest_now))
        .when_empty("No pods, or nothing counted")
    };
    vec![
        graph("IPC, by pod", IPC, PODS.instructions_per_cycle()),
        graph(
            "LLC misses per 1,000 instructions, by pod",
            MPKI,
            PODS.misses_per_thousand_instructions("llc"),
        ),
    ]
}

fn level(level: &str) -> Vec<Panel> {
    let graph = |title, unit, description, query: String| {
        busiest(
            &format!("{} {title}", level.to_uppercase()),
            unit,
            description,
            &query,
        )
    };
    let hits =
        "Accesses less misses. Absent where either is not counted, or misses exceed accesses.";
    let ratio = "Of the reads that reached this level, the share that it could not serve. Absent where hits are.";
    vec![
        graph("hits", "cps", hits, CHOSEN.hits_per_second(level)),
        graph("miss ratio", "percentunit", ratio, CHOSEN.miss_ratio(level)),
        graph(
            "misses per 1,000 instructions",
            "none",
            MPKI,
            CHOSEN.misses_per_thousand_instructions(level),
        ),
    ]
}

/// Graphs the lines with the most CPU time, so that every panel shows the same ones.
fn busiest(title: &str, unit: &str, description: &str, query: &str) -> Panel {
    Panel::graph(
        title,
        unit,
        &format!("{description} Shown for the ten busiest."),
    )
    .query(
        CHOSEN.legend,
        &CHOSEN.only(query, &leaders(LINES, &CHOSEN.total(&CPU_SECONDS))),
    )
    .when_empty(NO_COUNTER)
}
