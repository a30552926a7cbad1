//! Accepts connections, and carries each from its handshake to its close.

use std::convert::Infallible;
use std::net::{self, SocketAddr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tracing::info;

use super::Args;
use super::clients::Client;
use super::policy::{LivePolicy, Policy};
use super::routes::Site;
use crate::metrics::Reporter;
use crate::throttle::Throttle;

const MAX_HEADER_BYTES: usize = 32 << 10;
/// How long responses under way may take to finish when the server stops.
const DRAIN: Duration = Duration::from_secs(2);

/// Sockets that are bound, but answer nothing yet.
pub struct Listeners {
    metrics: Vec<net::TcpListener>,
    probes: Option<net::TcpListener>,
    policy: LivePolicy,
    metrics_path: String,
}

/// Answers requests until it is stopped.
pub struct Server {
    accepting: JoinSet<()>,
    connections: Arc<GracefulShutdown>,
}

/// What the connections to one address share.
struct Endpoint {
    site: Arc<Site>,
    router: TowerToHyperService<Router>,
    policy: LivePolicy,
    failures: Throttle,
}

impl Listeners {
    pub fn bind(args: &Args) -> anyhow::Result<Self> {
        let addresses = if args.disable {
            &[]
        } else {
            args.listen_addresses.as_slice()
        };
        Ok(Self {
            policy: args
                .config_file
                .as_deref()
                .map(LivePolicy::load)
                .transpose()?
                .unwrap_or_default(),
            metrics: addresses
                .iter()
                .map(|address| address.listen("--web.listen-address"))
                .collect::<Result<_, _>>()?,
            probes: args
                .probe_address
                .as_ref()
                .map(|address| address.listen("--web.probe-address"))
                .transpose()?,
            metrics_path: args.telemetry_path.clone(),
        })
    }

    /// The files that are read again while the server runs.
    pub fn files(&self) -> Vec<PathBuf> {
        self.policy.files()
    }

    /// The first port that serves the metrics.
    pub fn port(&self) -> Option<u16> {
        Some(self.metrics.first()?.local_addr().ok()?.port())
    }

    pub fn serve(self, reporter: Arc<Reporter>, profiling: bool) -> anyhow::Result<Server> {
        let site = Site::new(reporter, self.metrics_path, profiling);
        let endpoint = |router, policy| {
            Arc::new(Endpoint {
                site: Arc::clone(&site),
                router: TowerToHyperService::new(router),
                policy,
                failures: Throttle::default(),
            })
        };
        let mut server = Server {
            accepting: JoinSet::new(),
            connections: Arc::default(),
        };
        // The probes come last, so that nothing says "ready" before scrapes are accepted.
        let metrics = endpoint(site.everything(), self.policy);
        let mut addresses = Vec::new();
        for listener in self.metrics {
            addresses.push(server.accept(listener, Arc::clone(&metrics))?);
        }
        if let Some(listener) = self.probes {
            let address =
                server.accept(listener, endpoint(site.probes(), LivePolicy::default()))?;
            info!("answering probes on {address}");
        }
        for address in addresses {
            info!("listening on {address}");
        }
        Ok(server)
    }
}

impl Server {
    fn accept(
        &mut self,
        listener: net::TcpListener,
        endpoint: Arc<Endpoint>,
    ) -> anyhow::Result<SocketAddr> {
        let listener = TcpListener::from_std(listener)?;
        let address = listener.local_addr()?;
        let connections = Arc::clone(&self.connections);
        self.accepting.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, peer)) => {
                        let endpoint = Arc::clone(&endpoint);
                        tokio::spawn(endpoint.serve(stream, peer, connections.watcher()));
                    }
                    // A reload may have opened more counters since the limit on connections was set.
                    Err(error)
                        if Errno::from_io_error(&error) == Some(Errno::MFILE)
                            && endpoint.site.clients.evict_idlest() =>
                    {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                    Err(error) => {
                        endpoint.failures.warn(format_args!(
                            "cannot accept a connection on {address}: {error}"
                        ));
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
                // In a flood, each connection gets its turn before later ones push it out.
                tokio::task::yield_now().await;
            }
        });
        Ok(address)
    }

    pub async fn stop(mut self) {
        self.accepting.shutdown().await;
        if let Some(connections) = Arc::into_inner(self.connections) {
            let _ = tokio::time::timeout(DRAIN, connections.shutdown()).await;
        }
    }
}

impl Endpoint {
    async fn serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, shutdown: Watcher) {
        let socket = self
            .site
            .profiling
            .then(|| stream.as_fd().try_clone_to_owned());
        let client = self.site.clients.admit(socket.and_then(Result::ok));
        let serve = async {
            let connection = Connection {
                policy: self.policy.current().await,
                endpoint: self,
                client: Arc::clone(&client),
                peer,
            };
            connection.run(stream, shutdown).await;
        };
        tokio::select! {
            biased;
            () = serve => {}
            () = client.expired() => {}
        }
    }
}

#[derive(Clone)]
struct Connection {
    endpoint: Arc<Endpoint>,
    client: Arc<Client>,
    /// The policy under which it was accepted.
    policy: Arc<Policy>,
    peer: SocketAddr,
}

impl Connection {
    async fn run(self, stream: TcpStream, shutdown: Watcher) {
        let Some(tls) = &self.policy.tls else {
            return self.http(stream, shutdown).await;
        };
        // Boxed, so that plain connections do not carry room for TLS.
        Box::pin(async {
            match tls.accept(stream).await {
                Ok(stream) => self.http(stream, shutdown).await,
                // A TCP health check.
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
                Err(error) => {
                    self.endpoint
                        .failures
                        .warn(format_args!("TLS with {} failed: {error}", self.peer));
                }
            }
        })
        .await;
    }

    async fn http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        shutdown: Watcher,
    ) {
        let this = self.clone();
        let service = service_fn(move |request| this.clone().respond(request));
        let mut http = http1::Builder::new();
        // The buffer's limit alone lets through headers that arrive complete in one larger read.
        http.max_header_size(MAX_HEADER_BYTES);
        // Without `writev`, each connection would get its own copy of the body.
        http.writev(true)
            .half_close(true)
            .max_buf_size(MAX_HEADER_BYTES)
            .header_read_timeout(None);
        // An error here is the client's, and hyper has already answered it.
        let _ = shutdown
            .watch(http.serve_connection(TokioIo::new(stream), service))
            .await;
    }

    async fn respond(self, mut request: Request<Incoming>) -> Result<Response, Infallible> {
        self.client.note_request();
        let policy = self.endpoint.policy.current().await;
        let mut response = match policy.refusal(request.headers(), self.peer.ip()).await {
            Some(refusal) => refusal,
            None => {
                request.extensions_mut().insert(self.client);
                self.endpoint.router.call(request).await?
            }
        };
        response.headers_mut().extend(policy.headers.clone());
        if !Arc::ptr_eq(&policy, &self.policy) {
            // The client needs a new TLS handshake, with the new certificates.
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}
