//! Probes, scrapes and SIGTERM are answered while something else is blocked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::{NO_PROCESS, connect, get};
use crate::logging::listening_port;
use crate::support::*;

#[track_caller]
fn assert_all_answered(address: SocketAddr) {
    for path in ["/healthz", "/metrics", "/readyz"] {
        let reply = get(connect(address), path, "").unwrap();
        assert_eq!(reply.status, 200, "{path}");
    }
}

fn replace_with_fifo(path: &Path) {
    let fifo = path.with_extension("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    fs::rename(fifo, path).unwrap();
}

/// The writing end of a FIFO, if somebody has begun to read it. The reader is blocked for as long as this is open.
fn hold_reader(fifo: &Path) -> Option<File> {
    File::options()
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(fifo)
        .ok()
}

#[test]
fn a_full_standard_error_blocks_nothing() {
    if !privileged() {
        return;
    }
    let (_unread, mut pipe) = io::pipe().unwrap();
    let capacity = rustix::pipe::fcntl_getpipe_size(&pipe).unwrap();
    pipe.write_all(&vec![b'\n'; capacity]).unwrap();
    let redirect = format!(
        "exec \"$@\" 2>/proc/{}/fd/{}",
        std::process::id(),
        pipe.as_raw_fd()
    );
    let exporter = Launch::under(&["sh", "-c", &redirect, "sh"], NO_PROCESS).spawn();
    let port = eventually("a port", || listening_port(exporter.pid()));
    let address = SocketAddr::from(([127, 0, 0, 1], port));
    assert_all_answered(address);

    fs::write(exporter.config_path(), "targets: oops").unwrap();
    exporter.signal(Signal::HUP);
    eventually("the reload to fail", || {
        let body = get(connect(address), "/metrics", "").unwrap().body;
        let scrape = Scrape::parse(String::from_utf8(body).unwrap());
        (scrape.value("cpucache_config_last_reload_successful", &[]) == 0.0).then_some(())
    });
    assert_all_answered(address);
    exporter.signal(Signal::TERM);
    assert!(exporter.wait().success());
}

#[test]
fn a_reload_that_never_ends_blocks_nothing() {
    let Some(exporter) = Exporter::start(NO_PROCESS) else {
        return;
    };
    replace_with_fifo(&exporter.config_path());
    exporter.signal(Signal::HUP);
    let _writer = eventually("the reload", || hold_reader(&exporter.config_path()));
    assert_all_answered(exporter.address());
    exporter.signal(Signal::TERM);
    assert!(exporter.wait().success());
}

#[test]
fn a_web_configuration_that_cannot_be_read_again_blocks_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("web.yaml");
    fs::write(&path, "{}").unwrap();
    let launch = Launch::new(NO_PROCESS).arg("--web.config.file").arg(&path);
    let Some(exporter) = launch.start() else {
        return;
    };
    replace_with_fifo(&path);
    let _writer = eventually("the file to be read again", || {
        assert_eq!(exporter.get("/healthz").0, 200);
        hold_reader(&path)
    });
    assert_all_answered(exporter.address());
}

#[test]
fn idle_clients_cannot_use_up_the_descriptors() {
    let Some(unlimited) = Exporter::start(NO_PROCESS) else {
        return;
    };
    // What it needs depends on the number of CPUs.
    let limit = unlimited.process().fd_count().unwrap() + 150;
    let nofile = format!("--nofile={limit}");
    let wrapper = [
        "prlimit",
        &nofile,
        "setpriv",
        "--bounding-set=-sys_resource",
    ];
    let exporter = Launch::under(&wrapper, NO_PROCESS).start().unwrap();
    let address = exporter.address();
    let _idle: Vec<TcpStream> = (0..200).map(|_| connect(address)).collect();

    // A client that merely timed out is not counted as dropped.
    let scrape = exporter.scrape();
    assert_eq!(scrape.value("process_max_fds", &[]), limit as f64);
    assert!(scrape.value("cpucache_web_dropped_connections_total", &[]) >= 50.0);
    assert!(exporter.reload(NO_PROCESS).contains("reloaded"));
    assert!(!exporter.log().contains("cannot accept"));
}
