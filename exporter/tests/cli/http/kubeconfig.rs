//! `--kubernetes.kubeconfig`: proxies and client certificates. tests/system/kubernetes has a real cluster.

#![expect(
    deprecated,
    reason = "the builders that take rustls's default provider"
)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};

use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{ServerConfig, ServerConnection};

use crate::http::pki::Authority;
use crate::support::*;

fn listen() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

fn accept(listener: &TcpListener) -> TcpStream {
    let (stream, _) = eventually("a connection", || listener.accept().ok());
    stream.set_read_timeout(Some(patience())).unwrap();
    stream
}

/// An exporter whose kubeconfig names `server` and the certificate `client`.
fn launch(authority: &Authority, server: &TcpListener) -> Launch {
    authority.issue("client", "DNS:first");
    let kubeconfig = format!(
        "current-context: c\n\
         contexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'https://{}', certificate-authority: ca.crt}}}}]\n\
         users: [{{name: u, user: {{client-certificate: client.crt, client-key: client.key}}}}]",
        server.local_addr().unwrap()
    );
    fs::write(authority.path("kubeconfig"), kubeconfig).unwrap();
    let launch = Launch::new("targets: {name: t, comm: no-such-process}");
    ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"]
        .into_iter()
        .fold(launch, |launch, variable| launch.env(variable, ""))
        .arg("--kubernetes.node-name=n1")
        .arg("--kubernetes.kubeconfig")
        .arg(authority.path("kubeconfig"))
}

/// Shakes hands, hangs up, and gives the client's certificate.
fn presented(authority: &Authority, server: &TcpListener) -> Option<CertificateDer<'static>> {
    let verifier = WebPkiClientVerifier::builder(authority.roots()).build();
    let config = ServerConfig::builder()
        .with_client_cert_verifier(verifier.unwrap())
        .with_single_cert(authority.chain("server"), authority.key("server"));
    let mut connection = ServerConnection::new(config.unwrap().into()).unwrap();
    connection.complete_io(&mut accept(server)).ok()?;
    Some(connection.peer_certificates()?[0].clone())
}

#[test]
fn a_rotated_client_certificate_is_used_after_a_failure() {
    let Some(authority) = Authority::new() else {
        return;
    };
    let server = listen();
    let Some(_exporter) = launch(&authority, &server).start() else {
        return;
    };
    let is_current = || presented(&authority, &server) == authority.chain("client").pop();
    eventually("the first certificate", || is_current().then_some(()));
    authority.issue("client", "DNS:second");
    eventually("the second certificate", || is_current().then_some(()));
}

#[test]
fn the_proxy_is_used_unless_no_proxy_covers_the_server() {
    let Some(authority) = Authority::new() else {
        return;
    };
    for is_exempt in [true, false] {
        let [server, proxy] = [listen(), listen()];
        let launch = launch(&authority, &server)
            .env(
                "HTTPS_PROXY",
                format!("http://{}", proxy.local_addr().unwrap()),
            )
            .env(
                "NO_PROXY",
                if is_exempt {
                    "localhost,127.0.0.0/8"
                } else {
                    "10.0.0.0/8"
                },
            );
        let Some(_exporter) = launch.start() else {
            return;
        };
        if is_exempt {
            eventually("a handshake", || presented(&authority, &server));
            assert!(proxy.accept().is_err());
        } else {
            let mut request = String::new();
            BufReader::new(accept(&proxy))
                .read_line(&mut request)
                .unwrap();
            let expected = format!("CONNECT {} ", server.local_addr().unwrap());
            assert!(request.starts_with(&expected), "{request}");
        }
    }
}
