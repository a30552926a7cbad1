//! Sends one request, over HTTP or as a unary gRPC call.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, TE, USER_AGENT};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{ClientConfig, RootCertStore};
use tokio::task::JoinSet;

use super::Settings;
use super::config::{Compression, Protocol};
use super::response::{self, Outcome};
use crate::pem::{Pem, provider};

/// Opens connections to the receiver.
pub struct Connector {
    settings: Arc<Settings>,
    system_roots: Arc<RootCertStore>,
}

/// Dropping it closes the socket, whatever the receiver is doing.
pub struct Connection {
    settings: Arc<Settings>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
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

    async fn exchange(&self, body: Bytes) -> anyhow::Result<Outcome> {
        let (mut head, body) = self.client.request(self.request(body)?).await?.into_parts();
        let body = Limited::new(body, response::MAX_BYTES)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?;
        head.headers
            .extend(body.trailers().cloned().unwrap_or_default());
        Ok(match self.settings.protocol {
            Protocol::Grpc => response::grpc(head.status, &head.headers, &body.to_bytes()),
            Protocol::Http => response::http(head.status, &head.headers, &body.to_bytes()),
        })
    }

    fn request(&self, body: Bytes) -> anyhow::Result<Request<Full<Bytes>>> {
        let mut request = Request::post(&self.settings.url).body(Full::new(body))?;
        let headers = request.headers_mut();
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("cpucache/", env!("CARGO_PKG_VERSION"))),
        );
        headers.extend(self.settings.headers.clone());
        let (content_type, encoding_header) = match self.settings.protocol {
            Protocol::Http => ("application/x-protobuf", CONTENT_ENCODING),
            Protocol::Grpc => {
                headers.insert(TE, HeaderValue::from_static("trailers"));
                ("application/grpc", "grpc-encoding".parse()?)
            }
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if self.settings.compression == Compression::Gzip {
            headers.insert(encoding_header, HeaderValue::from_static("gzip"));
        }
        Ok(request)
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
