//! Which pod misses the cache most, and who suffers beside it.

use super::{
    LINES, NO_COUNTER, cache_counters, families, family_filter, leading_rates, node_filter,
    ranking, without_a_pmu,
};
use crate::grafana::{Dashboard, Panel, Row, filter, single};
use crate::promql::{CPU_SECONDS, Count, View, leaders};

const PODS: View = View {
    scope: "container",
    filter: r#"namespace=~"$namespace", pod!="""#,
    by: "node, namespace, pod",
    legend: "{{namespace}}/{{pod}}",
};
/// A neighbour may be in any namespace.
const NEIGHBOURS: View = View {
    filter: r#"pod!="""#,
    ..PODS
};
const TARGETS: View = View {
    scope: "target",
    filter: r#"target!="""#,
    by: "node, target",
    legend: "{{target}} on {{node}}",
};

pub fn dashboard() -> Dashboard {
    let namespaces = filter(
        "Namespace",
        r#"cpucache_container_processes{node=~"$node"}"#,
        "namespace",
    );
    let pod = "var-scope=container&var-target=All&var-pod=${__field.labels.pod:percentencode}";
    let target = "var-target=${__field.labels.target:percentencode}";
    Dashboard {
        name: "fleet",
        title: "Fleet and noisy neighbours",
        description: "Which pods miss the last-level cache most, and how the others on their node fare.",
        variables: vec![single(family_filter()), node_filter(), namespaces],
        rows: vec![
            Row("", vec![cache_counters(), families()]),
            Row(
                "Which pods miss most",
                top_missers(
                    "pods",
                    &View {
                        legend: "{{namespace}}/{{pod}} on {{node}}",
                        ..PODS
                    },
                    pod,
                ),
            ),
            Row("Who suffers beside the top pod", neighbours()),
            Row(
                "Which targets miss most, in pods or not",
                top_missers("targets", &TARGETS, target),
            ),
            Row("Pods, with or without a PMU", without_a_pmu(&PODS)),
        ],
    }
}

fn top_missers(noun: &str, view: &View, selection: &str) -> Vec<Panel> {
    let misses = Count::misses("llc");
    let total = "Reads that missed the last-level cache in the time range, and so went to memory. Click one to open it.";
    let rate = format!(
        "The same {noun} over time. One that is over in a second shows as a short plateau."
    );
    let url = format!(
        "/d/cpucache-workload?${{__url_time_range}}&${{datasource:queryparam}}&${{family:queryparam}}&{selection}"
    );
    [
        ranking(&format!("Top {noun} by LLC misses"), total, view, &misses),
        leading_rates(
            Panel::graph(&format!("LLC misses of the top {noun}"), "cps", &rate),
            view,
            &misses,
        ),
    ]
    .map(|panel| {
        panel
            .when_empty(NO_COUNTER)
            .link("Open in the workload dashboard", &url)
    })
    .into()
}

fn neighbours() -> Vec<Panel> {
    let misses = Count::misses("llc");
    let top = leaders(1, &PODS.total(&misses));
    let others = format!(
        "{}\nand on (node) {top}\nunless {top}",
        NEIGHBOURS.total(&CPU_SECONDS)
    );
    let of_others = |expression: String| NEIGHBOURS.only(&expression, &leaders(LINES, &others));
    let culprit = "The pod with the most last-level misses in the time range. Choose a node to see that node's.";
    let ipc = "Instructions per cycle of the ten busiest other pods on the top pod's node. A pod whose line falls when \
        the top pod's misses rise is being slowed by it.";
    let evicted = "Last-level misses per thousand instructions of the same pods. A rise means that their data is being \
        evicted. If IPC falls without one, they are waiting for memory bandwidth or sharing a core.";
    [
        Panel::graph("LLC misses of the top pod", "cps", culprit).query(
            "{{namespace}}/{{pod}} on {{node}}",
            &PODS.only(&PODS.per_second(&misses), &top),
        ),
        Panel::graph("IPC of its neighbours", "none", ipc).query(
            NEIGHBOURS.legend,
            &of_others(NEIGHBOURS.instructions_per_cycle()),
        ),
        Panel::graph(
            "LLC misses per 1,000 instructions of its neighbours",
            "none",
            evicted,
        )
        .query(
            NEIGHBOURS.legend,
            &of_others(NEIGHBOURS.misses_per_thousand_instructions("llc")),
        ),
    ]
    .map(|panel| panel.when_empty(NO_COUNTER))
    .into()
}
