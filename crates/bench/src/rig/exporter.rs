//! A running cpucache or process-exporter.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::process::Running;
use super::{FOLLOWED, Rig};

/// What Prometheus 2 asks for.
const ACCEPT: &str =
    "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1";

pub struct Exporter {
    pub process: Running,
    pub seconds_to_ready: f64,
    address: SocketAddr,
    client: ureq::Agent,
    /// A page has one line that starts so for each followed process.
    per_process_prefix: &'static str,
}

impl Exporter {
    pub fn cpucache(rig: &Rig, config: &str) -> anyhow::Result<Self> {
        let mut command = Command::new(&rig.options.cpucache);
        command
            .args(["serve", "--config"])
            .arg(rig.file("cpucache.yaml", config)?);
        Self::start(
            rig,
            &mut command,
            "/readyz",
            "cpucache_process_cpu_seconds_total{",
        )
    }

    /// It gives each process named [`FOLLOWED`] its own series.
    pub fn process_exporter(rig: &Rig, flags: &[&str]) -> anyhow::Result<Self> {
        let config = format!("process_names: [{{name: '{{{{.PID}}}}', comm: [{FOLLOWED}]}}]");
        let mut command = Command::new(&rig.options.process_exporter);
        command
            .args(flags)
            .arg("-config.path")
            .arg(rig.file("process-exporter.yaml", &config)?);
        Self::start(rig, &mut command, "/", "namedprocess_namegroup_num_procs{")
    }

    fn start(
        rig: &Rig,
        command: &mut Command,
        ready: &str,
        per_process_prefix: &'static str,
    ) -> anyhow::Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let client = ureq::Agent::new_with_defaults();
        let start = Instant::now();
        let mut process = Running::start(
            command.arg(format!("--web.listen-address={address}")),
            &rig.options.scratch,
        )?;
        process.wait_until(ready, |_| {
            client
                .get(format!("http://{address}{ready}"))
                .call()
                .is_ok()
        })?;
        Ok(Self {
            process,
            seconds_to_ready: start.elapsed().as_secs_f64(),
            address,
            client,
            per_process_prefix,
        })
    }

    /// The body as it was sent. `encoding` is `gzip` or `identity`.
    pub fn scrape(&self, encoding: &str) -> anyhow::Result<Vec<u8>> {
        let request = self.client.get(format!("http://{}/metrics", self.address));
        let mut response = request
            .header("accept", ACCEPT)
            .header("accept-encoding", encoding)
            .call()?;
        let used = response
            .headers()
            .get("content-encoding")
            .map_or(Ok("identity"), |value| value.to_str())?;
        ensure!(
            used == encoding,
            "asked for the encoding {encoding} and got {used}"
        );
        Ok(response.body_mut().with_config().read_to_vec()?)
    }

    /// Fetches a path, and discards the body.
    pub fn get(&self, path: &str) -> anyhow::Result<()> {
        let request = self.client.get(format!("http://{}{path}", self.address));
        request.call()?.body_mut().read_to_vec()?;
        Ok(())
    }

    pub fn page(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8(self.scrape("identity")?)?)
    }

    /// The sum of these unlabelled series.
    pub fn sum(&self, names: &[&str]) -> anyhow::Result<f64> {
        let page = self.page()?;
        let value = |name| {
            page.lines().find_map(|line| {
                line.strip_prefix(name)?
                    .strip_prefix(' ')?
                    .parse::<f64>()
                    .ok()
            })
        };
        names
            .iter()
            .map(|name| value(*name).with_context(|| format!("the page has no {name}")))
            .sum()
    }

    /// Likewise, from a collection that no earlier scrape shares.
    pub fn current_sum(&self, names: &[&str]) -> anyhow::Result<f64> {
        sleep(Duration::from_millis(120));
        self.sum(names)
    }

    /// Makes sure that it does the work that it is timed for.
    pub fn expect_processes(&self, count: usize) -> anyhow::Result<()> {
        let found = self
            .page()?
            .lines()
            .filter(|line| line.starts_with(self.per_process_prefix))
            .count();
        ensure!(
            found == count,
            "the page has {found} of {}..}}, not {count}",
            self.per_process_prefix
        );
        Ok(())
    }
}
