//! Whether a run that found no false sharing could have found any.

use serde::Serialize;

use super::LayoutRisk;
use crate::analysis::Analysis;
use crate::sample::{Samples, Source};

/// With the timer, a tenth of a second of two threads, which is twenty windows.
const MIN_PARALLEL_SAMPLES: u64 = 200;
/// A layout risk with this share of the samples must have been put to the test,
const MIN_RISK_SHARE: f64 = 0.01;
/// which takes this many samples of each writer while another thread ran.
const MIN_PARALLEL_SAMPLES_OF_RISK: u64 = 20;

/// Why a run that found no false sharing does not show that there is none.
#[derive(Clone, Debug, Serialize)]
pub struct Inconclusive {
    /// For programs.
    pub cause: Cause,
    /// For people: the cause and what to do, in whole sentences.
    pub message: String,
}

/// What kept a run from seeing false sharing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The program hardly ran in user space.
    NoSamples,
    /// Most samples were dropped, were in code that could not be read, or had lost their address.
    SamplesLeftOut,
    /// The hardware sampled no store.
    NoStores,
    /// Only one thread was sampled.
    OneThread,
    /// All the threads ran on one CPU.
    OneCpu,
    /// The threads ran side by side too briefly.
    TooLittleOverlap,
    /// The threads that write a line with a [`LayoutRisk`] hardly ran beside any other.
    UntestedLayout,
}

pub(super) fn inconclusive(
    analysis: &Analysis,
    source: Source,
    risks: &[LayoutRisk],
) -> Option<Inconclusive> {
    let Samples {
        taken,
        unreadable,
        address_lost,
        lost,
        ..
    } = analysis.samples;
    let (left_out, all) = (
        lost.saturating_add(unreadable + address_lost),
        lost.saturating_add(taken),
    );
    let concurrency = analysis.conflicts.concurrency();
    let is_untested = |risk: &LayoutRisk| {
        risk.share >= MIN_RISK_SHARE && risk.parallel_samples < MIN_PARALLEL_SAMPLES_OF_RISK
    };
    let (cause, message) = if taken == 0 {
        (
            Cause::NoSamples,
            "There were no samples: the program hardly ran in user space. Put it under load."
                .into(),
        )
    } else if left_out > all / 2 {
        let message = format!(
            "{left_out} of {all} samples were left out: {unreadable} in code that could not be read, \
             {address_lost} whose address was lost, and {lost} that the kernel dropped."
        );
        (Cause::SamplesLeftOut, message)
    } else if source != Source::Timer && !analysis.saw_stores {
        (
            Cause::NoStores,
            "No store was sampled, and every finding needs one.".into(),
        )
    } else if !concurrency.saw_two_threads {
        (
            Cause::OneThread,
            "Only one thread was sampled, and false sharing takes two.".into(),
        )
    } else if !concurrency.saw_two_cpus {
        (
            Cause::OneCpu,
            "All the threads ran on one CPU, and false sharing shows only on two or more.".into(),
        )
    } else if concurrency.parallel_samples < MIN_PARALLEL_SAMPLES {
        let message = format!(
            "The threads seldom ran at the same time: in {} samples, and {MIN_PARALLEL_SAMPLES} are needed. \
             Run for longer, or on a machine that is less busy.",
            concurrency.parallel_samples
        );
        (Cause::TooLittleOverlap, message)
    } else if risks.iter().any(is_untested) {
        let message = "Threads write different bytes of one line, and hardly ever ran at the same time. \
            Pad the layout, or run them side by side.";
        (Cause::UntestedLayout, message.into())
    } else {
        return None;
    };
    Some(Inconclusive { cause, message })
}
