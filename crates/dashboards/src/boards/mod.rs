//! The three dashboards, and the parts that they share.

mod fleet;
mod health;
mod workload;

use crate::grafana::{Dashboard, Panel, Variable};
use crate::promql::{CYCLES, Count, INTERFERENCE, RANGE, Scope};

/// More lines than this cannot be told apart.
const LINES: u32 = 10;
const HOSTS: &str = r#"instance=~"$instance""#;
const NO_COUNTER: &str = "Nothing counted. The top row says why, and the bottom row needs no PMU.";
const NO_LOSS: &str =
    "No loss to a neighbour was found. That takes a PMU, and a quiet time to compare with.";

pub fn all() -> [Dashboard; 3] {
    [
        fleet::dashboard(),
        workload::dashboard(),
        health::dashboard(),
    ]
}

/// The hosts on offer are those of one CPU family, so no query has to filter by family itself.
fn family_and_hosts() -> [Variable; 2] {
    [
        Variable::filter("CPU family", "cpucache_cpu_info", "family").single(),
        Variable::filter("Host", r#"cpucache_cpu_info{family="$family"}"#, "instance"),
    ]
}

/// Counts the chosen hosts' counters that `matchers` select, for each value of the labels `by`.
fn count_hosts(by: &str, matchers: &str) -> String {
    format!("count by ({by}) (cpucache_counter_available{{{matchers}, {HOSTS}}})")
}

/// Tells why the cache panels are empty, when they are.
fn cache_counters() -> Panel {
    let hosts = |reason| count_hosts("reason", &format!(r#"counter="llc_miss", {reason}"#));
    let description = "Hosts by the state of their last-level miss counter. Most virtual machines have no PMU: they \
        report no cache counts or IPC, but do report CPU time, time spent waiting for a CPU, and page faults.";
    Panel::numbers("Cache counters", description)
        .query("Hosts counting", &hosts(r#"reason="""#))
        .query("No PMU, so no cache counts", &hosts(r#"reason="no_pmu""#))
        .query("Not counting: {{reason}}", &hosts(r#"reason!~"|no_pmu""#))
        .when_empty("No exporter is reporting")
}

fn families() -> Panel {
    let description = "Cache events differ in meaning between CPU families, so this dashboard shows one family at a \
        time. Choose it above.";
    Panel::numbers("Hosts by CPU family", description)
        .query("{{family}}", "count by (family) (cpucache_cpu_info)")
}

/// The largest totals of the time range, for each value of the labels `by`.
fn largest_totals(scope: Scope, count: Count, by: &str) -> String {
    format!(
        "sort_desc(topk({LINES}, round(sum by ({by}) (\n{}\n))))",
        scope.gain(count, RANGE)
    )
}

/// The share of each victim's cycles in the time range that each culprit cost it.
fn largest_losses(title: &str, legend: &str, targets: Scope) -> Panel {
    let description = "The share of a target's cycles in the time range that it lost to a neighbour's use of the \
        last-level cache. It is an estimate, from how the target ran before that neighbour came.";
    let share = lost_share(&targets.increase(INTERFERENCE), &targets.increase(CYCLES));
    Panel::bars(title, "percentunit", description)
        .long_names()
        .query(legend, &format!("sort_desc(topk({LINES},\n{share} > 0\n))"))
        .when_empty(NO_LOSS)
}

fn losses_over_time(legend: &str, targets: Scope) -> Panel {
    let description = "The share of a target's cycles that it loses to each neighbour. A disturbance shows only \
        after ten seconds, once it is confirmed.";
    let share = lost_share(&targets.rate(INTERFERENCE), &targets.rate(CYCLES));
    Panel::graph("Cycles lost over time", "percentunit", description)
        .query(legend, &format!("topk({LINES},\n{share}\n)"))
        .when_empty(NO_LOSS)
}

fn lost_share(lost: &str, cycles: &str) -> String {
    format!("  {lost}\n  / ignoring (culprit) group_left () ({cycles} > 0)")
}
