//! The PromQL that the dashboards and the recording rules share.

/// The labels that tell one exporter from another, whether it is scraped or pushes. Any of them may be absent.
pub const EXPORTER: &str = "job, instance, node";

/// A span of time that ends now.
#[derive(Clone, Copy)]
pub struct Window {
    pub duration: &'static str,
    pub seconds: &'static str,
}

/// The dashboard's whole time range.
pub const RANGE: Window = Window {
    duration: "$__range",
    seconds: "$__range_s",
};

/// The series of one scope that some label matchers select.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub name: &'a str,
    pub matchers: &'a str,
}

/// A counter family, less its `cpucache_SCOPE_` and `_total`, and the matchers that pick from it.
#[derive(Clone, Copy)]
pub struct Count<'a>(pub &'a str, pub &'a str);

pub const CYCLES: Count = Count("cycles", "");
pub const INSTRUCTIONS: Count = Count("instructions", "");
pub const MEMORY_STALL: Count = Count("memory_stall_cycles", "");
pub const INTERFERENCE: Count = Count("interference_cycles", "");
pub const LLC_FILL: Count = Count("llc_fill_bytes", "");
pub const LLC_MISSES: Count = Count("reads", r#"level="llc", kind="miss""#);
pub const CPU_SECONDS: Count = Count("cpu_seconds", "");
pub const RUNQUEUE_WAIT: Count = Count("runqueue_wait_seconds", "");
pub const MIGRATIONS: Count = Count("migrations", "");
pub const CONTEXT_SWITCHES: Count = Count("context_switches", "");
pub const PAGE_FAULTS: Count = Count("page_faults", "");

impl Scope<'_> {
    pub fn series(&self, Count(family, matchers): Count) -> String {
        let name = format!("cpucache_{}_{family}_total", self.name);
        match (matchers, self.matchers) {
            ("", "") => name,
            (only, "") | ("", only) => format!("{name}{{{only}}}"),
            (own, of_scope) => format!("{name}{{{own}, {of_scope}}}"),
        }
    }

    /// One point of a graph.
    pub fn rate(&self, count: Count) -> String {
        format!("rate({}[$__rate_interval])", self.series(count))
    }

    /// Over the dashboard's time range, as one cheap query. It misses what a series counted before its first sample.
    pub fn increase(&self, count: Count) -> String {
        format!("increase({}[$__range])", self.series(count))
    }

    /// What each series gained in the window, a new series' first value included.
    ///
    /// A series that was absent when the window began has gained its whole value, provided that it really is new: its
    /// exporter was being heard then, or has started since. Otherwise its value is a lifetime's count, and would be a
    /// spike. A counter that was released comes back with its old total, so newness is judged by the CPU time, which
    /// is never absent.
    pub fn gain(&self, count: Count, Window { duration, seconds }: Window) -> String {
        let (series, cpu_time) = (self.series(count), self.series(CPU_SECONDS));
        format!(
            "  # A new series counts in full, so that a brief Job shows,
  max_over_time({series}[{duration}])
    unless ignoring (level, kind, event) {cpu_time} offset {duration}
    # but not if it only seems new because its exporter went unheard.
    and on ({EXPORTER}) (cpucache_build_info offset {duration} or min_over_time(process_start_time_seconds[{duration}]) > time() - {seconds})
  or increase({series}[{duration}])"
        )
    }
}
