//! Counts, samples and looks for sharing, all in one run.

use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use cpucache_hotspots::{Precision, Ranking, Session, Settings};
use cpucache_pmu::Scope;
use cpucache_pmu::count::Counters;
use cpucache_pmu::machine::Machine;
use cpucache_sharing::Verdict;
use cpucache_sharing::report::Cause;

use super::Observation;
use super::evidence::{Evidence, Sharing};
use super::neighbours;
use super::processes::Processes;
use crate::commands::measurement::{self, Measurement, Summary, TASK_CLOCK};
use crate::commands::sampled::Sampled;

const LINES: usize = 3;

/// Also gives the status of a command that failed.
pub fn observe(
    mut sampled: Sampled,
    duration: Duration,
) -> anyhow::Result<(Observation, Option<ExitStatus>)> {
    let scope = sampled.scope.clone();
    let machine = Machine::detect();
    let mut processes = Processes::of(&scope);
    let session = Session::open(&Settings::default(), &scope)?;
    let has_pmu = session.source().fallback_reason.is_none();
    let watch = has_pmu.then(|| neighbours::watch(&scope));
    let sampler = watch.as_ref().and_then(|watch| watch.as_ref().ok());
    let room = sampler.map(|it| it.reserve_counter(Settings::DEFAULT_EVENT));
    let room = room.transpose()?;

    let (opened, is_open) = mpsc::channel();
    let (stop, is_stopped) = mpsc::channel();
    let (end, has_ended) = mpsc::channel();
    let sharing = thread::Builder::new().spawn({
        let scope = scope.clone();
        move || look_for_sharing(&scope, opened, &is_stopped, &has_ended)
    })?;
    _ = is_open.recv();

    // The sampler must see the subject's misses to tell who causes them, and counters of its own would displace it.
    let counters = match sampler {
        Some(_) => Counters::builder().events([TASK_CLOCK]),
        None => measurement::usual_counters().leave_room_for(Settings::DEFAULT_EVENT),
    };
    let measurement = Measurement::start(counters, &scope)?;
    sampled.release()?;
    let collector = session.record(duration, || {
        processes.read_if_due();
        sampled.is_interrupted()
    })?;
    let run = measurement.finish()?;
    drop(stop);
    drop(room);
    let (summary, neighbours) = match watch {
        Some(Ok(sampler)) => {
            let snapshot = sampler.snapshot()?;
            let report = neighbours::report_of_subject(&snapshot)?;
            let time_split = measurement::split_time(&report, run.user_share());
            let neighbours = neighbours::rank(&sampler, &snapshot);
            (Summary { report, time_split }, Some(neighbours))
        }
        watch => {
            let refusal = watch.and_then(Result::err);
            (measurement::summarise(&[run], false), refusal.map(Err))
        }
    };
    let failure = sampled.end();
    drop(end);
    let sharing = sharing
        .join()
        .ok()
        .context("the search for sharing failed")??;
    let (_, ranking) = collector.finish(LINES);

    let mut not_measured = Vec::new();
    let mut measured = Evidence {
        resident_bytes: processes.peak_resident_bytes,
        llc_bytes: machine.caches().last().map(|cache| cache.bytes as u64),
        line_bytes: machine.line_size() as u64,
        ..counted(&summary, &ranking)
    };
    if measured.llc_misses.is_none() {
        not_measured.push(
            "Misses and memory stalls: `cpucache doctor` says why they cannot be counted here. Without them, a hit \
             cannot be told from a miss, nor a large working set from a noisy neighbour."
                .into(),
        );
    } else if measured.memory_stall_share.is_none() {
        not_measured.push("Memory stalls: their share is an estimate from the misses.".into());
    }
    if measured.time.is_none() {
        not_measured.push("Waits for a CPU: `cpucache stat` says why.".into());
    }
    match neighbours {
        Some(Ok(neighbours)) => measured.neighbours = Some(neighbours),
        Some(Err(error)) => {
            let cause = error.to_string();
            let cause = cause.lines().next().unwrap_or_default();
            not_measured.push(format!("Neighbours, which takes root: {cause}."));
        }
        None => {}
    }
    match &sharing.inconclusive {
        // With one thread, or on one CPU, there was no sharing to find.
        Some(why)
            if sharing.findings.is_empty()
                && !matches!(why.cause, Cause::OneThread | Cause::OneCpu) =>
        {
            not_measured.push(format!("Sharing: {}", why.message))
        }
        _ => measured.sharing = Some(contention(&sharing)),
    }
    let mut findings = sharing.findings;
    findings.retain(|finding| finding.rank == 1);
    let observation = Observation {
        measured,
        lines_event: ranking.metric.event,
        lines: ranking.lines,
        findings,
        not_measured,
    };
    Ok((observation, failure))
}

/// Drops `opened` once the events are open, and samples until `stop` is closed. It names the code when `ended` is
/// closed, since a JVM lists its code only as it exits.
fn look_for_sharing(
    scope: &Scope,
    opened: Sender<()>,
    stop: &Receiver<()>,
    ended: &Receiver<()>,
) -> Result<cpucache_sharing::Report, cpucache_pmu::Error> {
    let session = cpucache_sharing::Session::open(&Machine::detect(), scope)?;
    drop(opened);
    let capture = session.capture(Duration::MAX, || {
        stop.try_recv() == Err(TryRecvError::Disconnected)
    })?;
    _ = ended.recv();
    Ok(capture.report())
}

fn counted(summary: &Summary, ranking: &Ranking) -> Evidence {
    let report = &summary.report;
    let cpu_nanoseconds = report.mean(TASK_CLOCK).unwrap_or(0.0);
    let per_thousand_instructions = |name| {
        let instructions = report.mean("instructions").filter(|&it| it > 0.0)?;
        Some(1000.0 * report.mean(name)? / instructions)
    };
    let by_timer = |nanoseconds: u64| {
        let share = nanoseconds as f64 / cpu_nanoseconds.max(ranking.taken.count as f64);
        (ranking.precision == Precision::Decoded && ranking.taken.samples > 0).then_some(share)
    };
    let stalled = summary
        .time_split
        .and_then(|time| Some(time.waiting_for_memory? / (1.0 - time.waiting_for_cpu)));
    Evidence {
        seconds: ranking.seconds,
        cpu_seconds: cpu_nanoseconds / 1e9,
        time: summary.time_split,
        memory_stall_share: stalled.or(report.memory_stall_share()),
        load_store_share: by_timer(ranking.total.count - ranking.undecoded.count),
        undecoded_share: by_timer(ranking.undecoded.count),
        llc_misses: report.mean("llc_miss"),
        llc_misses_per_thousand_instructions: per_thousand_instructions("llc_miss"),
        l2_misses_per_thousand_instructions: per_thousand_instructions("l2_miss"),
        ..Evidence::default()
    }
}

fn contention(report: &cpucache_sharing::Report) -> Sharing {
    let share = |verdict| {
        let findings = report.findings.iter().filter(|it| it.verdict == verdict);
        findings.fold(0.0, |sum, it| sum + it.share)
    };
    Sharing {
        false_share: share(Verdict::FalseSharing),
        true_share: share(Verdict::TrueSharing),
        saw_snoops: report.findings.iter().any(|it| it.snoops > Some(0)),
    }
}
