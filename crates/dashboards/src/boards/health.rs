//! Whether the exporters' counts can be trusted, and what they cost.

use super::{HOSTS, LINES, cache_counters, count_hosts};
use crate::grafana::{Dashboard, Panel, Row, Variable};
use crate::promql::EXPORTER;

pub fn dashboard() -> Dashboard {
    Dashboard {
        name: "health",
        title: "Exporter health",
        description: "Which counters run, how much of each count was measured, and what the exporter costs.",
        variables: vec![Variable::filter("Host", "cpucache_build_info", "instance").optional()],
        rows: vec![
            Row("", vec![cache_counters(), state()]),
            Row("Counters", counters()),
            Row("Own cost, on the ten hosts where it is highest", cost()),
            Row("Losses", losses()),
        ],
    }
}

fn gauge(name: &str) -> String {
    format!("{name}{{{HOSTS}}}")
}

fn rate(name: &str) -> String {
    format!("rate({}[$__rate_interval])", gauge(name))
}

fn state() -> Panel {
    let hosts_without = |name| format!("sum(1 - cpucache_{name}{{{HOSTS}}})");
    Panel::numbers(
        "Faults",
        "Each should be zero. The exporter's log on that host gives the cause.",
    )
    .query(
        "Hosts whose last reload failed",
        &hosts_without("config_last_reload_successful"),
    )
    .query(
        "Hosts that cannot watch their pods",
        &hosts_without("kubernetes_watch_up"),
    )
    .counting_faults()
}

fn counters() -> Vec<Panel> {
    let counted = rate("cpucache_target_counted_seconds_total");
    let cpu = rate("cpucache_target_cpu_seconds_total");
    let share = "The share of CPU time during which each counter really ran, on the host where that is least. The rest \
        is estimated. It falls when counters take turns on the PMU, or reads are skipped for overhead_budget.";
    let missing =
        "Hosts with a PMU that lack a counter, and why. `cpucache doctor` there gives the remedy.";
    vec![
        Panel::bars(
            "Counters running",
            "none",
            "Hosts on which each counter runs.",
        )
        .query(
            "{{counter}}",
            &format!("sort_desc({})", count_hosts("counter", r#"reason="""#)),
        ),
        Panel::bars("Counters absent", "none", missing)
            .query(
                "{{counter}}: {{reason}}",
                &format!(
                    "sort_desc({})",
                    count_hosts("counter, reason", r#"reason!~"|no_pmu""#)
                ),
            )
            .when_empty("None, but for hosts with no PMU"),
        Panel::graph("Counted share", "percentunit", share).query(
            "{{counter}}",
            &format!(
                "min by (counter) (\n  sum by (instance, counter) ({counted})\n  \
                 / on (instance) group_left () (sum by (instance) ({cpu}) > 0)\n)"
            ),
        ),
    ]
}

fn cost() -> Vec<Panel> {
    let highest = |title, unit, description, parts: &[&str]| {
        // The match also leaves out other programs' `process_` series.
        let sum = parts.join(&format!("\n  + on ({EXPORTER}) "));
        Panel::graph(title, unit, description)
            .query("{{instance}}", &format!("topk({LINES},\n  {sum}\n)"))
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
                &gauge("process_resident_memory_bytes"),
                &gauge("cpucache_sampler_map_memory_bytes"),
            ],
        ),
        highest(
            "Collection time",
            "s",
            "How long one collection of all counts takes.",
            &[&gauge("cpucache_sampler_collection_duration_seconds")],
        ),
    ]
}

fn losses() -> Vec<Panel> {
    let with = |panel: Panel, names: &[&str], series: fn(&str) -> String| {
        names.iter().fold(panel, |panel, name| {
            panel.query(&name.replace('_', " "), &format!("sum({})", series(name)))
        })
    };
    let dropped = "Skipped reads keep to overhead_budget, and are made up by estimates. Missed switches are few and \
        harmless. Lost events and map overflows leave counts without their process.";
    let limited =
        "Processes past max_processes, past max_targets, and waiting for their pod's name.";
    let remote = "Failures to watch a node's pods, and to push over OTLP.";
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
            |name| gauge(&format!("cpucache_sampler_processes_{name}")),
        ),
        Panel::graph("Failed requests", "reqps", remote)
            .query(
                "API server",
                &format!("sum({})", rate("cpucache_kubernetes_watch_errors_total")),
            )
            .query(
                "OTLP",
                &format!(r#"sum(rate(cpucache_otlp_pushes_total{{result="failure", {HOSTS}}}[$__rate_interval]))"#),
            )
            .when_empty("Neither Kubernetes nor OTLP is in use"),
    ]
}
