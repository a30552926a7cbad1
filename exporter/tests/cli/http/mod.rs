//! The HTTP endpoint: formats, flags, signals, and clients that stall.

mod kubeconfig;
pub mod pki;
mod responsive;
mod secure;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use crate::support::*;

const NO_PROCESS: &str = "targets: [{name: nobody, comm: no-such-process}]";

struct Reply {
    status: u16,
    /// In lower case.
    head: String,
    body: Vec<u8>,
}

/// `headers` are whole lines.
fn get(mut stream: impl Read + Write, path: &str, headers: &str) -> io::Result<Reply> {
    stream.write_all(
        format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{headers}\r\n")
            .as_bytes(),
    )?;
    let mut head = Vec::new();
    stream.read_to_end(&mut head)?;
    let end = head
        .windows(4)
        .position(|four| four == b"\r\n\r\n")
        .ok_or(io::ErrorKind::InvalidData)?;
    let body = head.split_off(end + 4);
    let head = String::from_utf8(head).unwrap().to_lowercase();
    Ok(Reply {
        status: head[9..12].parse().unwrap(),
        head,
        body,
    })
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(patience())).unwrap();
    stream
}

/// The addresses that the log gives after `words`.
fn logged_addresses(exporter: &Exporter, words: &str) -> Vec<SocketAddr> {
    exporter
        .log()
        .lines()
        .filter_map(|line| line.split_once(words)?.1.trim().parse().ok())
        .collect()
}

fn refusal(arguments: &[&str]) -> String {
    let launch = arguments.iter().fold(Launch::new(NO_PROCESS), Launch::arg);
    let exporter = launch.spawn();
    assert!(matches!(exporter.wait().code(), Some(1 | 2)));
    exporter.log()
}

#[test]
fn format_and_compression_are_negotiated() {
    let Some(exporter) = Exporter::start(NO_PROCESS) else {
        return;
    };
    let open_metrics = "accept: application/openmetrics-text;version=1.0.0,text/plain;q=0.5\r\n";
    for (accept, content_type) in [
        ("", "text/plain; version=0.0.4"),
        (open_metrics, "application/openmetrics-text;"),
    ] {
        for gzip in ["", "accept-encoding: gzip\r\n"] {
            let reply = get(
                connect(exporter.address()),
                "/metrics",
                &format!("{accept}{gzip}"),
            )
            .unwrap();
            assert!(
                reply
                    .head
                    .contains(&format!("content-type: {content_type}")),
                "{}",
                reply.head
            );
            assert_eq!(
                reply.head.contains("content-encoding: gzip"),
                !gzip.is_empty()
            );
            let text = match gzip {
                "" => String::from_utf8(reply.body).unwrap(),
                _ => io::read_to_string(flate2::read::GzDecoder::new(&*reply.body)).unwrap(),
            };
            assert_eq!(text.ends_with("# EOF\n"), !accept.is_empty());
            assert_eq!(Scrape::parse(text).target("processes", "nobody"), 0.0);
        }
    }
}

#[test]
fn the_exporter_reports_what_the_kernel_says_of_it() {
    let Some(exporter) = Exporter::start(NO_PROCESS) else {
        return;
    };
    // The first scrape pages in the code that writes it, after memory was measured.
    exporter.scrape();
    let (scrape, process) = (exporter.scrape(), exporter.process());
    let resident = process.status().unwrap().vmrss.unwrap() as f64 * 1024.0;
    assert_near(
        scrape.value("process_resident_memory_bytes", &[]),
        resident,
        0.25,
    );
    assert!(
        (scrape.value("process_open_fds", &[]) - process.fd_count().unwrap() as f64).abs() <= 4.0
    );
    assert_eq!(
        scrape.value(
            "cpucache_build_info",
            &[("version", env!("CARGO_PKG_VERSION"))]
        ),
        1.0
    );
}

#[test]
fn every_address_serves_the_pages_at_their_paths() {
    let launch = Launch::new(r#"targets: [{name: "<b>", comm: no-such-process}]"#);
    let Some(exporter) = launch
        .arg("--web.telemetry-path=/stats")
        .arg("--web.listen-address=:0")
        .start()
    else {
        return;
    };
    let addresses = eventually("two addresses", || {
        Some(logged_addresses(&exporter, "listening on")).filter(|a| a.len() == 2)
    });
    assert!(addresses[0].ip().is_unspecified());
    for address in addresses
        .iter()
        .map(|address| SocketAddr::from(([127, 0, 0, 1], address.port())))
    {
        for (path, status, part) in [
            ("/stats", 200, "cpucache_build_info"),
            ("/metrics", 404, "/stats"),
            ("/healthz", 200, "ok"),
            ("/readyz", 200, "ready"),
            ("/", 200, "<td>&lt;b&gt;<td"),
            ("/", 200, "<td>page_faults<td>page-faults<td>counting"),
        ] {
            let reply = get(connect(address), path, "").unwrap();
            let body = String::from_utf8(reply.body).unwrap();
            assert!(
                reply.status == status && body.contains(part),
                "{path}: {} {body}",
                reply.status
            );
        }
    }
}

#[test]
fn a_port_in_use_and_bad_flags_are_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (arguments, cause) in [
        (
            ["--web.listen-address", &address],
            "Another program has this port",
        ),
        (
            ["--web.listen-address", "10164"],
            "write it like 127.0.0.1:10164",
        ),
        (["--web.telemetry-path", "metrics"], "starts with `/`"),
        (["--web.telemetry-path", "/readyz"], "belongs to a probe"),
        (["--web.config.file", "/no/such/file"], "No such file"),
    ] {
        let message = refusal(&arguments);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn sigusr1_keeps_it_running_and_sigterm_ends_it_despite_an_idle_client() {
    let Some(exporter) = Exporter::start(NO_PROCESS) else {
        return;
    };
    exporter.signal(Signal::USR1);
    exporter.wait_for_log("releasing");
    let _idle = connect(exporter.address());
    assert_eq!(
        exporter
            .scrape()
            .value("cpucache_counter_available", &[("counter", "page_faults")]),
        1.0
    );
    exporter.signal(Signal::TERM);
    assert!(exporter.wait().success());
}

#[test]
fn bad_requests_are_turned_away() {
    let Some(exporter) = Exporter::start(NO_PROCESS) else {
        return;
    };
    let status = |request: &str| {
        let (mut stream, mut line) = (connect(exporter.address()), [0; 12]);
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).into_owned()
    };
    assert_eq!(
        status(&format!("{:x<32768}", "GET /metrics HTTP/1.1\r\ncookie: ")),
        "431"
    );
    assert_eq!(
        status(&format!(
            "{:x<32800}\r\n\r\n",
            "GET /metrics HTTP/1.1\r\ncookie: "
        )),
        "431"
    );
    assert_eq!(
        status("POST /metrics HTTP/1.1\r\ncontent-length: 9999999999\r\n\r\n"),
        "405"
    );
    assert_eq!(status("\0\r\n\r\n"), "400");
    assert_eq!(status("HEAD /metrics HTTP/1.0\r\n\r\n"), "200");
}

#[test]
fn concurrent_scrapes_share_collections() {
    let Some(exporter) = Exporter::start(NO_PROCESS) else {
        return;
    };
    let (address, began) = (exporter.address(), Instant::now());
    let mut bodies: Vec<_> = thread::scope(|scope| {
        let scrapers: Vec<_> = (0..200)
            .map(|_| scope.spawn(|| get(connect(address), "/metrics", "").unwrap()))
            .collect();
        scrapers
            .into_iter()
            .map(|scraper| scraper.join().unwrap().body)
            .collect()
    });
    let most = began.elapsed().as_millis() as usize / 100 + 2;
    assert!(bodies.iter().all(|body| body.ends_with(b"\n")));
    bodies.sort();
    bodies.dedup();
    assert!(
        bodies.len() <= most,
        "{} collections, where there was time for {most}",
        bodies.len()
    );
}

#[test]
fn stalled_clients_neither_multiply_memory_nor_lock_out_a_scraper() {
    let program = Program::new();
    // A long name makes a body of about a megabyte, far more than the sockets hold.
    let target = "t".repeat(100);
    let config = format!("targets: [{{name: {target}, comm: {program}}}]");
    let mut crowd = program.start();
    crowd.send("crowd 1500 sleep 120000");
    let Some(exporter) = Exporter::start(&config) else {
        return;
    };
    let resident = || exporter.process().status().unwrap().vmrss.unwrap() as usize * 1024;
    let body = exporter
        .scrape_until("the crowd", |scrape| {
            scrape.target("processes", &target) > 1500.0
        })
        .text
        .len();
    assert!(body > 700_000, "{body}");
    let (address, before) = (exporter.address(), resident());

    let stall = |request: &[u8]| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        socket.set_read_timeout(Some(patience())).unwrap();
        socket.connect(&address.into()).unwrap();
        let mut stream = TcpStream::from(socket);
        stream.write_all(request).unwrap();
        stream
    };
    let mut stalled = Vec::new();
    for _ in 0..20 {
        // Each round holds a body of its own.
        stalled.extend((0..10).map(|_| stall(b"GET /metrics HTTP/1.1\r\nhost: test\r\n\r\n")));
        stalled
            .last()
            .unwrap()
            .peek(&mut [0])
            .expect("the start of a response");
        thread::sleep(Duration::from_millis(110));
    }
    stalled.extend((0..300).map(|_| stall(b"GET /metrics HTTP/1.1\r\nhos")));

    let scrape = exporter.scrape();
    assert!(scrape.value("cpucache_web_dropped_connections_total", &[]) >= 200.0);
    // A hardware counter gets its series only once it has counted.
    let (growth, body) = (
        resident().saturating_sub(before),
        body.max(scrape.text.len()),
    );
    assert!(
        growth < 12 * body,
        "grew by {growth} bytes, with bodies of {body}"
    );
}
