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

/// Most of the time is in `burn`. `load` always misses, since the set is 16 times the LLC. A sample is about 100,000
/// misses, so the one at the edge of a phase moves the count by much less than the tests allow.
const WORK: &str = "set 65536 repeat 10 [ burn 30000000 load 1500000 random 600000 ]";
const LOAD_MISSES: f64 = 10.0 * 1_500_000.0;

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
    let report = "report -i /tmp/perf.data --stdio --quiet --sort sym";
    let report = stdout_of(Command::new("perf").args(report.split(' ')).run());
    let row = report.lines().find(|row| row.contains("work::load"));
    let percent = row.and_then(|row| row.split('%').next()?.trim().parse::<f64>().ok());
    let share_by_perf = percent.unwrap_or_else(|| panic!("{report}")) / 100.0;
    println!("perf gives load {share_by_perf}");
    assert_near(load / (load + random), share_by_perf, 0.05);
}

const TWO_CPUS: &str = "zen4,cpus=2";
/// It fits in the LLC, but not in L2.
const VICTIM: &str = "pin 0 set 1024 for 60000 [ load 1000 burn 2000 ]";
const NEIGHBOUR: &str = "pin 1 set 8192 for 600000 [ store 10000 ]";

/// As an ordinary user, `why` does not spend the time that loading the eBPF programs takes here.
fn why(user: u32, seconds: &str, command: &[String]) -> Value {
    let mut why = cpucache();
    why.uid(user)
        .args(["why", "--json", "-d", seconds, "--"])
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
    let cause = |steps: &str| {
        why(NOBODY, "0.5", &Chase::command("subject", steps))["causes"][0]["cause"].clone()
    };
    assert_eq!(
        cause("set 16384 for 9000 [ load 1000 burn 10000 ]"),
        "working_set_too_large"
    );
    assert_eq!(cause("for 9000 [ burn 100000 ]"), "not_the_cache");
    assert_eq!(cause("contend 1 9000"), "false_sharing");
    assert_eq!(cause("contend 0 9000"), "true_sharing");

    let mut other = Chase::start("other", "pin 0");
    other.send("for 600000 [ burn 100000 ]");
    assert_eq!(cause("pin 0 for 9000 [ burn 100000 ]"), "too_few_cpus");
    drop(other);

    // With huge pages, the victim would hold more memory than the LLC does.
    let huge_pages = "/sys/kernel/mm/transparent_hugepage/enabled";
    fs::write(huge_pages, "never").unwrap();
    let victim = Chase::command("victim", VICTIM);
    let blames_a_neighbour = || {
        why(NOBODY, "0.5", &victim)["causes"]
            .to_string()
            .contains("noisy_neighbour")
    };
    assert!(!blames_a_neighbour());
    let mut neighbour = Chase::start("neighbour", "pin 1");
    neighbour.send(NEIGHBOUR);
    assert!(blames_a_neighbour());
    fs::write(huge_pages, "always").unwrap();
}

/// The victim has more memory than the LLC holds, so only the way its misses follow the neighbour can tell.
#[test]
#[ignore = "needs an emulated PMU"]
fn as_root_why_names_the_neighbour_that_evicts_a_large_victim() {
    if !runs_on(&[TWO_CPUS]) {
        return;
    }
    let mut innocent = Chase::start("innocent", "pin 1 set 16");
    innocent.send("every 20 100000 [ load 6000 ]");
    let mut neighbour = Chase::start("neighbour", "pin 1 set 32768");
    // The eBPF programs take a few of the guest's seconds to load, so its bursts go on for longer than the run.
    neighbour.send("repeat 100 [ sleep 3000 every 20 300 [ store 30000 ] ]");
    // The work is a child's, whose name another process has too.
    let work = Chase::command(
        "innocent",
        "pin 0 set 16384 set 2048 load 32768 every 20 100000 [ random 10000 burn 100000 ]",
    );
    let victim = [
        "sh".into(),
        "-c".into(),
        format!("{}; true", work.join(" ")),
    ];
    let answer = why(0, "30", &victim);
    let mut causes = answer["causes"].as_array().unwrap().iter();
    let cause = causes.find(|it| it["cause"] != "too_few_cpus").unwrap();
    assert_eq!(cause["cause"], "noisy_neighbour");
    let neighbours = answer["measured"]["neighbours"].as_array().unwrap();
    assert_eq!(neighbours[0]["name"], "neighbour");
    assert!(
        neighbours[1..]
            .iter()
            .all(|it| it["interference_share"] == 0.0)
    );
}

/// Skylake has four counters, which the exporter's cache events fill.
#[test]
#[ignore = "needs an emulated PMU"]
fn profiles_and_the_exporters_counts_are_true_at_the_same_time() {
    if !runs_on(&[SKYLAKE]) {
        return;
    }
    let config =
        "{profiling: {enabled: true}, targets: [{name: '{{comm}}', comm: [beside, served]}]}";
    let exporter = Exporter::start(config).unwrap();
    let beside = json("hotspots --json -n 100 --", &Chase::command("beside", WORK));
    assert_near(count(&beside, "load"), LOAD_MISSES, 0.05);

    // `hotspots` has displaced the exporter's counters, which then share the PMU for some seconds.
    thread::sleep(Duration::from_secs(8));
    let mut served = Chase::start("served", "set 16384");
    let before = exporter.scrape();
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
    let after = exporter.scrape();
    let exported = |level| {
        let labels = [("target", "served"), ("level", level), ("kind", "miss")];
        let total = |scrape: &Scrape| scrape.sum("cpucache_target_reads_total", &labels);
        total(&after) - total(&before)
    };
    println!(
        "profiled {profiled}, exported {:?}",
        ["l1", "l2", "llc"].map(exported)
    );
    assert_near(profiled as f64, misses, 0.05);
    assert_near(exported("llc"), misses, 0.001);
    assert_near(exported("l2"), misses, 0.1);
    assert_near(exported("l1"), misses, 0.1);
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
