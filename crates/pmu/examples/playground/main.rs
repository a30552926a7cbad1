//! Runs workloads that are kind and unkind to the caches, and compares them.
//!
//! `cargo run --release -p cpucache-pmu --example playground [access|matrix|sweep|sharing]...`

mod workloads;

use std::io::{self, Write};
use std::process::{self, ExitCode};

use cpucache_pmu::count::{Counters, Counts};
use cpucache_pmu::metric::Metric;
use cpucache_pmu::{Error, Scope};
use cpucache_text::{Table, decimal};
use workloads::{LESSONS, Lesson};

fn main() -> ExitCode {
    match run(&std::env::args().skip(1).collect::<Vec<_>>()) {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|it| it.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(chosen: &[String]) -> Result<(), Box<dyn std::error::Error>> {
    let names = LESSONS.map(|lesson| lesson.name);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(format!(
            "there is no lesson `{unknown}`; choose from {}",
            names.join(", ")
        )
        .into());
    }
    if cfg!(debug_assertions) {
        eprintln!("Build with --release: unoptimised code hides the caches' effects.\n");
    }
    // The whole process is counted, so that the threads of a workload are too.
    let mut counters = Counters::builder()
        .hierarchy()
        .metric(Metric::named("cpus_used")?)
        .scope(Scope::Process(process::id()))
        .open()?;
    let mut output = io::stdout();
    for lesson in LESSONS
        .iter()
        .filter(|lesson| chosen.is_empty() || chosen.iter().any(|name| name == lesson.name))
    {
        writeln!(
            output,
            "{}\n{}",
            lesson.moral,
            compare(lesson, &mut counters)?
        )?;
    }
    writeln!(
        output,
        "Times are CPU time. Times and misses are for one access."
    )?;
    if let Some(why) = counters
        .requested()
        .iter()
        .find_map(|counter| counter.unavailable.as_ref())
    {
        writeln!(output, "Some columns are left out. {}", why.advice)?;
    }
    Ok(())
}

fn compare(lesson: &Lesson, counters: &mut Counters) -> Result<Table, Error> {
    let mut results = Vec::new();
    (lesson.run)(&mut |name, accesses, work| {
        results.push((name.to_owned(), accesses as f64, count(counters, work)))
    });

    let mut table = Table::new(
        1,
        [
            lesson.name,
            "ns",
            "slowdown",
            "CPUs",
            "L1 misses",
            "L2 misses",
            "LLC misses",
            "IPC",
        ],
    );
    let mut first_time = None;
    for (name, accesses, counts) in results {
        let counts = counts?;
        let each = |counter| counts.get(counter).map(|count| count as f64 / accesses);
        let time = each("task-clock").unwrap_or(counts.elapsed().as_nanos() as f64 / accesses);
        let slowdown = time / *first_time.get_or_insert(time);
        let hardware = [
            each("l1_miss"),
            each("l2_miss"),
            each("llc_miss"),
            counts.metric("instructions_per_cycle"),
        ];
        let cpus = counts.metric("cpus_used").map(|cpus| decimal(cpus, 1));
        let timing = [
            Some(name),
            Some(decimal(time, 2)),
            Some(decimal(slowdown, 1) + "x"),
            cpus,
        ];
        table.push(
            timing
                .into_iter()
                .chain(hardware.map(|value| value.map(|value| decimal(value, 3)))),
        );
    }
    Ok(table)
}

fn count(counters: &mut Counters, work: &dyn Fn()) -> Result<Counts, Error> {
    counters.start()?;
    work();
    counters.stop()?;
    counters.lap().cloned()
}
