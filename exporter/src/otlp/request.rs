//! A report as the bodies of export requests.
//!
//! A tree of a hundred thousand data points would cost more than all the rest of a push. So one point is filled in and
//! encoded again and again, and the messages around the points get their lengths afterwards.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::io::Write;
use std::time::SystemTime;

use bytes::Bytes;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, DataPointFlags, Metric, NumberDataPoint, ResourceMetrics, ScopeMetrics,
    Sum, number_data_point,
};
use opentelemetry_proto::tonic::resource::v1 as proto;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::config::Compression;
use super::resource::Resource;
use crate::metrics::{FAMILIES, Family, Gzip, Kind, MetricsReport, Series, Unit, Value};

/// A request ends with the point that takes it past this size, before compression. A Collector takes 4 MiB by default,
/// and nginx 1 MiB.
const FULL: usize = 512 << 10;

/// Field numbers in OTLP's messages.
mod field {
    pub const RESOURCE_METRICS: u32 = 1;
    pub const SCOPE_METRICS: u32 = 2;
    pub const METRICS: u32 = 2;
    pub const GAUGE: u32 = 5;
    pub const SUM: u32 = 7;
    pub const DATA_POINTS: u32 = 1;
}

/// One request's body, ready to send.
pub struct Batch {
    pub body: Bytes,
    pub points: u64,
}

/// What one push tells.
pub struct Export<'a> {
    pub report: &'a MetricsReport,
    /// The report of the push before. A series that has expired since gets a last point, flagged `NO_RECORDED_VALUE`.
    /// A store takes that as a scraper takes a missing series: it ends there, and does not linger for five minutes.
    pub previous: Option<&'a MetricsReport>,
    pub resource: &'a Resource,
    pub compression: Compression,
}

impl Export<'_> {
    /// Passes each request to `send`, up to its first error.
    pub fn encode<E>(&self, mut send: impl FnMut(Batch) -> Result<(), E>) -> Result<(), E> {
        let mut point = NumberDataPoint {
            time_unix_nano: unix_nanos(self.report.snapshot.taken),
            ..Default::default()
        };
        let mut request = Request::new(self.resource);
        let mut current = SeriesSet::default();
        for family in FAMILIES.iter() {
            let mut add = |request: &mut Request, series: &Series, has_expired: bool| {
                if request.bytes.len() >= FULL {
                    send(request.take(self.compression))?;
                }
                fill(&mut point, family.kind, series, &self.resource.node);
                if has_expired {
                    point.flags = DataPointFlags::NoRecordedValueMask as u32;
                }
                request.add(family, &point);
                Ok(())
            };
            current.hashes.clear();
            family.try_for_each(self.report, |series| {
                current.insert(&series);
                add(&mut request, &series, false)
            })?;
            if let Some(previous) = self.previous {
                family.try_for_each(previous, |series| match current.insert(&series) {
                    true => add(&mut request, &series, true),
                    false => Ok(()),
                })?;
            }
            request.close_to(Request::METRIC_DEPTH);
        }
        send(request.take(self.compression))
    }
}

/// The series of one family, by a hash of their labels. A collision would only leave a series unflagged.
#[derive(Default)]
struct SeriesSet {
    hashes: HashSet<u64, foldhash::fast::RandomState>,
    hasher: foldhash::quality::RandomState,
}

impl SeriesSet {
    /// Tells whether it is new.
    fn insert(&mut self, series: &Series) -> bool {
        let mut hasher = self.hasher.build_hasher();
        series.labels().for_each(|label| label.hash(&mut hasher));
        self.hashes.insert(hasher.finish())
    }
}

/// An `ExportMetricsServiceRequest` that is being written.
struct Request {
    bytes: Vec<u8>,
    /// The field number and start of each message that is still being written, outermost first.
    open: Vec<(u32, usize)>,
    points: u64,
    resource: ResourceMetrics,
    scope: ScopeMetrics,
}

impl Request {
    /// How many messages lie around a metric.
    const METRIC_DEPTH: usize = 2;

    fn new(resource: &Resource) -> Self {
        let mut attributes = Vec::new();
        set_attributes(
            &mut attributes,
            resource
                .attributes
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_str())),
        );
        let (name, version) = ("cpucache".into(), env!("CARGO_PKG_VERSION").into());
        let scope = Some(InstrumentationScope {
            name,
            version,
            ..Default::default()
        });
        let resource = Some(proto::Resource {
            attributes,
            ..Default::default()
        });
        Self {
            bytes: Vec::with_capacity(FULL + FULL / 16),
            open: Vec::new(),
            points: 0,
            resource: ResourceMetrics {
                resource,
                ..Default::default()
            },
            scope: ScopeMetrics {
                scope,
                ..Default::default()
            },
        }
    }

    fn add(&mut self, family: &Family, point: &NumberDataPoint) {
        if self.open.is_empty() {
            self.begin(field::RESOURCE_METRICS, &self.resource.encode_to_vec());
            self.begin(field::SCOPE_METRICS, &self.scope.encode_to_vec());
        }
        if self.open.len() == Self::METRIC_DEPTH {
            self.begin_metric(family);
        }
        prost::encoding::message::encode(field::DATA_POINTS, point, &mut self.bytes);
        self.points += 1;
    }

    fn begin_metric(&mut self, family: &Family) {
        let unit = match family.unit {
            Unit::Seconds => "s",
            Unit::Bytes => "By",
            Unit::Things(things) => things,
            // With the unit `1`, a gauge's Prometheus name would end in `_ratio`.
            Unit::None => "",
        };
        let (name, description) = (family.name.clone(), family.help.into());
        self.begin(
            field::METRICS,
            &Metric {
                name,
                description,
                unit: unit.into(),
                ..Default::default()
            }
            .encode_to_vec(),
        );
        match family.kind {
            Kind::Gauge => self.begin(field::GAUGE, &[]),
            Kind::Counter => {
                let aggregation_temporality = AggregationTemporality::Cumulative.into();
                let sum = Sum {
                    aggregation_temporality,
                    is_monotonic: true,
                    data_points: Vec::new(),
                };
                self.begin(field::SUM, &sum.encode_to_vec());
            }
        }
    }

    fn begin(&mut self, field: u32, first_fields: &[u8]) {
        self.open.push((field, self.bytes.len()));
        self.bytes.extend_from_slice(first_fields);
    }

    fn close_to(&mut self, depth: usize) {
        for (field, start) in self.open.drain(depth.min(self.open.len())..).rev() {
            let mut prefix = Vec::new();
            encode_key(field, WireType::LengthDelimited, &mut prefix);
            encode_varint((self.bytes.len() - start) as u64, &mut prefix);
            self.bytes.splice(start..start, prefix);
        }
    }

    /// Ends this request, and leaves an empty one.
    fn take(&mut self, compression: Compression) -> Batch {
        self.close_to(0);
        let body = match compression {
            Compression::None => self.bytes.clone(),
            Compression::Gzip => {
                let mut compressor = Gzip::new();
                compressor
                    .write_all(&self.bytes)
                    .and_then(|()| compressor.finish())
                    .expect("writing to memory cannot fail")
            }
        };
        self.bytes.clear();
        Batch {
            body: body.into(),
            points: std::mem::take(&mut self.points),
        }
    }
}

fn fill(point: &mut NumberDataPoint, kind: Kind, series: &Series, node: &str) {
    use number_data_point::Value::{AsDouble, AsInt};
    set_attributes(
        &mut point.attributes,
        [("node", node)]
            .into_iter()
            .chain(series.labels().map(|&(key, value)| (key, value))),
    );
    point.flags = 0;
    point.start_time_unix_nano = match kind {
        // The clock may have been set back since.
        Kind::Counter => unix_nanos(series.since).min(point.time_unix_nano),
        Kind::Gauge => 0,
    };
    point.value = Some(match series.value {
        Value::Count(count) => count.try_into().map_or(AsDouble(count as f64), AsInt),
        Value::Seconds(seconds) => AsDouble(seconds),
    });
}

/// Reuses the strings that are there.
fn set_attributes<'a>(
    attributes: &mut Vec<KeyValue>,
    labels: impl Iterator<Item = (&'a str, &'a str)>,
) {
    let mut count = 0;
    for (key, value) in labels {
        if count == attributes.len() {
            let value = Some(AnyValue {
                value: Some(any_value::Value::StringValue(String::new())),
            });
            attributes.push(KeyValue {
                value,
                ..Default::default()
            });
        }
        key.clone_into(&mut attributes[count].key);
        if let Some(AnyValue {
            value: Some(any_value::Value::StringValue(text)),
        }) = &mut attributes[count].value
        {
            value.clone_into(text);
        }
        count += 1;
    }
    attributes.truncate(count);
}

fn unix_nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
    use opentelemetry_proto::tonic::metrics::v1::metric::Data;

    use super::*;
    use crate::metrics::fixture;

    fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
        match attributes
            .iter()
            .find(|attribute| attribute.key == key)?
            .value
            .as_ref()?
            .value
            .as_ref()?
        {
            any_value::Value::StringValue(text) => Some(text),
            _ => None,
        }
    }

    /// The points of one sum, from all requests.
    fn points(
        report: &MetricsReport,
        previous: Option<&MetricsReport>,
        name: &str,
    ) -> Vec<NumberDataPoint> {
        let resource = Resource {
            attributes: [("host.name".into(), "n1".into())].into(),
            node: "n1".into(),
        };
        let mut points = Vec::new();
        let export = Export {
            report,
            previous,
            resource: &resource,
            compression: Compression::None,
        };
        let (sender, batches) = std::sync::mpsc::channel();
        export.encode(move |batch| sender.send(batch)).unwrap();
        for batch in batches {
            assert!(batch.body.len() < 1 << 20);
            let request = ExportMetricsServiceRequest::decode(batch.body).unwrap();
            let [
                ResourceMetrics {
                    resource: Some(resource),
                    scope_metrics,
                    ..
                },
            ] = &request.resource_metrics[..]
            else {
                panic!("not one resource");
            };
            assert_eq!(attribute(&resource.attributes, "host.name"), Some("n1"));
            let mut count = 0;
            for metric in &scope_metrics[0].metrics {
                let found = match metric.data.as_ref().unwrap() {
                    Data::Sum(Sum {
                        data_points,
                        aggregation_temporality: 2,
                        is_monotonic: true,
                    }) => data_points,
                    Data::Gauge(gauge) => &gauge.data_points,
                    other => panic!("{other:?}"),
                };
                assert!(
                    !found.is_empty()
                        && found
                            .iter()
                            .all(|p| attribute(&p.attributes, "node") == Some("n1"))
                );
                count += found.len() as u64;
                points.extend(found.iter().filter(|_| metric.name == name).cloned());
            }
            assert_eq!(count, batch.points);
        }
        points
    }

    #[test]
    fn ten_thousand_processes_arrive_in_small_requests_with_their_own_start_times() {
        let points = points(
            &fixture::report(10_000),
            None,
            "cpucache.process.page_faults",
        );
        let mut pids = BTreeSet::new();
        for point in &points {
            let pid: u64 = attribute(&point.attributes, "pid")
                .unwrap()
                .parse()
                .unwrap();
            assert_eq!(
                point.start_time_unix_nano,
                (1_000_000 + pid) * 1_000_000_000
            );
            assert_eq!(point.value, Some(number_data_point::Value::AsInt(13)));
            assert_eq!(
                attribute(&point.attributes, "pod"),
                pid.is_multiple_of(2).then_some("cart-0")
            );
            pids.insert(pid);
        }
        assert_eq!((points.len(), pids.len()), (10_000, 10_000));
    }

    #[test]
    fn only_the_series_that_have_expired_are_flagged() {
        let [now, before] = [3, 5].map(fixture::report);
        let points = points(&now, Some(&before), "cpucache.process.page_faults");
        let flags: Vec<_> = points
            .iter()
            .map(|point| (attribute(&point.attributes, "pid").unwrap(), point.flags))
            .collect();
        assert_eq!(flags, [("0", 0), ("1", 0), ("2", 0), ("3", 1), ("4", 1)]);
    }

    #[test]
    fn a_culprit_and_a_thread_are_attributes() {
        let report = fixture::report(0);
        let row = &report.snapshot.interference[0];
        for (name, key, value) in [
            (
                "cpucache.target.interference_cycles",
                "culprit",
                &*row.culprit,
            ),
            ("cpucache.thread.page_faults", "thread", "worker"),
        ] {
            let [point] = &points(&report, None, name)[..] else {
                panic!("not one point of {name}");
            };
            let keys: Vec<_> = point.attributes.iter().map(|it| &it.key).collect();
            assert_eq!(keys, ["node", "target", key]);
            assert_eq!(attribute(&point.attributes, "target"), Some("web"));
            assert_eq!(attribute(&point.attributes, key), Some(value));
        }
    }

    #[test]
    fn a_runtimes_name_for_a_container_is_an_attribute_only_if_it_has_one() {
        let mut report = fixture::report(1);
        let name = |report: &_| {
            let point = &points(report, None, "cpucache.container.page_faults")[0];
            attribute(&point.attributes, "container_name").map(str::to_owned)
        };
        assert_eq!(name(&report), None);
        Arc::make_mut(&mut report.snapshot.containers[0].container).runtime_name = "db".into();
        assert_eq!(name(&report).as_deref(), Some("db"));
    }

    #[test]
    fn a_count_past_the_signed_range_stays_positive() {
        let mut report = fixture::report(0);
        report.snapshot.targets[0].totals.context_switches = 1 << 63;
        let value = points(&report, None, "cpucache.target.context_switches")[0].value;
        assert_eq!(
            value,
            Some(number_data_point::Value::AsDouble(2f64.powi(63)))
        );
    }
}
