//! Whether the exporters' counts can be trusted, and what they cost.

use super::{LINES, cache_counters, count_nodes, family_filter, node_filter};
use crate::grafana::{Dashboard, Panel, Row};
use crate::promql::{STEP, on_chosen_nodes};

pub fn dashboard() -> Dashboard {
    Dashboard {
        name: "health",
        title: "Exporter health",
        description: "Which counters run, how much of each count was measured, and what the exporter costs.",
        variables: vec![family_filter(), node_filter()],
        rows: vec![
            Row("", vec![cache_counters(), state()]),
            Row("Counters", counters()),
            Row("Own cost, on the ten nodes where it is highest", cost()),
            Row("Losses", losses()),
        ],
    }
}

fn rate(series: &str) -> String {
    format!("rate({series}[{}])", STEP.duration)
}

fn sum(by: &str, expression: &str) -> String {
    format!("sum by ({by}) ({})", on_chosen_nodes(expression, STEP))
}

fn state() -> Panel {
    let nodes_without = |gauge| sum("", &format!("(1 - cpucache_{gauge})"));
    Panel::numbers(
        "Faults",
        "Each should be zero. The exporter's log on that node gives the cause.",
    )
    .query(
        "Nodes whose last reload failed",
        &nodes_without("config_last_reload_successful"),
    )
    .query(
        "Nodes that cannot watch their pods",
        &nodes_without("kubernetes_watch_up"),
    )
    .counting_faults()
}

fn counters() -> Vec<Panel> {
    let counted = sum(
        "node, counter",
        &rate("cpucache_target_counted_seconds_total"),
    );
    let cpu = sum("node", &rate("cpucache_target_cpu_seconds_total"));
    let share = "The share of CPU time during which each counter really ran, on the node where that is least. The rest \
        is estimated. It falls when counters take turns on the PMU, or reads are skipped for overhead_budget.";
    let missing =
        "Nodes with a PMU that lack a counter, and why. `cpucache doctor` there gives the remedy.";
    vec![
        Panel::bars(
            "Counters running",
            "none",
            "Nodes on which each counter runs.",
        )
        .query(
            "{{counter}}",
            &format!(
                "sort_desc({})",
                count_nodes("counter", "cpucache_counter_available == 1")
            ),
        ),
        Panel::bars("Counters absent", "none", missing)
            .query(
                "{{counter}}: {{reason}}",
                &format!(
                    "sort_desc({})",
                    count_nodes(
                        "counter, reason",
                        r#"cpucache_counter_available{reason!="no_pmu"} == 0"#
                    )
                ),
            )
            .when_empty("None, but for nodes with no PMU"),
        Panel::graph("Counted share", "percentunit", share).query(
            "{{counter}}",
            &format!("min by (counter) ({counted}\n/ on (node) group_left () ({cpu} > 0))"),
        ),
    ]
}

fn cost() -> Vec<Panel> {
    let highest = |title, unit, description, parts: &[&str]| {
        let parts: Vec<_> = parts.iter().map(|part| sum("node", part)).collect();
        Panel::graph(title, unit, description).query(
            "{{node}}",
            &format!("topk({LINES}, {})", parts.join("\n+ ")),
        )
    };
    let cpu = "The exporter's process, and its counter reads inside other tasks' context switches. 100% is one core.";
    let memory =
        "The exporter's resident memory and its eBPF maps. Both count toward a container's limit.";
    vec![
        highest(
            "CPU",
            "percentunit",
            cpu,
            &[
                &rate("process_cpu_seconds_total"),
                &rate("cpucache_sampler_read_seconds_total"),
            ],
        ),
        highest(
            "Memory",
            "bytes",
            memory,
            &[
                "process_resident_memory_bytes",
                "cpucache_sampler_map_memory_bytes",
            ],
        ),
        highest(
            "Collection time",
            "s",
            "How long one collection of all counts takes.",
            &["cpucache_sampler_collection_duration_seconds"],
        ),
    ]
}

fn losses() -> Vec<Panel> {
    let with = |panel: Panel, names: &[&str], series: fn(&str) -> String| {
        names.iter().fold(panel, |panel, name| {
            panel.query(&name.replace('_', " "), &sum("", &series(name)))
        })
    };
    let dropped = "Skipped reads keep to overhead_budget, and are made up by estimates. Missed switches are few and \
        harmless. Lost events and map overflows leave counts without their process.";
    let limited =
        "Processes past max_processes, past max_targets, and waiting for their pod's name.";
    let remote = "Failures to watch this node's pods, and to push over OTLP.";
    let kernel = [
        "skipped_reads",
        "missed_switches",
        "lost_events",
        "map_overflows",
    ];
    let processes = ["over_limit", "in_other", "awaiting_pod"];
    vec![
        with(
            Panel::graph("Dropped in the kernel", "cps", dropped),
            &kernel,
            |name| rate(&format!("cpucache_sampler_{name}_total")),
        ),
        with(
            Panel::graph("Processes not shown under their own name", "none", limited),
            &processes,
            |name| format!("cpucache_sampler_processes_{name}"),
        ),
        Panel::graph("Failed requests", "reqps", remote)
            .query(
                "API server",
                &sum("", &rate("cpucache_kubernetes_watch_errors_total")),
            )
            .query(
                "OTLP",
                &sum("", &rate(r#"cpucache_otlp_pushes_total{result="failure"}"#)),
            )
            .when_empty("Neither Kubernetes nor OTLP is in use"),
    ]
}
