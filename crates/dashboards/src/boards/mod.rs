//! The three dashboards, and the parts that they share.

mod fleet;
mod health;
mod workload;

use serde_json::Value;

use crate::grafana::{Dashboard, Panel, filter};
use crate::promql::{
    CONTEXT_SWITCHES, CPU_SECONDS, Count, PAGE_FAULTS, STEP, View, leaders, on_chosen_nodes,
};

/// More lines than this cannot be told apart.
const LINES: u32 = 10;
const NO_COUNTER: &str = "Nothing counted. The top row says why, and the bottom row needs no PMU.";

pub fn all() -> [Dashboard; 3] {
    [
        fleet::dashboard(),
        workload::dashboard(),
        health::dashboard(),
    ]
}

fn family_filter() -> Value {
    filter("CPU family", "cpucache_cpu_info", "family")
}

fn node_filter() -> Value {
    filter("Node", r#"cpucache_cpu_info{family=~"$family"}"#, "node")
}

/// Counts the chosen nodes that have `series`, for each value of the labels `by`.
fn count_nodes(by: &str, series: &str) -> String {
    format!("count by ({by}) ({})", on_chosen_nodes(series, STEP))
}

/// Tells why the cache panels are empty, when they are.
fn cache_counters() -> Panel {
    let nodes = |reason| {
        count_nodes(
            "reason",
            &format!(r#"cpucache_counter_available{{counter="llc_miss", {reason}}}"#),
        )
    };
    let description = "Nodes by the state of their last-level miss counter. Most virtual machines have no PMU: they \
        report no cache counts or IPC, but do report CPU time, context switches and page faults.";
    Panel::numbers("Cache counters", description)
        .query("Nodes counting", &nodes(r#"reason="""#))
        .query("No PMU, so no cache counts", &nodes(r#"reason="no_pmu""#))
        .query("Not counting: {{reason}}", &nodes(r#"reason!~"|no_pmu""#))
        .when_empty("No exporter is reporting")
}

fn families() -> Panel {
    let description = "Cache events differ in meaning between CPU families, so this dashboard shows one family at a \
        time. Choose it above.";
    Panel::numbers("Nodes by CPU family", description)
        .query("{{family}}", "count by (family) (cpucache_cpu_info)")
}

/// Bars for the lines of `view` with the largest totals.
fn ranking(title: &str, description: &str, view: &View, count: &Count) -> Panel {
    let query = format!("sort_desc(topk({LINES}, round({})))", view.total(count));
    Panel::bars(title, "short", description).query(view.legend, &query)
}

/// Adds the rate of `count`, for the lines of `view` with the largest totals.
fn leading_rates(panel: Panel, view: &View, count: &Count) -> Panel {
    panel.query(
        view.legend,
        &view.only(&view.per_second(count), &leaders(LINES, &view.total(count))),
    )
}

/// What every node can count.
fn without_a_pmu(view: &View) -> Vec<Panel> {
    let cpu = Panel::graph(
        "CPU time",
        "suffix:cores",
        "The ten busiest, in user space and in the kernel.",
    );
    let switches =
        "The ten whose threads left a CPU most often. A thread may come back to a cold cache.";
    let faults = "The ten with the most minor and major page faults in the time range.";
    vec![
        leading_rates(cpu, view, &CPU_SECONDS),
        leading_rates(
            Panel::graph("Context switches", "cps", switches),
            view,
            &CONTEXT_SWITCHES,
        ),
        ranking("Page faults", faults, view, &PAGE_FAULTS),
    ]
}
