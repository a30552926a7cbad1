//! A metric family, and the series that it draws from a report.

use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use super::MetricsReport;

/// A label's name and value.
pub type Label<'a> = (&'static str, &'a str);

/// Takes one series after another, until it breaks.
pub type Visit<'a> = dyn FnMut(Series<'_>) -> ControlFlow<()> + 'a;

type Source = dyn Fn(&MetricsReport, &mut Visit<'_>) -> ControlFlow<()> + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Bytes,
    /// A number of things, named as OpenTelemetry does: `{fault}`.
    Things(&'static str),
    /// A flag, or a constant 1.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Count(u64),
    Seconds(f64),
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Count(flag.into())
    }
}

impl From<Duration> for Value {
    fn from(time: Duration) -> Self {
        // One division prints as nine decimals at most, where `as_secs_f64` rounds twice and often needs sixteen.
        Self::Seconds(time.as_nanos() as f64 / 1e9)
    }
}

impl From<SystemTime> for Value {
    fn from(time: SystemTime) -> Self {
        time.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .into()
    }
}

/// One value and its labels.
#[derive(Clone, Copy, Debug)]
pub struct Series<'a> {
    /// The labels that say whose value it is.
    pub(super) owner: &'a [Label<'a>],
    /// The labels that tell apart one owner's values.
    pub(super) detail: &'a [Label<'a>],
    /// When a counter was zero.
    pub since: SystemTime,
    pub value: Value,
}

impl<'a> Series<'a> {
    /// A series of the exporter as a whole.
    pub(super) fn global(
        report: &MetricsReport,
        detail: &'a [Label<'a>],
        value: impl Into<Value>,
    ) -> Self {
        Self {
            owner: &[],
            detail,
            since: report.snapshot.started,
            value: value.into(),
        }
    }

    /// The labels that have a value.
    pub fn labels(&self) -> impl Iterator<Item = &'a Label<'a>> {
        self.owner
            .iter()
            .chain(self.detail)
            .filter(|(_, value)| !value.is_empty())
    }
}

pub struct Family {
    /// The OpenTelemetry name. Prometheus's has underscores for the dots, then the unit, then a counter's `_total`.
    pub name: String,
    pub kind: Kind,
    pub unit: Unit,
    pub help: &'static str,
    source: Box<Source>,
}

impl Family {
    pub(super) fn new(
        name: impl Into<String>,
        kind: Kind,
        unit: Unit,
        help: &'static str,
        source: impl Fn(&MetricsReport, &mut Visit<'_>) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            kind,
            unit,
            help,
            source: Box::new(source),
        }
    }

    /// Visits this family's series in a report, up to the first error.
    pub fn try_for_each<E>(
        &self,
        report: &MetricsReport,
        mut visit: impl FnMut(Series) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut outcome = Ok(());
        let _ = (self.source)(report, &mut |series| {
            outcome = visit(series);
            if outcome.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        outcome
    }

    pub(super) fn is_empty(&self, report: &MetricsReport) -> bool {
        self.try_for_each(report, |_| Err(())).is_ok()
    }
}
