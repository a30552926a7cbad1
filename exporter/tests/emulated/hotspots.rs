//! `hotspots`, `why` and the pprof endpoint, on cache misses whose number and place are known.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use flate2::read::GzDecoder;
use prost::Message;
use serde_json::Value;

use crate::chase::Chase;
use crate::machine::*;
use crate::support::*;

/// Most of the time is in `burn`. `load` always misses, since the set is 16 times the LLC.
const WORK: &str = "set 65536 repeat 20 [ burn 3000000 load 150000 random 60000 ]";
const LOAD_MISSES: f64 = 20.0 * 150_000.0;

fn json(words: &str, command: &[String]) -> Value {
    let output = cpucache().args(words.split(' ')).args(command).run();
    serde_json::from_str(&stdout_of(output)).unwrap()
}

/// The count of the function whose own code, or code inlined into it, the samples were in.
fn count(ranking: &Value, function: &str) -> f64 {
    let lines = ranking["lines"].as_array().unwrap().iter();
    let is_in_it = |line: &&Value| {
        let mut names = line["callers"]
            .as_array()
            .unwrap()
            .iter()
            .chain([&line["function"]]);
        names.any(|name| name == &format!("chase::work::{function}"))
    };
    lines
        .filter(is_in_it)
        .map(|line| line["count"].as_f64().unwrap())
        .sum()
}

#[test]
#[ignore = "needs an emulated PMU"]
fn the_function_that_misses_is_first_and_its_count_is_true() {
    if !runs_on(&[ZEN4, ICE_LAKE]) {
        return;
    }
    let work = Chase::command("work", WORK);
    let misses = json("hotspots --json -n 100 --", &work);
    let (load, random) = (count(&misses, "load"), count(&misses, "random"));
    println!(
        "load {load}, random {random}, {} {}",
        misses["taken"], misses["warnings"]
    );
    assert_eq!(misses["event"], "llc_miss");
    assert_eq!(misses["precision"], "may_skid");
    assert_near(load, LOAD_MISSES, 0.05);
    assert!(count(&misses, "burn") < 0.01 * load);

    let time = json("hotspots --json -e cpu-clock --", &work);
    assert_eq!(time["functions"][0]["function"], "chase::work::burn");

    let event = if is_amd() { "r4843:u" } else { "r20d1:u" };
    let record = format!("record -N -B -o /tmp/perf.data -e {event} -c 10007");
    stdout_of(
        Command::new("perf")
            .args(record.split(' '))
            .args(&work)
            .run(),
    );
    let script = stdout_of(
        Command::new("perf")
            .args(["script", "-i", "/tmp/perf.data", "-F", "ip,sym"])
            .run(),
    );
    let share_by_perf = script.matches("work::load").count() as f64 / script.lines().count() as f64;
    println!("perf gives load {share_by_perf}");
    assert_near(load / (load + random), share_by_perf, 0.05);
}

const TWO_CPUS: &str = "zen4,cpus=2";
/// It fits in the LLC, but not in L2.
const VICTIM: &str = "pin 0 set 1024 for 60000 [ load 1000 burn 2000 ]";
const NEIGHBOUR: &str = "pin 1 set 8192 for 600000 [ store 10000 ]";

/// As an ordinary user, `why` does not spend the time that loading the eBPF programs takes here.
fn why(user: u32, command: &[String]) -> Value {
    let mut why = cpucache();
    why.uid(user)
        .args(["why", "--json", "-d", "0.5", "--"])
        .args(command);
    let answer: Value = serde_json::from_str(&stdout_of(why.run())).unwrap();
    println!(
        "{} {} {}",
        answer["causes"], answer["measured"], answer["not_measured"]
    );
    answer
}

#[test]
#[ignore = "needs an emulated PMU"]
fn why_tells_the_causes_apart() {
    if !runs_on(&[TWO_CPUS]) {
        return;
    }
    fs::write("/proc/sys/kernel/perf_event_paranoid", "2").unwrap();
    let cause =
        |steps: &str| why(NOBODY, &Chase::command("subject", steps))["causes"][0]["cause"].clone();
    assert_eq!(
        cause("set 16384 for 9000 [ load 1000 burn 10000 ]"),
        "working_set_too_large"
    );
    assert_eq!(cause("for 9000 [ burn 100000 ]"), "not_the_cache");

    let mut other = Chase::start("other", "pin 0");
    other.send("for 600000 [ burn 100000 ]");
    assert_eq!(cause("pin 0 for 9000 [ burn 100000 ]"), "too_few_cpus");
    drop(other);

    // With huge pages, the victim would hold more memory than the LLC does.
    let huge_pages = "/sys/kernel/mm/transparent_hugepage/enabled";
    fs::write(huge_pages, "never").unwrap();
    let victim = Chase::command("victim", VICTIM);
    let blames_a_neighbour = || {
        why(NOBODY, &victim)["causes"]
            .to_string()
            .contains("noisy_neighbour")
    };
    assert!(!blames_a_neighbour());
    let mut neighbour = Chase::start("neighbour", "pin 1");
    neighbour.send(NEIGHBOUR);
    assert!(blames_a_neighbour());
    if is_long() {
        assert_eq!(
            why(0, &victim)["measured"]["neighbours"][0]["name"],
            "neighbour"
        );
    }
    fs::write(huge_pages, "always").unwrap();
}

/// Skylake has four counters, which the exporter's cache events fill.
#[test]
#[ignore = "needs an emulated PMU"]
fn profiles_and_the_exporters_counts_are_true_at_the_same_time() {
    if !long_runs_on(&[SKYLAKE]) {
        return;
    }
    let config =
        "{profiling: {enabled: true}, targets: [{name: '{{comm}}', comm: [beside, served]}]}";
    let exporter = Exporter::start(config).unwrap();
    let beside = json("hotspots --json -n 100 --", &Chase::command("beside", WORK));
    assert_near(count(&beside, "load"), LOAD_MISSES, 0.05);

    let mut served = Chase::start("served", "set 16384");
    let url = exporter.url("/debug/pprof/profile?seconds=12&target=served");
    let request = thread::spawn(move || {
        http()
            .get(url)
            .call()
            .unwrap()
            .body_mut()
            .read_to_vec()
            .unwrap()
    });
    thread::sleep(Duration::from_secs(1));
    served.run("every 7 1400 [ load 2000 ]");
    let misses = 1400.0 * 2000.0;

    let mut bytes = Vec::new();
    GzDecoder::new(&*request.join().unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    let samples = Pprof::decode(&*bytes).unwrap().samples;
    let profiled: u64 = samples.iter().flat_map(|sample| &sample.values).sum();
    let labels = [("target", "served"), ("level", "llc"), ("kind", "miss")];
    let exported = exporter
        .scrape()
        .value("cpucache_target_reads_total", &labels);
    println!("profiled {profiled}, exported {exported}");
    assert_near(profiled as f64, misses, 0.15);
    assert_near(exported, misses, 0.15);
}

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "2")]
    samples: Vec<PprofSample>,
}

#[derive(Message)]
struct PprofSample {
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
}
