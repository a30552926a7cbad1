//! The report as one screen of text.

use std::io::{self, Write};

use anstyle::Style;
use cpucache_text::{Table, decimal};

use super::report::{Cpu, Diagnosis};
use super::verify::Verification;

const BOLD: Style = Style::new().bold();

pub fn write(out: &mut impl Write, report: &Diagnosis) -> io::Result<()> {
    for (title, value) in facts(report) {
        writeln!(out, "{BOLD}{title:<14}{BOLD:#}{value}")?;
    }
    let mut table = Table::new(3, ["counter", "event", "state", "counted"]);
    for counter in &report.counters {
        let share = counter
            .counted_share
            .map(|share| format!("{:.0}%", 100.0 * share));
        table.push([
            Some(counter.counter.clone()),
            counter.event.clone(),
            Some(counter.state.to_owned()),
            share,
        ]);
    }
    write!(out, "\n{table}")?;
    for problem in &report.problems {
        let advice = problem.advice.replace(". ", ".\n").replace('\n', "\n  ");
        writeln!(
            out,
            "\n{BOLD}{}{BOLD:#}\n  {advice}",
            problem.affects.join(", ")
        )?;
    }
    report
        .verify
        .iter()
        .flatten()
        .try_for_each(|verification| write_verification(out, verification))
}

fn facts(report: &Diagnosis) -> [(&'static str, String); 10] {
    let Cpu {
        id,
        model,
        vendor,
        family,
        online,
        smt,
        caches,
        line_bytes,
    } = &report.cpu;
    let on = |is_on| if is_on { "on" } else { "off" };
    let names = [
        model.clone(),
        id.clone(),
        Some(format!("{vendor} {family}")),
    ]
    .into_iter()
    .flatten();
    let caches = caches
        .iter()
        .map(|cache| format!("L{} {}", cache.level, size(cache.bytes)));
    let pmus = report.pmus.iter().map(|pmu| match &pmu.cpus {
        Some(cpus) => format!("{} on CPUs {cpus}", pmu.name),
        None => pmu.name.clone(),
    });
    let kernel = report.kernel.as_deref().unwrap_or("unknown");
    let multiplexing = match report.multiplexed {
        Some(true) if report.should_fit => {
            "yes, though they should fit: another program, such as `serve`, uses the PMU, or a hypervisor shrank it"
        }
        Some(true) if report.nmi_watchdog => {
            "yes, so counts are scaled; kernel.nmi_watchdog=0 would free a counter"
        }
        Some(true) => "yes, so counts are scaled",
        Some(false) => "no",
        None => "no hardware counter runs",
    };
    let sharing = match &report.sharing.reason {
        Some(reason) => format!("{}, because {reason}", report.sharing.source),
        None => report.sharing.source.clone(),
    };
    [
        (
            "CPU",
            format!("{}; CPUs {online}, SMT {}", list(names), on(*smt)),
        ),
        (
            "caches",
            list(caches.chain([format!("{line_bytes}-byte lines")])),
        ),
        (
            "hypervisor",
            report.hypervisor.unwrap_or("none found").to_owned(),
        ),
        (
            "PMU",
            format!("{}; NMI watchdog {}", list(pmus), on(report.nmi_watchdog)),
        ),
        (
            "kernel",
            format!(
                "{kernel}, {} BTF",
                if report.btf { "with" } else { "without" }
            ),
        ),
        (
            "capabilities",
            list(report.capabilities.iter().map(ToString::to_string)),
        ),
        (
            "paranoid",
            list(report.paranoid.map(|level| level.to_string())),
        ),
        (
            "serve",
            if report.can_serve {
                "can start"
            } else {
                "cannot start"
            }
            .to_owned(),
        ),
        ("multiplexing", multiplexing.to_owned()),
        ("sharing", sharing),
    ]
}

fn write_verification(out: &mut impl Write, verification: &Verification) -> io::Result<()> {
    let Verification {
        cpu,
        chases,
        verdicts,
    } = verification;
    let counters = || verdicts.iter().map(|verdict| verdict.counter.as_str());
    let mut table = Table::new(
        2,
        ["access", "served by", "size", "ns"]
            .into_iter()
            .chain(counters()),
    );
    for run in chases {
        let counts = counters().map(|counter| {
            run.counts_per_load
                .get(counter)
                .map(|&count| decimal(count, 2))
        });
        let facts = [
            run.access.to_string(),
            run.served_by.to_owned(),
            size(run.bytes),
            decimal(run.nanoseconds_per_load, 1),
        ];
        table.push(facts.map(Some).into_iter().chain(counts));
    }
    writeln!(
        out,
        "\n{BOLD}Known work on CPU {cpu}, for each access{BOLD:#}\n{table}"
    )?;
    for verdict in verdicts {
        let outcome = verdict
            .passed
            .map_or("unverified", |passed| if passed { "ok" } else { "WRONG" });
        writeln!(
            out,
            "{:<14}{outcome:<12}{}",
            verdict.counter, verdict.detail
        )?;
    }
    Ok(())
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items
        .into_iter()
        .reduce(|list, item| format!("{list}, {item}"))
        .unwrap_or_else(|| "none".to_owned())
}

fn size(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 20) {
        format!("{} MiB", bytes >> 20)
    } else {
        format!("{} KiB", bytes >> 10)
    }
}
