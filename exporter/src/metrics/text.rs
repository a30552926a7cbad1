//! A report in Prometheus's two text formats.

use std::sync::Arc;
use std::{fmt, io};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder, NoLabelSet, prometheus_text,
    text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::{self, Registry};

use super::{FAMILIES, Gzip, Kind, MetricsReport, Series, Unit, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    OpenMetrics,
    Text,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => {
                "application/openmetrics-text; version=1.0.0; charset=utf-8; escaping=underscores"
            }
            Self::Text => prometheus_text::CONTENT_TYPE,
        }
    }
}

/// The form of a scrape's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub format: Format,
    pub gzip: bool,
}

impl Encoding {
    pub(super) fn encode(self, report: &Arc<MetricsReport>) -> anyhow::Result<Vec<u8>> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Arc::clone(report)));
        let write = |out: &mut dyn io::Write| match self.format {
            Format::OpenMetrics => text::encode(&mut Text(out), &registry),
            Format::Text => prometheus_text::encode(&mut Text(out), &registry),
        };
        if self.gzip {
            // Compressed as it is written, so the whole text is never in memory.
            let mut compressor = Gzip::new();
            write(&mut compressor)?;
            return Ok(compressor.finish()?);
        }
        let mut body = Vec::new();
        write(&mut body)?;
        Ok(body)
    }
}

struct Text<W>(W);

impl<W: io::Write> fmt::Write for Text<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_all(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

impl Collector for MetricsReport {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in FAMILIES.iter().filter(|family| !family.is_empty(self)) {
            let name = family.name.replace('.', "_");
            let unit = match family.unit {
                Unit::Seconds => Some(registry::Unit::Seconds),
                Unit::Bytes => Some(registry::Unit::Bytes),
                Unit::Things(_) | Unit::None => None,
            };
            let metric_type = match family.kind {
                Kind::Counter => MetricType::Counter,
                Kind::Gauge => MetricType::Gauge,
            };
            let mut encoder =
                encoder.encode_descriptor(&name, family.help, unit.as_ref(), metric_type)?;
            family.try_for_each(self, |series| {
                let mut line = encoder.encode_family(&series)?;
                match (family.kind, series.value) {
                    (Kind::Counter, Value::Count(count)) => {
                        line.encode_counter::<NoLabelSet, _, u64>(&count, None)
                    }
                    (Kind::Counter, Value::Seconds(time)) => {
                        line.encode_counter::<NoLabelSet, _, u64>(&time, None)
                    }
                    (Kind::Gauge, Value::Count(count)) => line.encode_gauge(&count),
                    (Kind::Gauge, Value::Seconds(time)) => line.encode_gauge(&time),
                }
            })?;
        }
        Ok(())
    }
}

impl EncodeLabelSet for Series<'_> {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        self.labels()
            .try_for_each(|label| label.encode(encoder.encode_label()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::fixture;

    fn render(format: Format, report: MetricsReport) -> String {
        String::from_utf8(
            Encoding {
                format,
                gzip: false,
            }
            .encode(&Arc::new(report))
            .unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn both_formats_hold_the_same_samples() {
        let [open, plain] =
            [Format::OpenMetrics, Format::Text].map(|format| render(format, fixture::report(2)));
        let samples = |text: &str| {
            text.lines()
                .filter(|l| !l.starts_with('#'))
                .map(String::from)
                .collect::<Vec<_>>()
        };
        assert_eq!(samples(&open), samples(&plain));
        assert!(
            open.contains("# TYPE cpucache_target_cpu_seconds counter\n")
                && open.ends_with("# EOF\n")
        );
        assert!(
            plain.contains("# TYPE cpucache_target_cpu_seconds_total counter\n")
                && !plain.contains("# EOF")
        );
    }

    #[test]
    fn each_scope_has_its_labels_and_no_empty_one() {
        let text = render(Format::Text, fixture::report(2));
        for line in [
            r#"cpucache_target_reads_total{target="web",level="l1",kind="miss"} 10"#,
            r#"cpucache_target_counted_seconds_total{target="web",counter="l1_miss"} 1.25"#,
            r#"cpucache_container_events_total{target="web",namespace="shop",pod="cart-0",container="app",event="msr/tsc/"} 14"#,
            r#"cpucache_process_cycles_total{target="web",namespace="shop",pod="cart-0",container="app",comm="nginx",pid="0"} 11"#,
            r#"cpucache_process_cpu_seconds_total{target="web",comm="nginx",pid="1"} 2.5"#,
            "cpucache_unattributed_page_faults_total 13",
            r#"cpucache_counter_available{counter="cycles",event="some-event"} 1"#,
            r#"cpucache_counter_available{counter="llc_miss",reason="no_such_event"} 0"#,
        ] {
            assert!(
                text.lines().any(|found| found == line),
                "{line} is not in\n{text}"
            );
        }
    }

    #[test]
    fn what_was_not_measured_is_absent() {
        let text = render(
            Format::Text,
            MetricsReport {
                pushes: None,
                pod_watch: None,
                ..fixture::report(0)
            },
        );
        for absent in [
            r#"level="llc""#,
            "cpucache_process_",
            "cpucache_otlp_",
            "cpucache_kubernetes_",
        ] {
            assert!(!text.contains(absent), "{absent} is in\n{text}");
        }
    }

    #[test]
    fn an_event_named_like_a_built_in_counter_repeats_no_series() {
        let mut report = fixture::report(1);
        report.snapshot.columns[4].measure = cpucache_pmu::Measure::Event("cycles".into());
        let (text, mut seen) = (
            render(Format::Text, report),
            std::collections::HashSet::new(),
        );
        assert!(text.lines().all(|line| seen.insert(line)), "{text}");
    }

    #[test]
    fn a_name_cannot_leave_its_label() {
        let mut report = fixture::report(2);
        report.snapshot.processes[1].comm = "a\"} 1\n\\".into();
        assert!(
            render(Format::Text, report)
                .contains(r#"{target="web",comm="a\"} 1\n\\",pid="1"} 2.5"#)
        );
    }
}
