//! The throughput that a busy server loses.

use std::net::TcpStream;
use std::process::Command;

use anyhow::Context;
use cpucache_pmu::table::grouped;

use crate::compare::interleave;
use crate::rig::Rig;
use crate::rig::exporter::Exporter;
use crate::rig::process::{Running, output};
use crate::table::{Row, Unit};

const ROUNDS: usize = 20;
const BATCHES: usize = 2;

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &rig.cpu.to_string()]).arg(&rig.options.redis_server);
    let mut server = Running::start(command.args(["--bind", "127.0.0.1", "--save", ""]), &rig.options.scratch)?;
    server.wait_until("Redis", |_| TcpStream::connect("127.0.0.1:6379").is_ok())?;

    let everything = rig.config("- {name: '{{comm}}', cgroup: [/]}");
    let found = interleave(rig.rounds(ROUNDS), &[everything], |config| {
        let _exporter = config.map(|config| Exporter::cpucache(rig, config)).transpose()?;
        (0..BATCHES).map(|_| seconds_per_request(rig)).collect()
    })?;
    let work =
        format!("Throughput that Redis loses, of {} GETs a second", grouped((1e-3 / found.baseline) as u64 * 1000));
    let lost = found.added[0] / (found.baseline + found.added[0]);
    Ok(vec![Row::new(work, Unit::Share, lost).noise(found.noise / found.baseline).at_most(0.01)])
}

fn seconds_per_request(rig: &Rig) -> anyhow::Result<f64> {
    let mut client = Command::new(rig.options.redis_server.with_file_name("redis-benchmark"));
    let csv = output(client.args(["-h", "127.0.0.1", "-t", "get", "-c", "50", "-n", "25000", "--csv"]))?;
    let rate = csv.lines().find_map(|line| line.strip_prefix("\"GET\",\"")?.split('"').next()?.parse::<f64>().ok());
    Ok(1.0 / rate.with_context(|| format!("no rate in {csv}"))?)
}
