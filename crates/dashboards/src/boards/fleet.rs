//! Who is slowed, by whom, and who fills the caches.
//!
//! Each ranking is one instant query. Hidden variables choose the top few targets once, and the graphs read only those.

use super::{
    HOSTS, LINES, NO_COUNTER, cache_counters, families, family_and_hosts, largest_losses,
    largest_totals, losses_over_time,
};
use crate::grafana::{Dashboard, Panel, Row, Variable};
use crate::promql::{
    CPU_SECONDS, Count, INTERFERENCE, LLC_FILL, LLC_MISSES, PAGE_FAULTS, RUNQUEUE_WAIT, Scope,
};

const TARGETS: Scope = Scope {
    name: "target",
    matchers: HOSTS,
};
const PODS: Scope = Scope {
    name: "container",
    matchers: r#"pod!="", instance=~"$instance""#,
};

/// A hidden variable, and the count by which it chooses its targets.
#[derive(Clone, Copy)]
struct Leaders(&'static str, Count<'static>);

const VICTIMS: Leaders = Leaders("victims", INTERFERENCE);
const FILLERS: Leaders = Leaders("fillers", LLC_FILL);
const BUSIEST: Leaders = Leaders("busiest", CPU_SECONDS);
const WAITING: Leaders = Leaders("waiting", RUNQUEUE_WAIT);

impl Leaders {
    fn variable(self) -> Variable {
        let totals = format!("sum by (target) ({})", TARGETS.increase(self.1));
        Variable::hidden_targets(self.0, &format!("topk({LINES}, {totals})"))
    }

    fn matchers(self) -> String {
        format!(r#"target=~"${}", {HOSTS}"#, self.0)
    }

    fn graph(self, title: &str, unit: &str, description: &str) -> Panel {
        let rate = Scope {
            name: "target",
            matchers: &self.matchers(),
        }
        .rate(self.1);
        opens_workload(
            Panel::graph(title, unit, description)
                .query("{{target}}", &format!("sum by (target) ({rate})")),
        )
    }
}

pub fn dashboard() -> Dashboard {
    let leaders = [VICTIMS, FILLERS, BUSIEST, WAITING].map(Leaders::variable);
    Dashboard {
        name: "fleet",
        title: "Fleet and noisy neighbours",
        description: "Which targets are slowed by a neighbour, and which fill the last-level cache most.",
        variables: family_and_hosts().into_iter().chain(leaders).collect(),
        rows: vec![
            Row("", vec![cache_counters(), families()]),
            Row("Who is slowed, and by whom", victims()),
            Row(
                "Who fills the last-level cache, and so evicts others",
                fillers(),
            ),
            Row("", pods_and_misses()),
            Row("With or without a PMU", without_a_pmu()),
        ],
    }
}

fn victims() -> Vec<Panel> {
    let legend = "{{target}} to {{culprit}} on {{instance}}";
    let victims = Scope {
        name: "target",
        matchers: &VICTIMS.matchers(),
    };
    [
        largest_losses("Cycles lost to neighbours", legend, victims),
        losses_over_time(legend, victims),
    ]
    .map(opens_workload)
    .into()
}

fn fillers() -> Vec<Panel> {
    let total = "What each target brought in from memory in the time range, by loads, stores and prefetches.";
    let rate = "The same over time. A target that was over before its second scrape shows only in the ranking.";
    vec![
        top_targets("Top targets by LLC fill", "bytes", total, LLC_FILL).when_empty(NO_COUNTER),
        FILLERS
            .graph("LLC fill of the top targets", "binBps", rate)
            .when_empty(NO_COUNTER),
    ]
}

fn pods_and_misses() -> Vec<Panel> {
    let pods = "What each pod brought in from memory in the time range.";
    let misses = "Reads that missed the last-level cache, and so waited for memory. A victim has many, and a neighbour \
        that only stores has none.";
    vec![
        opens_workload(Panel::bars("Top pods by LLC fill", "bytes", pods))
            .query(
                "{{namespace}}/{{pod}} on {{instance}}",
                &largest_totals(PODS, LLC_FILL, "instance, target, namespace, pod"),
            )
            .when_empty("No pods on these hosts, or nothing counted"),
        top_targets("Top targets by LLC misses", "short", misses, LLC_MISSES)
            .when_empty(NO_COUNTER),
    ]
}

fn without_a_pmu() -> Vec<Panel> {
    let busiest = "The ten busiest, in user space and in the kernel.";
    let waiting = "The ten whose threads were longest ready to run with no CPU to run on. 1 is one thread all the time.";
    let faults = "The ten with the most minor and major page faults in the time range.";
    vec![
        BUSIEST.graph("CPU time", "suffix:cores", busiest),
        WAITING.graph("Waiting for a CPU", "suffix:threads", waiting),
        top_targets("Page faults", "short", faults, PAGE_FAULTS),
    ]
}

fn top_targets(title: &str, unit: &str, description: &str, count: Count) -> Panel {
    opens_workload(
        Panel::bars(title, unit, description)
            .query("{{target}}", &largest_totals(TARGETS, count, "target")),
    )
}

fn opens_workload(panel: Panel) -> Panel {
    let url = "/d/cpucache-workload?${__url_time_range}&${datasource:queryparam}&${family:queryparam}\
        &${instance:queryparam}&var-target=${__field.labels.target:percentencode}";
    panel.link("Open in the workload dashboard", url)
}
