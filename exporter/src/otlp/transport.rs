//! Sends one request, over HTTP or as a unary gRPC call.

use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use anyhow::{anyhow, ensure};
use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::http::uri::PathAndQuery;
use hyper::{HeaderMap, Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, ResponseFuture};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use rustls::{ClientConfig, RootCertStore};
use tokio::task::JoinSet;
use tonic::Status;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, EncodeBuf, Encoder};
use tonic_prost::ProstDecoder;

use super::Settings;
use super::config::{Compression, Protocol};
use super::response::{self, Outcome};
use super::settings::GRPC_PATH;
use crate::pem::{Pem, provider};

/// Opens connections to the receiver.
pub struct Connector {
    settings: Arc<Settings>,
    system_roots: Arc<RootCertStore>,
}

/// Dropping it closes the socket, whatever the receiver is doing.
pub struct Connection {
    settings: Arc<Settings>,
    client: Client<HttpsConnector<HttpConnector>, Body>,
    /// The size of the latest request's body, after compression.
    body_bytes: Arc<AtomicU64>,
    _tasks: Arc<Mutex<JoinSet<()>>>,
}

/// Ties the HTTP library's background tasks to a [`Connection`].
#[derive(Clone)]
struct Executor(Weak<Mutex<JoinSet<()>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        if let Some(tasks) = self.0.upgrade() {
            tasks
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .spawn(task);
        }
    }
}

impl Connector {
    pub fn new(settings: Arc<Settings>) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        if settings.url.scheme_str() == Some("https") && settings.ca_file.is_none() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            ensure!(
                !roots.is_empty(),
                "this system trusts no certificate authority: set `otlp.ca_file` or OTEL_EXPORTER_OTLP_CERTIFICATE"
            );
        }
        let connector = Self {
            settings,
            system_roots: Arc::new(roots),
        };
        connector.tls()?;
        Ok(connector)
    }

    /// How to compress what is passed to [`Connection::send`]. The gRPC client compresses by itself.
    pub fn compression_of_batches(&self) -> Compression {
        match self.settings.protocol {
            Protocol::Grpc => Compression::None,
            Protocol::Http => self.settings.compression,
        }
    }

    /// Reads the certificates afresh, so that renewed ones take effect.
    fn tls(&self) -> anyhow::Result<ClientConfig> {
        let roots = match &self.settings.ca_file {
            Some(path) => Arc::new(Pem::read(path)?.roots()?),
            None => Arc::clone(&self.system_roots),
        };
        let config = ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?;
        let config = config.with_root_certificates(roots);
        Ok(match &self.settings.client_files {
            Some((cert, key)) => config
                .with_client_cert_resolver(Arc::new(Pem::read(cert)?.identity(&Pem::read(key)?)?)),
            None => config.with_no_client_auth(),
        })
    }

    /// The socket opens with the first request.
    pub fn connection(&self) -> anyhow::Result<Connection> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls()?)
            .https_or_http();
        let connector = match self.settings.protocol {
            Protocol::Grpc => tls.enable_http2().wrap_connector(tcp),
            Protocol::Http => tls.enable_http1().wrap_connector(tcp),
        };
        let tasks = Arc::default();
        let mut builder = Client::builder(Executor(Arc::downgrade(&tasks)));
        let client = builder
            .http2_only(self.settings.protocol == Protocol::Grpc)
            .build(connector);
        Ok(Connection {
            settings: Arc::clone(&self.settings),
            client,
            body_bytes: Arc::default(),
            _tasks: tasks,
        })
    }
}

impl Connection {
    pub async fn send(&self, body: Bytes) -> Outcome {
        let timeout = self.settings.timeout;
        let message = match tokio::time::timeout(timeout, self.exchange(body)).await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(error)) => format!("{error:#}{}", self.protocol_hint()),
            Err(_) => format!("no answer within {}", humantime::format_duration(timeout)),
        };
        Outcome::Retry {
            message,
            wait: None,
        }
    }

    pub fn last_body_bytes(&self) -> u64 {
        self.body_bytes.load(Ordering::Relaxed)
    }

    /// An error means that no answer came.
    async fn exchange(&self, body: Bytes) -> anyhow::Result<Outcome> {
        match self.settings.protocol {
            Protocol::Grpc => self.call_grpc(body).await,
            Protocol::Http => self.post(body).await,
        }
    }

    async fn post(&self, body: Bytes) -> anyhow::Result<Outcome> {
        let mut request = Request::post(&self.settings.url)
            .header(CONTENT_TYPE, "application/x-protobuf")
            .header(CONTENT_LENGTH, body.len());
        if self.settings.compression == Compression::Gzip {
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        let request = request.body(Body::new(Full::new(body)))?;
        let (head, body) = self.transmit(request).await?.into_parts();
        let body = Limited::new(body, response::MAX_BYTES)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?;
        Ok(response::http(head.status, &head.headers, &body.to_bytes()))
    }

    async fn call_grpc(&self, message: Bytes) -> anyhow::Result<Outcome> {
        // A proxy in front of the receiver asks for a pause in HTTP's way, which the gRPC client does not pass on.
        let proxy_wait = &OnceLock::new();
        let transport = tower::service_fn(|request| async {
            let answer = self.transmit(request).await?;
            _ = proxy_wait.set(response::retry_after(answer.headers()));
            Ok::<_, hyper_util::client::legacy::Error>(answer)
        });
        let origin = Uri::try_from(self.settings.receiver())?;
        let mut client = Grpc::with_origin(transport, origin)
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(response::MAX_BYTES);
        if self.settings.compression == Compression::Gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        let path = PathAndQuery::from_static(GRPC_PATH);
        let call = client.unary(tonic::Request::new(message), path, ExportCodec);
        // tonic 0.14 panics on status details that are not base64, which would end all pushes.
        let Ok(answer) = AssertUnwindSafe(call).catch_unwind().await else {
            return Ok(Outcome::Refused("the gRPC status is malformed".to_owned()));
        };
        match answer {
            Ok(answer) => Ok(response::delivered(answer.into_inner())),
            // Only a status that the client made up, after a failure of the connection, has a source.
            Err(status) => match status.source() {
                Some(cause) => {
                    let causes: Vec<_> =
                        anyhow::Chain::new(cause).map(|it| it.to_string()).collect();
                    Err(anyhow!(causes.join(": ")))
                }
                None => Ok(response::grpc(&status, proxy_wait.get().copied().flatten())),
            },
        }
    }

    /// Adds the configured headers, and measures the body as it is sent.
    fn transmit(&self, request: Request<Body>) -> ResponseFuture {
        let (mut head, body) = request.into_parts();
        let agent = HeaderValue::from_static(concat!("cpucache/", env!("CARGO_PKG_VERSION")));
        let mut headers = HeaderMap::from_iter([(USER_AGENT, agent)]);
        headers.extend(self.settings.headers.clone());
        headers.extend(head.headers);
        head.headers = headers;

        self.body_bytes.store(0, Ordering::Relaxed);
        let body_bytes = Arc::clone(&self.body_bytes);
        let body = body.map_frame(move |frame| {
            let size = frame.data_ref().map_or(0, Bytes::len);
            body_bytes.fetch_add(size as u64, Ordering::Relaxed);
            frame
        });
        self.client
            .request(Request::from_parts(head, Body::new(body)))
    }

    fn protocol_hint(&self) -> &'static str {
        match (self.settings.protocol, self.settings.url.port_u16()) {
            (Protocol::Http, Some(4317)) => "; port 4317 usually takes the protocol `grpc`",
            (Protocol::Grpc, Some(4318)) => {
                "; port 4318 usually takes the protocol `http/protobuf`"
            }
            _ => "",
        }
    }
}

/// The request is already encoded.
struct ExportCodec;

impl Codec for ExportCodec {
    type Encode = Bytes;
    type Decode = ExportMetricsServiceResponse;
    type Encoder = Self;
    type Decoder = ProstDecoder<Self::Decode>;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::default()
    }
}

impl Encoder for ExportCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}
