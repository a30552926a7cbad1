//! The PromQL that the dashboards and the recording rules share.

/// The labels that tell one exporter from another, whether it is scraped or pushes.
pub const EXPORTER: &str = "job, instance, node";

/// A span of time that ends now.
#[derive(Clone, Copy)]
pub struct Window {
    pub duration: &'static str,
    pub seconds: &'static str,
}

/// One point of a graph.
pub const STEP: Window = Window {
    duration: "$__rate_interval",
    seconds: "($__rate_interval_ms / 1000)",
};
/// The dashboard's whole time range.
pub const RANGE: Window = Window {
    duration: "$__range",
    seconds: "$__range_s",
};

/// What each series gained in the window.
///
/// `increase()` misses what a series counted before its first sample, which for a brief Job is everything. A series
/// that was absent when the window began has gained its whole value, provided that it really is new: its exporter was
/// being heard then, or has started since. Otherwise its value is a lifetime's count, and would be a spike.
///
/// A counter that was released comes back with its old total, so newness is judged by `cpu_time`, the same owners'
/// CPU time, which is never absent.
pub fn gain(series: &str, cpu_time: &str, Window { duration, seconds }: Window) -> String {
    let appeared = format!(
        "max_over_time({series}[{duration}]) unless ignoring (level, kind, event) {cpu_time} offset {duration}"
    );
    let was_heard = format!("cpucache_build_info offset {duration}");
    let has_started =
        format!("min_over_time(process_start_time_seconds[{duration}]) > time() - {seconds}");
    format!(
        "(({appeared})\n  and on ({EXPORTER}) ({was_heard} or {has_started})\n  or increase({series}[{duration}]))"
    )
}

/// Keeps the exporters on the dashboard's nodes and CPU family.
pub fn on_chosen_nodes(expression: &str, window: Window) -> String {
    let chosen = r#"cpucache_cpu_info{family=~"$family", node=~"$node"}"#;
    format!(
        "{expression}\n  and on ({EXPORTER}) last_over_time({chosen}[{}])",
        window.duration
    )
}

/// A counter family, less its `cpucache_SCOPE_` and `_total`, and the labels that pick from it.
#[derive(Clone)]
pub struct Count {
    family: &'static str,
    labels: String,
}

pub const CYCLES: Count = Count::whole("cycles");
pub const INSTRUCTIONS: Count = Count::whole("instructions");
pub const CPU_SECONDS: Count = Count::whole("cpu_seconds");
pub const CONTEXT_SWITCHES: Count = Count::whole("context_switches");
pub const PAGE_FAULTS: Count = Count::whole("page_faults");

impl Count {
    const fn whole(family: &'static str) -> Self {
        Self {
            family,
            labels: String::new(),
        }
    }

    pub fn misses(level: &str) -> Self {
        Self::reads(level, "miss")
    }

    fn reads(level: &str, kind: &str) -> Self {
        Self {
            family: "reads",
            labels: format!(r#"level="{level}", kind="{kind}", "#),
        }
    }
}

/// Which series a panel reads, and the labels that make one line of it.
#[derive(Clone, Copy)]
pub struct View {
    pub scope: &'static str,
    pub filter: &'static str,
    pub by: &'static str,
    pub legend: &'static str,
}

impl View {
    /// The count over the dashboard's time range.
    pub fn total(&self, count: &Count) -> String {
        self.sum(count, RANGE, "")
    }

    pub fn per_second(&self, count: &Count) -> String {
        format!("{} / {}", self.sum(count, STEP, ""), STEP.seconds)
    }

    pub fn hits_per_second(&self, level: &str) -> String {
        let (misses, accesses) = self.halves(&Count::misses(level), &Count::reads(level, "access"));
        format!("({accesses}\n- {misses} >= 0) / {}", STEP.seconds)
    }

    pub fn miss_ratio(&self, level: &str) -> String {
        format!(
            "{} <= 1",
            self.ratio(&Count::misses(level), &Count::reads(level, "access"))
        )
    }

    pub fn misses_per_thousand_instructions(&self, level: &str) -> String {
        format!(
            "1000 * {}",
            self.ratio(&Count::misses(level), &INSTRUCTIONS)
        )
    }

    pub fn instructions_per_cycle(&self) -> String {
        self.ratio(&INSTRUCTIONS, &CYCLES)
    }

    /// Keeps the lines of `expression` that are among `lines`.
    pub fn only(&self, expression: &str, lines: &str) -> String {
        format!("({expression})\nand on ({}) {lines}", self.by)
    }

    fn ratio(&self, top: &Count, bottom: &Count) -> String {
        let (top, bottom) = self.halves(top, bottom);
        format!("{top}\n/ ({bottom} > 0)")
    }

    /// Sums two counts over the nodes that have both.
    fn halves(&self, first: &Count, second: &Count) -> (String, String) {
        let beside = |other| {
            format!(
                "\n  and on ({EXPORTER}) last_over_time({}[{}])",
                self.series(other),
                STEP.duration
            )
        };
        (
            self.sum(first, STEP, &beside(second)),
            self.sum(second, STEP, &beside(first)),
        )
    }

    fn sum(&self, count: &Count, window: Window, condition: &str) -> String {
        let gain = gain(&self.series(count), &self.series(&CPU_SECONDS), window);
        format!(
            "sum by ({}) ({}{condition})",
            self.by,
            on_chosen_nodes(&gain, window)
        )
    }

    fn series(&self, Count { family, labels }: &Count) -> String {
        format!(
            r#"cpucache_{}_{family}_total{{{labels}{}, node=~"$node"}}"#,
            self.scope, self.filter
        )
    }
}

/// The largest of `totals` at the end of the time range, so that a graph keeps the same lines throughout.
pub fn leaders(number: u32, totals: &str) -> String {
    format!("topk({number}, last_over_time(({totals})[1s:1s] @ end()))")
}
