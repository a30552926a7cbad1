//! `--web.config.file`: TLS, client certificates and passwords.

#![expect(
    deprecated,
    reason = "the builders that take rustls's default provider"
)]

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConfig, ClientConnection, StreamOwned, SupportedProtocolVersion};

use super::pki::Authority;
use super::{NO_PROCESS, Reply, connect, get, logged_addresses, refusal};
use crate::support::*;

const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
const CLIENT_CERTIFICATES: &str =
    "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n";

fn start(authority: &Authority, web_config: &str) -> Option<Exporter> {
    fs::write(authority.path("web.yaml"), web_config).unwrap();
    let launch = Launch::new(NO_PROCESS)
        .arg("--web.config.file")
        .arg(authority.path("web.yaml"));
    privileged().then(|| launch.arg("--web.probe-address=127.0.0.1:0").spawn())
}

fn client(trusted: &Authority, identity: Option<(&Authority, &str)>) -> ClientConfig {
    let config = ClientConfig::builder().with_root_certificates(trusted.roots());
    match identity {
        Some((issuer, name)) => config
            .with_client_auth_cert(issuer.chain(name), issuer.key(name))
            .unwrap(),
        None => config.with_no_client_auth(),
    }
}

fn open(address: SocketAddr, client: ClientConfig) -> StreamOwned<ClientConnection, TcpStream> {
    StreamOwned::new(
        ClientConnection::new(client.into(), address.ip().into()).unwrap(),
        connect(address),
    )
}

fn scrape(address: SocketAddr, client: ClientConfig, headers: &str) -> io::Result<Reply> {
    get(open(address, client), "/metrics", headers)
}

fn users(password: &str) -> String {
    format!(
        "basic_auth_users:\n  ann: {}\n",
        bcrypt::hash(password, 4).unwrap()
    )
}

fn basic(credentials: &str) -> String {
    format!(
        "authorization: Basic {}\r\n",
        BASE64_STANDARD.encode(credentials)
    )
}

#[test]
fn only_the_right_password_is_let_in() {
    let Some(authority) = Authority::new() else {
        return;
    };
    let headers = "http_server_config: {http2: false, headers: {X-Frame-Options: deny}}\n";
    let saved_on_windows =
        format!("\u{feff}{TLS}\n{}{headers}", users("pä:ss")).replace('\n', "\r\n");
    let Some(exporter) = start(&authority, &saved_on_windows) else {
        return;
    };
    let scrape =
        |headers: &str| scrape(exporter.address(), client(&authority, None), headers).unwrap();
    // Twice, since verdicts are remembered.
    for _ in 0..2 {
        let reply = scrape(&basic("ann:pä:ss"));
        assert!(
            reply.status == 200 && reply.head.contains("x-frame-options: deny"),
            "{}",
            reply.head
        );
        let wrong = ["ann:wrong", "ann:", "ann", "bob:pä:ss", ":pä:ss"].map(basic);
        for headers in wrong
            .iter()
            .map(String::as_str)
            .chain(["", "authorization: Basic !\r\n"])
        {
            let reply = scrape(headers);
            assert!(
                reply.status == 401 && reply.head.contains("www-authenticate: basic"),
                "{headers}"
            );
        }
    }
    assert!(
        get(connect(exporter.address()), "/metrics", &basic("ann:pä:ss")).is_err(),
        "plain HTTP was answered"
    );
}

#[test]
fn a_client_needs_a_trusted_certificate_with_an_allowed_name_but_a_probe_does_not() {
    let (Some(authority), Some(stranger)) = (Authority::new(), Authority::new()) else {
        return;
    };
    let names =
        "  client_allowed_sans: [prom.example.org, 10.0.0.1, 'spiffe://example.org/prom']\n";
    let Some(exporter) = start(&authority, &format!("{TLS}{CLIENT_CERTIFICATES}{names}")) else {
        return;
    };
    let address = exporter.address();
    for (issuer, names, is_let_in) in [
        (
            &authority,
            "DNS:other.example.org,DNS:prom.example.org",
            true,
        ),
        (&authority, "IP:10.0.0.1", true),
        (&authority, "URI:spiffe://example.org/prom", true),
        (&authority, "DNS:*.example.org,IP:10.0.0.2", false),
        (&stranger, "DNS:prom.example.org", false),
    ] {
        issuer.issue("client", names);
        let reply = scrape(address, client(&authority, Some((issuer, "client"))), "");
        assert_eq!(
            reply.ok().map(|reply| reply.status),
            is_let_in.then_some(200),
            "{names}"
        );
    }
    assert!(scrape(address, client(&authority, None), "").is_err());
    assert_eq!(
        exporter.log().matches("TLS with").count(),
        1,
        "failed handshakes flood the log"
    );

    let probes = logged_addresses(&exporter, "answering probes on")[0];
    let statuses = ["/healthz", "/readyz", "/metrics", "/"]
        .map(|path| get(connect(probes), path, "").unwrap().status);
    assert_eq!(statuses, [200, 200, 404, 404]);
}

#[test]
fn certificates_and_passwords_are_renewed_but_never_lost() {
    let (Some(old), Some(new)) = (Authority::new(), Authority::new()) else {
        return;
    };
    let Some(exporter) = start(&old, &format!("{TLS}{}", users("old"))) else {
        return;
    };
    let status = |trusted, credentials| {
        scrape(
            exporter.address(),
            client(trusted, None),
            &basic(credentials),
        )
        .ok()
        .map(|reply| reply.status)
    };
    assert_eq!(status(&old, "ann:old"), Some(200));

    fs::write(old.path("web.yaml"), TLS).unwrap();
    eventually("the change to be refused", || {
        assert_eq!(status(&old, "ann:wrong"), Some(401));
        exporter
            .log()
            .contains("turning off passwords takes a restart")
            .then_some(())
    });

    fs::write(old.path("web.yaml"), format!("{TLS}{}", users("new"))).unwrap();
    for file in ["server.crt", "server.key"] {
        fs::copy(new.path(file), old.path(file)).unwrap();
    }
    eventually("the new certificate", || {
        status(&new, "ann:new").filter(|&status| status == 200)
    });
    assert_eq!(
        [status(&new, "ann:old"), status(&old, "ann:new")],
        [Some(401), None]
    );
}

#[test]
fn the_version_and_rate_limits_hold() {
    let Some(authority) = Authority::new() else {
        return;
    };
    let config = format!("{TLS}  min_version: TLS13\nrate_limit: {{interval: 1h, burst: 2}}");
    let Some(exporter) = start(&authority, &config) else {
        return;
    };
    let status = |version: &'static SupportedProtocolVersion| {
        let client = ClientConfig::builder_with_protocol_versions(&[version])
            .with_root_certificates(authority.roots());
        scrape(exporter.address(), client.with_no_client_auth(), "")
            .ok()
            .map(|reply| reply.status)
    };
    use rustls::version::{TLS12, TLS13};
    assert_eq!(
        [&TLS12, &TLS13, &TLS13, &TLS13].map(status),
        [None, Some(200), Some(200), Some(429)]
    );
}

#[test]
fn inline_certificates_a_chosen_cipher_and_an_optional_client_certificate_work() {
    let (Some(authority), Some(stranger)) = (Authority::new(), Authority::new()) else {
        return;
    };
    let [cert, key, ca] = ["server.crt", "server.key", "ca.crt"]
        .map(|f| fs::read_to_string(authority.path(f)).unwrap());
    let cipher = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
    let config = format!(
        "tls_server_config: {{cert: {cert:?}, key: {key:?}, client_ca: {ca:?}, max_version: TLS12, \
         client_auth_type: VerifyClientCertIfGiven, cipher_suites: [{cipher}], curve_preferences: [CurveP384]}}"
    );
    let Some(exporter) = start(&authority, &config) else {
        return;
    };
    let mut stream = open(exporter.address(), client(&authority, None));
    assert_eq!(get(&mut stream, "/metrics", "").unwrap().status, 200);
    assert_eq!(
        stream
            .conn
            .negotiated_cipher_suite()
            .unwrap()
            .suite()
            .as_str(),
        Some(cipher)
    );
    assert_eq!(
        stream.conn.negotiated_key_exchange_group().unwrap().name(),
        rustls::NamedGroup::secp384r1
    );
    assert!(
        scrape(
            exporter.address(),
            client(&authority, Some((&stranger, "server"))),
            ""
        )
        .is_err()
    );
}

#[test]
fn a_file_that_the_toolkit_accepts_is_served() {
    let Some(authority) = Authority::new() else {
        return;
    };
    authority.issue_version_1("server");
    let config = format!(
        "{TLS}  cipher_suites: [TLS_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]\n\
         http_server_config: {{http2: true}}"
    );
    let Some(exporter) = start(&authority, &config).filter(|_| installed("curl")) else {
        return;
    };
    // rustls's client refuses such a certificate.
    let url = format!("https://{}/healthz", exporter.address());
    for highest_version in ["1.2", "1.3"] {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--tls-max", highest_version, &url])
            .arg("--cacert")
            .arg(authority.path("ca.crt"));
        assert_eq!(stdout_of(curl.run()), "ok\n");
    }
}

#[test]
fn an_open_connection_does_not_outlive_the_trust_in_its_client() {
    let Some(authority) = Authority::new() else {
        return;
    };
    authority.issue("client", "DNS:old");
    let allowing = |name| format!("{TLS}{CLIENT_CERTIFICATES}  client_allowed_sans: [{name}]");
    let Some(exporter) = start(&authority, &allowing("old")) else {
        return;
    };
    let mut stream = open(
        exporter.address(),
        client(&authority, Some((&authority, "client"))),
    );
    let mut is_answered = || {
        let sent = stream.write_all(b"HEAD /metrics HTTP/1.1\r\nhost: test\r\n\r\n");
        sent.and_then(|()| stream.read(&mut [0; 1000]))
            .is_ok_and(|size| size > 0)
    };
    assert!(is_answered() && is_answered());
    fs::write(authority.path("web.yaml"), allowing("new")).unwrap();
    eventually("the connection to close", || (!is_answered()).then_some(()));
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    let Some(authority) = Authority::new() else {
        return;
    };
    authority.openssl(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -noenc -subj /CN=a -keyout p521.key -out p521.crt",
    );
    let tls = |more: &str| format!("{TLS}  {more}");
    for (config, cause) in [
        ("basic_auth_user: {}".to_owned(), "basic_auth_user`"),
        (
            "basic_auth_users: {ann: s3cret}".to_owned(),
            "not a bcrypt hash",
        ),
        (
            "basic_auth_users:\n".to_owned(),
            "`basic_auth_users` is empty",
        ),
        (
            "tls_server_config:\n  cert_file:\n  key_file:\n".to_owned(),
            "`cert_file` is empty",
        ),
        (
            "tls_server_config: {cert_file: p521.crt, key_file: p521.key}".to_owned(),
            "P-521 is not supported",
        ),
        (
            "http_server_config: {headers: {Server: x}}".to_owned(),
            "cannot be set",
        ),
        ("rate_limit: {interval: 1s}".to_owned(), "`burst`"),
        (
            "tls_server_config: {min_version: TLS13}".to_owned(),
            "`cert_file` is missing",
        ),
        (
            "tls_server_config: {cert_file: server.crt, key_file: ca.key}".to_owned(),
            "with the key",
        ),
        (
            "tls_server_config: {cert_file: server.crt, key: s3cret}".to_owned(),
            "no unencrypted private key",
        ),
        (
            "tls_server_config: {cert_file: /dev/zero}".to_owned(),
            "larger than",
        ),
        (tls("cert: x"), "not both"),
        (
            tls("client_auth_type: RequireAnyClientCert"),
            "not supported",
        ),
        (
            tls("client_auth_type: RequireAndVerifyClientCert"),
            "`client_ca_file` is missing",
        ),
        (tls("client_ca_file: ca.crt"), "does nothing without"),
        (tls("client_allowed_sans: [a]"), "needs `client_auth_type"),
        (tls("min_version: TLS10"), "TLS12, TLS13"),
        (
            tls("cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]"),
            "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        ),
        (tls("curve_preferences: [CurveP521]"), "CurveP384"),
    ] {
        fs::write(authority.path("web.yaml"), &config).unwrap();
        let message = refusal(&[
            "--web.config.file",
            authority.path("web.yaml").to_str().unwrap(),
        ]);
        assert!(
            message.contains(cause) && !message.contains("s3cret"),
            "{config}: {message}"
        );
    }
}
