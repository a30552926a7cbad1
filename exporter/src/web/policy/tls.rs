//! The server's side of TLS.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::file::TlsServer;

/// What is encrypted ahead for a client that is not reading: one record.
const BUFFER_BYTES: usize = 16 << 10;

pub struct Tls {
    acceptor: TlsAcceptor,
    pub(super) requires_certificate: bool,
    pub(super) allowed_names: Vec<String>,
}

impl Tls {
    pub(super) fn new(config: &TlsServer) -> anyhow::Result<Option<Self>> {
        if *config == TlsServer::default() {
            return Ok(None);
        }
        let cert = config.cert.as_ref().context("`cert_file` is missing")?;
        let identity = cert.identity(config.key.as_ref().context("`key_file` is missing")?)?;
        let provider = Arc::new(provider(config)?);
        let verifier = client_verifier(config, &provider)?;

        let requires_certificate = verifier.client_auth_mandatory();
        let allowed_names = &config.client_allowed_sans;
        ensure!(
            requires_certificate || allowed_names.is_empty(),
            "`client_allowed_sans` needs `client_auth_type: RequireAndVerifyClientCert`"
        );
        if let Some(name) = allowed_names
            .iter()
            .find(|name| name.contains('@') && !name.contains(':'))
        {
            bail!(
                "the e-mail address {name:?} is not supported in `client_allowed_sans`: use a DNS name, IP or URI"
            );
        }

        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions(config)?)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(identity));
        server.ignore_client_order = config.prefer_server_cipher_suites.unwrap_or(true);
        Ok(Some(Self {
            acceptor: Arc::new(server).into(),
            requires_certificate,
            allowed_names: allowed_names.clone(),
        }))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let stream = self
            .acceptor
            .accept_with(stream, |tls| tls.set_buffer_limit(Some(BUFFER_BYTES)))
            .await?;
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        let is_named =
            |name: &String| certificate.is_some_and(|certificate| has_name(certificate, name));
        if !self.allowed_names.is_empty() && !self.allowed_names.iter().any(is_named) {
            return Err(io::Error::other(
                "its certificate has none of the names in `client_allowed_sans`",
            ));
        }
        Ok(stream)
    }
}

/// Matches exactly: a wildcard in the certificate stands for no other name.
fn has_name(certificate: &CertificateDer, name: &str) -> bool {
    webpki::EndEntityCert::try_from(certificate).is_ok_and(|certificate| {
        match name.parse::<IpAddr>() {
            Ok(address) => certificate
                .verify_is_valid_for_subject_name(&ServerName::from(address))
                .is_ok(),
            Err(_) => {
                certificate
                    .valid_dns_names()
                    .any(|found| found.eq_ignore_ascii_case(name))
                    || certificate.valid_uri_names().any(|found| found == name)
            }
        }
    })
}

fn client_verifier(
    config: &TlsServer,
    provider: &Arc<CryptoProvider>,
) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    let choices = [
        ("NoClientCert", None),
        ("VerifyClientCertIfGiven", Some(false)),
        ("RequireAndVerifyClientCert", Some(true)),
    ];
    let required = choose(
        "client_auth_type",
        config.client_auth_type.as_deref().unwrap_or("NoClientCert"),
        &choices,
    )?;
    match (required, &config.client_ca) {
        (None, None) => Ok(WebPkiClientVerifier::no_client_auth()),
        (None, Some(_)) => {
            bail!("a client CA does nothing without `client_auth_type: RequireAndVerifyClientCert`")
        }
        (Some(_), None) => {
            bail!("`client_ca_file` is missing, so no client's certificate could be verified")
        }
        (Some(required), Some(ca)) => {
            let builder = WebPkiClientVerifier::builder_with_provider(
                ca.roots()?.into(),
                Arc::clone(provider),
            );
            Ok(if required {
                builder
            } else {
                builder.allow_unauthenticated()
            }
            .build()?)
        }
    }
}

fn versions(config: &TlsServer) -> anyhow::Result<&'static [&'static SupportedProtocolVersion]> {
    static VERSIONS: [&SupportedProtocolVersion; 2] = [&TLS12, &TLS13];
    let names = [("TLS12", 0), ("TLS13", 1)];
    let min = choose(
        "min_version",
        config.min_version.as_deref().unwrap_or("TLS12"),
        &names,
    )?;
    let max = choose(
        "max_version",
        config.max_version.as_deref().unwrap_or("TLS13"),
        &names,
    )?;
    ensure!(min <= max, "`min_version` is above `max_version`");
    Ok(&VERSIONS[min..=max])
}

fn provider(config: &TlsServer) -> anyhow::Result<CryptoProvider> {
    let mut provider = crate::pem::provider();
    let known: Vec<_> = provider
        .cipher_suites
        .iter()
        .filter_map(|suite| Some((suite.suite().as_str()?.replace("TLS13_", "TLS_"), *suite)))
        .collect();
    let known: Vec<_> = known
        .iter()
        .map(|(name, suite)| (&**name, *suite))
        .collect();
    let mut chosen = Vec::new();
    for name in &config.cipher_suites {
        chosen.push(choose("cipher_suites", name, &known)?);
    }
    if !chosen.is_empty() {
        // As in the toolkit, the list limits TLS 1.2 only. A TLS 1.3 suite is always on, listed or not.
        let is_tls13 =
            |suite: &SupportedCipherSuite| matches!(suite, SupportedCipherSuite::Tls13(_));
        chosen.retain(|suite| !is_tls13(suite));
        provider.cipher_suites.retain(is_tls13);
        provider.cipher_suites.extend(chosen);
    }
    if !config.curve_preferences.is_empty() {
        use ring::kx_group::{SECP256R1, SECP384R1, X25519};
        let curves = [
            ("X25519", X25519),
            ("CurveP256", SECP256R1),
            ("CurveP384", SECP384R1),
        ];
        let chosen = config
            .curve_preferences
            .iter()
            .map(|name| choose("curve_preferences", name, &curves));
        provider.kx_groups = chosen.collect::<Result<_, _>>()?;
    }
    Ok(provider)
}

fn choose<T: Copy>(key: &str, name: &str, choices: &[(&str, T)]) -> anyhow::Result<T> {
    let found = choices
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, value)| *value).with_context(|| {
        let names: Vec<_> = choices.iter().map(|(known, _)| *known).collect();
        format!(
            "{name:?} is not supported in `{key}`; these are: {}",
            names.join(", ")
        )
    })
}
