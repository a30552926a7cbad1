//! OTLP pushes, to a receiver that can misbehave. tests/system/otlp has a real Collector.

mod receiver;

use std::collections::BTreeSet;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;

use self::receiver::{Answer, Export, Protocol, Receiver};
use crate::http::pki::Authority;
use crate::support::*;

const BOTH: [Protocol; 2] = [Protocol::Http, Protocol::Grpc];

/// Follows `program` in the target `t`. `more` holds further keys of the `otlp` block.
fn config(program: &Program, receiver: &Receiver, more: &str) -> String {
    let Receiver {
        address, protocol, ..
    } = receiver;
    let scheme = if more.contains("ca_file") {
        "https"
    } else {
        "http"
    };
    exact(&format!(
        "targets: [{{name: t, comm: {program}}}]\nkeep_exited: 1s\n\
         otlp: {{endpoint: '{scheme}://{address}', protocol: {protocol:?}, {more}}}"
    ))
}

fn pushes(scrape: &Scrape, result: &str) -> f64 {
    scrape.value("cpucache_otlp_pushes_total", &[("result", result)])
}

#[test]
fn the_variables_alone_push_what_a_scrape_shows() {
    for (protocol, name, compression, path) in [
        (Protocol::Http, "", "", "/v1/metrics"),
        (
            Protocol::Grpc,
            "grpc",
            "none",
            "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        ),
    ] {
        let (program, receiver) = (
            Program::new(),
            Receiver::start(protocol, Answer::Accept, None),
        );
        let launch = Launch::new(&exact(&format!("targets: [{{name: t, comm: {program}}}]")))
            .env(
                "OTEL_EXPORTER_OTLP_ENDPOINT",
                format!("http://{}", receiver.address),
            )
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", name)
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=a%20b")
            .env("OTEL_RESOURCE_ATTRIBUTES", "k8s.node.name=n1")
            .env("OTEL_METRIC_EXPORT_INTERVAL", "200");
        let Some(exporter) = launch.start() else {
            return;
        };
        let mut workload = program.start();
        let faults = workload.run("touch 5000").faults;
        let has_faults = |now: &Scrape| now.faults("t") > 0.0;
        exporter.scrape_until("a push", |scrape| {
            has_faults(scrape) && pushes(scrape, "success") > 0.0
        });

        let series = |all: &Scrape| -> BTreeSet<_> {
            let mut samples = all.samples.clone();
            samples
                .iter_mut()
                .for_each(|sample| _ = sample.labels.remove("node"));
            samples
                .into_iter()
                .map(|sample| (sample.name, sample.labels))
                .collect()
        };
        // A hardware counter gets its series only once it has counted.
        let (export, scraped) =
            eventually("a push between two scrapes with the same series", || {
                let before = series(&exporter.scrape());
                receiver.answer(Answer::Accept);
                let export = receiver.wait_for(2).remove(1);
                (series(&exporter.scrape()) == before).then_some((export, before))
            });
        assert_eq!(series(&export.points), scraped);
        assert!(
            export
                .points
                .samples
                .iter()
                .all(|sample| sample.label("node") == "n1")
        );
        export.points.assert_faults(
            export.points.process("page_faults_total", workload.pid()),
            near(faults, 0.01),
        );
        assert_eq!(
            (export.path.as_str(), export.headers["x-tenant"].as_bytes()),
            (path, &b"a b"[..])
        );
        assert_eq!(
            export.headers.values().any(|value| value == "gzip"),
            compression.is_empty()
        );
        assert_eq!(
            export.resource["service.instance.id"],
            format!("n1:{}", exporter.address().port())
        );
    }
}

#[test]
fn an_outage_is_counted_and_logged_once_and_loses_nothing() {
    for protocol in BOTH {
        let (program, receiver) = (
            Program::new(),
            Receiver::start(protocol, Answer::HangUp, None),
        );
        let more = "interval: 100ms, timeout: 200ms";
        let Some(exporter) = Exporter::start(&config(&program, &receiver, more)) else {
            return;
        };
        let descriptors = exporter.process().fd_count().unwrap();
        let mut workload = program.start();
        let faults = workload.run("touch 5000").faults;
        // A scrape may share the collection of a push from before the process began.
        exporter.scrape_until("the process", |now| now.process_series(&[]) == 1);
        drop(workload);
        for answer in [Answer::HangUp, Answer::Busy(0), Answer::Stall] {
            receiver.answer(answer);
            receiver.wait_for(4);
        }
        let scrape = exporter.scrape();
        assert!(pushes(&scrape, "failure") >= 8.0 && pushes(&scrape, "success") == 0.0);
        assert!(
            exporter.process().fd_count().unwrap() <= descriptors + 3,
            "stalled connections stay open"
        );

        receiver.answer(Answer::Accept);
        exporter.wait_for_log("succeed again");
        let gone = |points: &Scrape| {
            points
                .select("cpucache_process_page_faults_total", &[])
                .is_empty()
        };
        let export = receiver.find("the process to expire", |export| gone(&export.points));
        export
            .points
            .assert_faults(export.points.faults("t"), near(faults, 0.01));
        assert_eq!(exporter.log().matches("cannot push").count(), 1);
    }
}

#[test]
fn a_busy_receiver_gets_the_same_request_again_when_it_asked() {
    let (program, receiver) = (
        Program::new(),
        Receiver::start(Protocol::Http, Answer::Busy(1), None),
    );
    let Some(exporter) = Exporter::start(&config(&program, &receiver, "interval: 1h")) else {
        return;
    };
    let exports = receiver.wait_for(2);
    assert_eq!(exports[0].taken, exports[1].taken);
    assert!(exports[1].arrived - exports[0].arrived >= Duration::from_secs(1));
    receiver.answer(Answer::Accept);
    let scrape = exporter.scrape_until("the push", |scrape| pushes(scrape, "success") == 1.0);
    assert!(scrape.value("cpucache_otlp_retries_total", &[]) >= 2.0);
}

#[test]
fn no_signal_cuts_short_the_pause_that_the_receiver_asked_for() {
    let program = Program::new();
    let receiver = Receiver::start(Protocol::Http, Answer::Busy(600), None);
    let config = config(&program, &receiver, "interval: 100ms");
    let Some(exporter) = Exporter::start(&config) else {
        return;
    };
    exporter.wait_for_log("cannot push");
    assert!(exporter.reload(&config).contains("reloaded"));
    // Time for a push that should not come.
    (0..3).for_each(|_| drop(exporter.scrape()));
    exporter.signal(Signal::TERM);
    assert!(exporter.wait().success());
    assert_eq!(receiver.exports().len(), 1);
    assert!(exporter.log().contains("no last push"));
}

#[test]
fn a_process_has_its_last_counts_pushed_whatever_the_interval_and_then_its_series_end() {
    let program = Program::new();
    let receiver = Receiver::start(Protocol::Grpc, Answer::Accept, None);
    let mut workload = program.start();
    let config = config(&program, &receiver, "interval: 1500ms")
        .replace("keep_exited: 1s", "keep_exited: 10ms");
    let Some(exporter) = Exporter::start(&config) else {
        return;
    };
    receiver.wait_for(1);
    let pid = workload.pid();
    workload.run("touch 5000");
    drop(workload);

    const FAULTS: &str = "cpucache_process_page_faults_total";
    let ends_it = |export: &Export| export.ended.iter().any(|point| point.name == FAULTS);
    let ending = receiver.find("the series to end", ends_it);
    assert!(ending.points.select(FAULTS, &[]).is_empty());
    let exports = receiver.exports();
    let last = exports.iter().rfind(|it| it.taken < ending.taken).unwrap();
    assert!(last.points.process("page_faults_total", pid) >= 5000.0);
    assert!(
        exporter
            .scrape()
            .value("cpucache_otlp_sent_bytes_total", &[])
            > 1000.0
    );
}

#[test]
fn a_rejection_is_not_retried_and_shows_no_secret() {
    for (protocol, answer) in BOTH
        .into_iter()
        .flat_map(|p| [(p, Answer::Unauthorized), (p, Answer::RejectOnePoint)])
    {
        let (program, receiver) = (Program::new(), Receiver::start(protocol, answer, None));
        let more = "interval: 1h, headers: {authorization: Bearer s3cret}";
        let Some(exporter) = Exporter::start(&config(&program, &receiver, more)) else {
            return;
        };
        let scrape = exporter.scrape_until("the push", |scrape| pushes(scrape, "failure") == 1.0);
        let [export] = &receiver.exports()[..] else {
            panic!("it was retried")
        };
        let (rejected, cause) = match answer {
            Answer::Unauthorized => (export.points.samples.len(), "unknown: *** ***"),
            _ => (1, "too old"),
        };
        assert_eq!(
            scrape.value("cpucache_otlp_points_total", &[("result", "rejected")]),
            rejected as f64
        );
        assert!(exporter.wait_for_log("cannot push").contains(cause));
        assert!(
            ![exporter.log(), scrape.text, exporter.get("/").1]
                .concat()
                .contains("s3cret")
        );
    }
}

#[test]
#[expect(
    deprecated,
    reason = "the builders that take rustls's default provider"
)]
fn tls_checks_the_receiver_and_presents_a_certificate() {
    let (Some(authority), Some(stranger)) = (Authority::new(), Authority::new()) else {
        return;
    };
    authority.issue("client", "DNS:exporter");
    for protocol in BOTH {
        let verifier = WebPkiClientVerifier::builder(authority.roots())
            .build()
            .unwrap();
        let tls = ServerConfig::builder().with_client_cert_verifier(verifier);
        let mut tls = tls
            .with_single_cert(authority.chain("server"), authority.key("server"))
            .unwrap();
        tls.alpn_protocols = vec![if protocol == Protocol::Grpc {
            b"h2".into()
        } else {
            b"http/1.1".into()
        }];
        let (program, receiver) = (
            Program::new(),
            Receiver::start(protocol, Answer::Accept, Some(tls)),
        );

        let [ca, cert, key] =
            ["trusted.crt", "client.crt", "client.key"].map(|file| authority.path(file));
        std::fs::copy(stranger.path("ca.crt"), &ca).unwrap();
        let more =
            format!("interval: 100ms, ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?}");
        let Some(exporter) = Exporter::start(&config(&program, &receiver, &more)) else {
            return;
        };
        assert!(exporter.wait_for_log("cannot push").contains("certificate"));
        assert!(receiver.exports().is_empty());
        std::fs::copy(authority.path("ca.crt"), &ca).unwrap();
        receiver.wait_for(1);
    }
}

#[test]
fn sigterm_makes_a_last_push_but_does_not_wait_for_ever() {
    for answer in [Answer::Accept, Answer::Stall] {
        let (program, receiver) = (
            Program::new(),
            Receiver::start(Protocol::Grpc, answer, None),
        );
        let config = config(&program, &receiver, "interval: 1h, timeout: 1h");
        let Some(exporter) = privileged().then(|| {
            Launch::new(&config)
                .without_address()
                .arg("--web.disable")
                .spawn()
        }) else {
            return;
        };
        receiver.wait_for(1);
        let faults = program.start().run("touch 5000").faults;
        exporter.signal(Signal::TERM);
        assert!(exporter.wait().success());
        let last = &receiver.wait_for(2)[1].points;
        last.assert_faults(last.faults("t"), near(faults, 0.01));
        assert!(!exporter.log().contains("listening on"));
    }
}

#[test]
fn a_reload_moves_the_pushes_or_ends_them() {
    let program = Program::new();
    let [old, new] = BOTH.map(|protocol| Receiver::start(protocol, Answer::Accept, None));
    let Some(exporter) = Exporter::start(&config(&program, &old, "interval: 100ms")) else {
        return;
    };
    assert!(
        exporter
            .reload(&config(&program, &new, "ca_file: /no/such/file"))
            .contains("cannot reload")
    );
    old.answer(Answer::Accept);
    old.wait_for(2);
    exporter.reload(&config(&program, &new, "interval: 100ms"));
    new.wait_for(1);
    exporter.reload("targets: [{name: t, comm: nothing}]");
    exporter.scrape_until("OTLP to be off", |scrape| {
        !scrape.text.contains("cpucache_otlp_")
    });
}
