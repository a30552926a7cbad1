//! An OTLP receiver that records what it gets and answers as it is told.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use prost::Message;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use crate::support::{Sample, Scrape, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accept,
    RejectOnePoint,
    /// A failure that may be retried; over HTTP, after so many seconds.
    Busy(u64),
    /// A failure that may not, with a message that repeats the `authorization` header.
    Unauthorized,
    HangUp,
    Stall,
}

/// One request.
pub struct Export {
    pub arrived: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub resource: BTreeMap<String, String>,
    /// When its snapshot was taken.
    pub taken: u64,
    /// Under the names that Prometheus would give them.
    pub points: Scrape,
    /// The points that are flagged `NO_RECORDED_VALUE`.
    pub ended: Vec<Sample>,
}

struct State {
    answer: Answer,
    exports: Vec<Arc<Export>>,
}

pub struct Receiver {
    pub address: SocketAddr,
    pub protocol: Protocol,
    state: Arc<Mutex<State>>,
    _stop: oneshot::Sender<()>,
}

impl Receiver {
    pub fn start(protocol: Protocol, answer: Answer, tls: Option<ServerConfig>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (stop, stopped) = oneshot::channel();
        let state = Arc::new(Mutex::new(State {
            answer,
            exports: Vec::new(),
        }));
        let receiver = Self {
            address: listener.local_addr().unwrap(),
            protocol,
            state: state.clone(),
            _stop: stop,
        };
        let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            runtime.spawn(async move {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    match &tls {
                        None => serve(stream, protocol, state.clone()),
                        Some(tls) => {
                            _ = tls
                                .accept(stream)
                                .await
                                .map(|stream| serve(stream, protocol, state.clone()))
                        }
                    }
                }
            });
            _ = runtime.block_on(stopped);
        });
        receiver
    }

    /// Also forgets the requests so far.
    pub fn answer(&self, answer: Answer) {
        *self.state.lock().unwrap() = State {
            answer,
            exports: Vec::new(),
        };
    }

    pub fn exports(&self) -> Vec<Arc<Export>> {
        self.state.lock().unwrap().exports.clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Arc<Export>> {
        eventually(&format!("{count} requests"), || {
            Some(self.exports()).filter(|exports| exports.len() >= count)
        })
    }

    /// Waits for a request that fits.
    #[track_caller]
    pub fn find(&self, what: &str, fits: impl Fn(&Export) -> bool) -> Arc<Export> {
        eventually(what, || {
            self.exports().into_iter().rfind(|export| fits(export))
        })
    }
}

fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    protocol: Protocol,
    state: Arc<Mutex<State>>,
) {
    let service = service_fn(move |request| {
        let state = state.clone();
        async move {
            let export = Arc::new(read(request, protocol).await?);
            let answer = {
                let mut state = state.lock().unwrap();
                state.exports.push(export.clone());
                state.answer
            };
            let (response, trailers) = respond(answer, protocol, &export).await?;
            io::Result::Ok(
                response.map(|body| body.with_trailers(std::future::ready(trailers.map(Ok)))),
            )
        }
    });
    tokio::spawn(async move {
        _ = match protocol {
            Protocol::Http => {
                http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            }
            Protocol::Grpc => {
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            }
        };
    });
}

async fn respond(
    answer: Answer,
    protocol: Protocol,
    export: &Export,
) -> io::Result<(Response<Full<Bytes>>, Option<HeaderMap>)> {
    let encoded =
        |partial_success| ExportMetricsServiceResponse { partial_success }.encode_to_vec();
    let (status, code, wait, body) = match answer {
        Answer::Accept => (200, 0, 0, encoded(None)),
        Answer::RejectOnePoint => {
            let partial = ExportMetricsPartialSuccess {
                rejected_data_points: 1,
                error_message: "too old".into(),
            };
            (200, 0, 0, encoded(Some(partial)))
        }
        Answer::Busy(seconds) => (503, 14, seconds, Vec::new()),
        Answer::Unauthorized => (
            401,
            16,
            0,
            [b"unknown: ", export.headers["authorization"].as_bytes()].concat(),
        ),
        Answer::HangUp => return Err(io::ErrorKind::ConnectionAborted.into()),
        Answer::Stall => std::future::pending().await,
    };
    let response = Response::builder();
    let (response, trailers) = match (protocol, code) {
        (Protocol::Http, _) => (
            response
                .status(status)
                .header("retry-after", wait)
                .body(body.into()),
            None,
        ),
        (Protocol::Grpc, 0) => {
            let frame = [&[0][..], &(body.len() as u32).to_be_bytes(), &body].concat();
            (
                response.body(frame.into()),
                Some(HeaderMap::from_iter([(
                    "grpc-status".parse().unwrap(),
                    0.into(),
                )])),
            )
        }
        (Protocol::Grpc, _) => (
            response
                .header("grpc-status", code)
                .header("grpc-message", body)
                .body(Full::default()),
            None,
        ),
    };
    Ok((response.unwrap(), trailers))
}

async fn read(request: Request<Incoming>, protocol: Protocol) -> io::Result<Export> {
    let (head, body) = request.into_parts();
    let mut body = body
        .collect()
        .await
        .map_err(io::Error::other)?
        .to_bytes()
        .to_vec();
    let encoding = if protocol == Protocol::Grpc {
        "grpc-encoding"
    } else {
        "content-encoding"
    };
    let is_compressed = head
        .headers
        .get(encoding)
        .is_some_and(|name| name == "gzip");
    if protocol == Protocol::Grpc {
        let prefix: Vec<_> = body.drain(..5).collect();
        assert_eq!(
            prefix,
            [
                &[is_compressed.into()][..],
                &(body.len() as u32).to_be_bytes()
            ]
            .concat()
        );
    }
    if is_compressed {
        flate2::read::GzDecoder::new(&*std::mem::take(&mut body)).read_to_end(&mut body)?;
    }
    let resource = ExportMetricsServiceRequest::decode(&*body)
        .unwrap()
        .resource_metrics
        .remove(0);
    let (mut samples, mut ended, mut taken) = (Vec::new(), Vec::new(), 0);
    for metric in resource
        .scope_metrics
        .into_iter()
        .flat_map(|scope| scope.metrics)
    {
        let (points, total) = match metric.data.unwrap() {
            Data::Sum(sum) if sum.is_monotonic => (sum.data_points, "_total"),
            Data::Gauge(gauge) => (gauge.data_points, ""),
            other => panic!("{other:?}"),
        };
        let unit = [("s", "_seconds"), ("By", "_bytes")]
            .iter()
            .find(|unit| unit.0 == metric.unit)
            .map_or("", |u| u.1);
        let name = format!("{}{unit}{total}", metric.name.replace('.', "_"));
        for point in points {
            taken = point.time_unix_nano;
            let value = match point.value.unwrap() {
                Value::AsDouble(value) => value,
                Value::AsInt(value) => value as f64,
            };
            let list = if point.flags == 1 {
                &mut ended
            } else {
                &mut samples
            };
            list.push(Sample {
                name: name.clone(),
                labels: strings(point.attributes),
                value,
            });
        }
    }
    Ok(Export {
        arrived: Instant::now(),
        path: head.uri.path().to_owned(),
        headers: head.headers,
        resource: strings(resource.resource.unwrap().attributes),
        taken,
        ended,
        points: Scrape {
            text: String::new(),
            samples,
        },
    })
}

fn strings(attributes: Vec<KeyValue>) -> BTreeMap<String, String> {
    let string = |attribute: KeyValue| match attribute.value.unwrap().value.unwrap() {
        any_value::Value::StringValue(text) => (attribute.key, text),
        other => panic!("{other:?}"),
    };
    attributes.into_iter().map(string).collect()
}
