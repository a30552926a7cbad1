//! One service: where its time goes, what its neighbours cost it, each level of the cache, and its pods in a rollout.

use super::{
    HOSTS, LINES, NO_COUNTER, cache_counters, families, family_and_hosts, largest_losses,
    largest_totals, losses_over_time,
};
use crate::grafana::{Dashboard, Panel, Row, Variable, choice};
use crate::promql::{
    CONTEXT_SWITCHES, CPU_SECONDS, CYCLES, Count, INSTRUCTIONS, LLC_FILL, LLC_MISSES, MEMORY_STALL,
    MIGRATIONS, PAGE_FAULTS, RUNQUEUE_WAIT, Scope,
};

const SERVICE: Scope = Scope {
    name: "target",
    matchers: r#"target=~"$target", instance=~"$instance""#,
};
const PODS: Scope = Scope {
    name: "container",
    matchers: r#"target=~"$target", pod!="", instance=~"$instance""#,
};
/// Each series is one line. The labels that a scope lacks are empty, so this serves every scope.
const LINE: Scope = Scope {
    name: "${scope}",
    matchers: r#"target=~"$target", instance=~"$instance", pod=~"$pod", pid=~"$pid""#,
};
const LINE_LABELS: &str =
    "instance, target, namespace, pod, container, container_name, comm, pid, thread";
const LEGEND: &str =
    "{{instance}} {{target}} {{pod}} {{container}} {{container_name}} {{comm}} {{pid}} {{thread}}";

const IPC: &str = "Instructions per cycle. It falls as the CPU waits longer for memory.";
const MPKI: &str =
    "Misses for the work done. It does not move with the load, so it compares releases.";

pub fn dashboard() -> Dashboard {
    Dashboard {
        name: "workload",
        title: "Workload or process",
        description: "Where a service's time goes, what its neighbours cost it, and how it fares at each cache level.",
        variables: family_and_hosts().into_iter().chain(filters()).collect(),
        rows: vec![
            Row("", vec![cache_counters(), families()]),
            Row(
                "Where the time goes, and who takes it",
                vec![
                    time_split(),
                    losses_over_time("{{culprit}} on {{instance}}", SERVICE),
                    largest_losses("Culprits", "{{culprit}} on {{instance}}", SERVICE),
                ],
            ),
            Row("Overview", overview()),
            Row(
                "Did the last rollout make it worse? Old pods' lines end where new pods' begin",
                rollout(),
            ),
            Row("Last-level cache", level("llc")),
            Row("Second-level cache", level("l2")),
            Row("First-level data cache", level("l1")),
            Row("With or without a PMU", without_a_pmu()),
        ],
    }
}

fn filters() -> [Variable; 4] {
    let scope = "The Pod filter needs container or process. Process has data only for targets with per_process on, \
        and thread only for those with per_thread on.";
    let series_of = |name| Scope { name, ..SERVICE }.series(CPU_SECONDS);
    [
        Variable::filter(
            "Target",
            &format!("cpucache_target_processes{{{HOSTS}}}"),
            "target",
        )
        .without_all(),
        choice(
            "A line for each",
            "scope",
            &["target", "container", "process", "thread"],
            scope,
        ),
        Variable::filter("Pod", &series_of("container"), "pod").optional(),
        Variable::filter("PID", &series_of("process"), "pid").optional(),
    ]
}

fn time_split() -> Panel {
    let description = "The time of the target's threads, apart from sleep. Waiting for memory is the CPU time times \
        the share of cycles that stalled on a load, which is measured in user space. Without that counter, all CPU \
        time is the rest.";
    let cpu = SERVICE.rate(CPU_SECONDS);
    let stalled = format!(
        "{}\n  / ({} > 0)",
        SERVICE.rate(MEMORY_STALL),
        SERVICE.rate(CYCLES)
    );
    Panel::graph("Time split", "suffix:threads", description)
        .stacked()
        .query(
            "The rest",
            &format!("sum(\n  {cpu}\n  * (1 - {stalled})\n  or {cpu}\n)"),
        )
        .query(
            "Waiting for memory",
            &format!("sum(\n  {cpu}\n  * {stalled}\n)"),
        )
        .query(
            "Waiting for a CPU",
            &format!("sum({})", SERVICE.rate(RUNQUEUE_WAIT)),
        )
}

fn overview() -> Vec<Panel> {
    let stall = "The share of cycles in which the core waited for a load.";
    let fill = "What it brings in from memory, by loads, stores and prefetches. This is what evicts others.";
    let misses = "The ten with the most last-level misses in the time range.";
    [
        busiest("IPC", "none", IPC, &ratio(LINE, INSTRUCTIONS, CYCLES)),
        busiest(
            "Stalled on memory",
            "percentunit",
            stall,
            &ratio(LINE, MEMORY_STALL, CYCLES),
        ),
        busiest("LLC fill", "binBps", fill, &LINE.rate(LLC_FILL)),
        ranking("LLC misses", misses, LLC_MISSES),
    ]
    .map(|panel| panel.when_empty(NO_COUNTER))
    .into()
}

/// The busiest pods of the whole range might all be from one side of the rollout, so these pick at each moment.
fn rollout() -> Vec<Panel> {
    let graph = |title, description, query: String| {
        let busiest_now = format!("topk({LINES}, {})", PODS.rate(CPU_SECONDS));
        Panel::graph(
            title,
            "none",
            &format!("{description} Shown for the ten busiest containers at each moment."),
        )
        .query(
            "{{pod}} {{container}}",
            &format!("{query}\nand {busiest_now}"),
        )
        .when_empty("No pods, or nothing counted.")
    };
    vec![
        graph("IPC, by pod", IPC, ratio(PODS, INSTRUCTIONS, CYCLES)),
        graph(
            "LLC misses per 1,000 instructions, by pod",
            MPKI,
            format!("1000 * {}", ratio(PODS, LLC_MISSES, INSTRUCTIONS)),
        ),
    ]
}

fn level(level: &str) -> Vec<Panel> {
    let [accesses, misses] =
        ["access", "miss"].map(|kind| format!(r#"level="{level}", kind="{kind}""#));
    let (accesses, misses) = (Count("reads", &accesses), Count("reads", &misses));
    let graph = |title, unit, description, query: String| {
        busiest(
            &format!("{} {title}", level.to_uppercase()),
            unit,
            description,
            &query,
        )
        .when_empty(NO_COUNTER)
    };
    let hits =
        "Accesses less misses. Absent where either is not counted, or misses exceed accesses.";
    let share = "Of the reads that reached this level, the share that it could not serve. Absent where hits are.";
    let difference = format!(
        "{}\n- ignoring (level, kind) {} >= 0",
        LINE.rate(accesses),
        LINE.rate(misses)
    );
    vec![
        graph("hits", "cps", hits, difference),
        graph(
            "miss ratio",
            "percentunit",
            share,
            format!("{} <= 1", ratio(LINE, misses, accesses)),
        ),
        graph(
            "misses per 1,000 instructions",
            "none",
            MPKI,
            format!("1000 * {}", ratio(LINE, misses, INSTRUCTIONS)),
        ),
    ]
}

fn without_a_pmu() -> Vec<Panel> {
    let switches = "Times that a thread left a CPU. It may come back to a cold cache.";
    let migrations = "Times that a thread moved to another CPU, and left its L1 and L2 behind.";
    let faults = "The ten with the most minor and major page faults in the time range.";
    vec![
        busiest(
            "CPU time",
            "suffix:cores",
            "In user space and in the kernel.",
            &LINE.rate(CPU_SECONDS),
        ),
        busiest(
            "Context switches",
            "cps",
            switches,
            &LINE.rate(CONTEXT_SWITCHES),
        ),
        busiest("Migrations", "cps", migrations, &LINE.rate(MIGRATIONS)),
        ranking("Page faults", faults, PAGE_FAULTS),
    ]
}

/// Absent where either half is.
fn ratio(scope: Scope, top: Count, bottom: Count) -> String {
    let matching = if top.1.is_empty() {
        ""
    } else {
        "ignoring (level, kind) "
    };
    format!(
        "{}\n/ {matching}({} > 0)",
        scope.rate(top),
        scope.rate(bottom)
    )
}

/// Graphs the lines with the most CPU time in the whole range, so that every panel shows the same ones.
fn busiest(title: &str, unit: &str, description: &str, query: &str) -> Panel {
    let busiest = format!(
        "topk({LINES}, increase({}[$__range] @ end()))",
        LINE.series(CPU_SECONDS)
    );
    Panel::graph(
        title,
        unit,
        &format!("{description} Shown for the ten busiest."),
    )
    .query(LEGEND, &format!("{query}\nand {busiest}"))
}

fn ranking(title: &str, description: &str, count: Count) -> Panel {
    Panel::bars(title, "short", description)
        .query(LEGEND, &largest_totals(LINE, count, LINE_LABELS))
}
