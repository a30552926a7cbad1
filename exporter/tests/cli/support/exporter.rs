//! A real `cpucache serve` on a port of its own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Scrape, binary, eventually, exact, isolated, patience, poll, privileged};

/// Scrapes less than 100 ms apart share a collection.
const COLLECTION_GAP: Duration = Duration::from_millis(110);

/// A client that uses no proxy and takes any status as an answer.
pub fn http() -> ureq::Agent {
    ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(patience()))
        .build()
        .into()
}

/// An exporter that is yet to start.
pub struct Launch {
    command: Command,
    folder: TempDir,
    address: Option<String>,
}

impl Launch {
    /// An empty configuration gives no `--config`.
    pub fn new(config: &str) -> Self {
        Self::under(&[], config)
    }

    /// Runs it through a command that ends by executing its arguments, such as `setpriv` or `prlimit`.
    pub fn under(wrapper: &[&str], config: &str) -> Self {
        let binary = binary();
        let words = [wrapper, &[&binary, "serve"]].concat();
        let mut command = isolated(words[0]);
        command.args(&words[1..]);
        let folder = tempfile::tempdir().unwrap();
        if !config.is_empty() {
            let path = folder.path().join("config.yaml");
            fs::write(&path, config).unwrap();
            command.arg("--config").arg(path);
        }
        Self {
            command,
            folder,
            address: Some("127.0.0.1:0".to_owned()),
        }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn address(self, address: impl ToString) -> Self {
        Self {
            address: Some(address.to_string()),
            ..self
        }
    }

    /// For `--web.disable`.
    pub fn without_address(self) -> Self {
        Self {
            address: None,
            ..self
        }
    }

    /// Starts it and waits until it is ready. Without privileges, it announces a skip.
    pub fn start(self) -> Option<Exporter> {
        let exporter = privileged().then(|| self.spawn())?;
        eventually("/readyz", || {
            (exporter.get("/readyz").0 == 200).then_some(())
        });
        *exporter.last_scrape.lock().unwrap() = Instant::now();
        Some(exporter)
    }

    /// Starts it and waits for nothing.
    pub fn spawn(mut self) -> Exporter {
        let log = File::create(self.folder.path().join("log")).unwrap();
        self.command.args(
            self.address
                .iter()
                .flat_map(|address| ["--web.listen-address", address]),
        );
        let child = self
            .command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Exporter {
            pid: child.id(),
            child: child.into(),
            folder: self.folder,
            last_scrape: Instant::now().into(),
        }
    }
}

/// A running exporter. It is killed when dropped, and its log is shown if the test failed.
pub struct Exporter {
    pid: u32,
    child: Mutex<Child>,
    folder: TempDir,
    last_scrape: Mutex<Instant>,
}

impl Exporter {
    /// See [`Launch::start`].
    pub fn start(config: &str) -> Option<Self> {
        Launch::new(config).start()
    }

    /// Starts one that never skips a read, so that counts are exact however busy other tests keep the machine.
    pub fn exact(config: &str) -> Option<Self> {
        Self::start(&exact(config))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn process(&self) -> procfs::process::Process {
        procfs::process::Process::new(self.pid as i32).unwrap()
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.path().join("config.yaml")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into_owned()
    }

    /// Waits for the first line of the log that holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_line(0, text)
    }

    #[track_caller]
    fn wait_for_line(&self, skipped_bytes: usize, text: &str) -> String {
        eventually(&format!("`{text}` in the log"), || {
            let (status, log) = (self.status(), self.log());
            let line = log[skipped_bytes..]
                .split_inclusive('\n')
                .find(|it| it.ends_with('\n') && it.contains(text));
            assert!(
                line.is_some() || status.is_none(),
                "the exporter ended before it logged `{text}`: {status:?}"
            );
            line.map(|line| line.trim_end().to_owned())
        })
    }

    /// Waits until it listens.
    pub fn address(&self) -> SocketAddr {
        let line = self.wait_for_log("listening on ");
        let address = line
            .split_once("listening on ")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap();
        address
            .rsplit("://")
            .next()
            .unwrap()
            .split('/')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    /// The status and the body, which must be valid UTF-8.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = http().get(self.url(path)).call().unwrap();
        let body = response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_vec()
            .unwrap();
        (response.status().as_u16(), String::from_utf8(body).unwrap())
    }

    /// A scrape that holds all that happened before this call, provided that nobody else scrapes or pushes.
    pub fn scrape(&self) -> Scrape {
        let mut last = self.last_scrape.lock().unwrap();
        thread::sleep(COLLECTION_GAP.saturating_sub(last.elapsed()));
        let (status, body) = self.get("/metrics");
        *last = Instant::now();
        assert_eq!(status, 200, "{body}");
        Scrape::parse(body)
    }

    #[track_caller]
    pub fn scrape_until(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Scrape {
        poll(|| Some(self.scrape()).filter(&holds)).unwrap_or_else(|| {
            panic!(
                "gave up waiting for {what} in:\n{}",
                self.scrape().excerpt("cpucache_")
            )
        })
    }

    pub fn signal(&self, signal: Signal) {
        assert_eq!(self.status(), None, "the exporter has ended");
        kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal).unwrap();
    }

    /// Replaces the configuration, sends SIGHUP, and returns the line of the log that tells how the reload went.
    pub fn reload(&self, config: &str) -> String {
        fs::write(self.config_path(), config).unwrap();
        let logged = self.log().len();
        self.signal(Signal::HUP);
        self.wait_for_line(logged, "reload")
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    pub fn wait(&self) -> ExitStatus {
        eventually("the exporter to end", || self.status())
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        let child = self.child.get_mut().unwrap();
        _ = child.kill();
        _ = child.wait();
        if thread::panicking() {
            eprintln!("the exporter's log:\n{}", self.log());
        }
    }
}
