//! The recording rules: rates that include a new series' first value, and the ratios between them.

use std::fmt::Write;

use crate::promql::{Count, EXPORTER, Scope, Window};

const WINDOW: Window = Window {
    duration: "5m",
    seconds: "300",
};
const FAMILIES: [&str; 11] = [
    "reads",
    "cycles",
    "instructions",
    "memory_stall_cycles",
    "llc_fill_bytes",
    "cpu_seconds",
    "runqueue_wait_seconds",
    "migrations",
    "context_switches",
    "page_faults",
    "events",
];

pub fn recording() -> String {
    let mut yaml = String::from(
        "# Written by `cargo run -p cpucache-dashboards`: edit crates/dashboards.\ngroups:\n",
    );
    for scope in ["target", "container"] {
        writeln!(yaml, "  - name: cpucache-{scope}\n    rules:").unwrap();
        let rates = FAMILIES.map(|family| (format!("{family}:rate5m"), rate(scope, family)));
        for (name, expression) in rates.into_iter().chain(ratios(scope)) {
            let expression = expression.replace('\n', "\n          ");
            writeln!(
                yaml,
                "      - record: {scope}:cpucache_{name}\n        expr: |\n          {expression}"
            )
            .unwrap();
        }
    }
    yaml
}

fn rate(scope: &str, family: &str) -> String {
    let gain = Scope {
        name: scope,
        matchers: "",
    }
    .gain(Count(family, ""), WINDOW);
    let Window { duration, seconds } = WINDOW;
    let cpu = format!("topk by ({EXPORTER}) (1, last_over_time(cpucache_cpu_info[{duration}]))");
    format!("(\n{gain}\n) / {seconds}\n* on ({EXPORTER}) group_left (family) {cpu}")
}

fn ratios(scope: &str) -> [(String, String); 4] {
    let rate = |family| format!("{scope}:cpucache_{family}:rate5m");
    let (instructions, cycles) = (rate("instructions"), rate("cycles"));
    let [accesses, misses] =
        ["access", "miss"].map(|kind| format!(r#"{}{{kind="{kind}"}}"#, rate("reads")));
    [
        ("hits:rate5m", format!("{accesses} - ignoring (kind) {misses} >= 0")),
        ("misses_per_access:ratio_rate5m", format!("{misses} / ignoring (kind) ({accesses} > 0) <= 1")),
        (
            "misses_per_thousand_instructions:ratio_rate5m",
            format!("1000 * sum without (kind) ({misses}) / ignoring (level) group_left () ({instructions} > 0)"),
        ),
        ("instructions_per_cycle:ratio_rate5m", format!("{instructions} / ({cycles} > 0)")),
    ]
    .map(|(name, expression)| (name.to_owned(), expression))
}
