//! The cache columns of `stat` and `top`, against work whose stalls and fills are known.

use std::fs;

use serde_json::Value;

use crate::chase::Chase;
use crate::machine::*;
use crate::support::*;

const LOADS: f64 = 400_000.0;
/// The emulated machine's price of a load from memory, and its size of a line.
const STALL_CYCLES: f64 = 200.0;
const LINE_BYTES: f64 = 64.0;

/// Its exit status, and its standard output.
fn stat(flags: &str, kibibytes: u32) -> (i32, String) {
    let work = Chase::command("work", &format!("pin 0 set {kibibytes} load {LOADS}"));
    let output = cpucache()
        .args(["stat", "-o", "-"])
        .args(flags.split(' '))
        .arg("--")
        .args(work)
        .run();
    let text = String::from_utf8(output.stdout).unwrap();
    println!("{text}");
    (output.status.code().unwrap(), text)
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_gate_blames_a_larger_working_set_on_memory() {
    if !runs_on(&[ICE_LAKE]) {
        return;
    }
    let baseline = tempfile::NamedTempFile::new().unwrap();
    fs::write(&baseline, stat("--repeat 2 --json", 16).1).unwrap();
    let gate = format!(
        "--repeat 2 --fail-above 5% --baseline {}",
        baseline.path().display()
    );
    let (status, text) = stat(&format!("{gate} --only -e instructions,cycles"), 16);
    assert_eq!(status, 0, "{text}");

    let (status, text) = stat(&gate, 8192);
    assert!(
        status == 3 && text.contains("% of the cycles waited for memory"),
        "{text}"
    );
    let share = text
        .split_once("Waiting for memory is ")
        .unwrap()
        .1
        .split_once('%')
        .unwrap()
        .0;
    assert!(share.parse::<f64>().unwrap() > 90.0, "{text}");
}

#[test]
#[ignore = "needs an emulated PMU"]
fn top_ranks_a_neighbour_that_only_stores_first_and_names_it_as_the_culprit() {
    if !long_runs_on(&[ICE_LAKE]) {
        return;
    }
    let mut victim = Chase::start("victim", "pin 0 set 2048");
    let mut storer = Chase::start("storer", "pin 0 set 16384");
    let mut top = cpucache()
        .args(["top", "--view", "targets", "--json"])
        .start();
    let mut next = || serde_json::from_str::<Value>(&top.next_line()).unwrap();
    next();
    victim.send("every 100 9999 [ load 32768 ]");
    (0..6).for_each(|_| drop(next()));
    storer.send("every 100 9999 [ store 100000 ]");
    let update = (0..40)
        .map(|_| next())
        .find(|update| update["slowed"][0].is_object())
        .expect("a culprit");
    println!("{update}");

    let slowed = &update["slowed"][0];
    assert!(slowed["target"] == "victim" && slowed["culprits"][0]["target"] == "storer");
    let [first, second] = [0, 1].map(|at| &update["rows"][at]);
    assert!(first["name"] == "storer" && second["name"] == "victim");
    let rate = |row: &Value, counter: &str| row["per_second"][counter].as_f64().unwrap();
    assert!(rate(first, "llc_miss") < rate(second, "llc_miss") / 100.0);
    // An interval holds ten rounds, give or take one.
    assert_near(rate(first, "llc_fill"), 1e6 * LINE_BYTES, 0.15);
    assert_near(
        rate(second, "memory_stall"),
        rate(second, "llc_miss") * STALL_CYCLES,
        0.15,
    );
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_cgroups_misses_are_counted_once_it_has_the_controller() {
    if !runs_on(&[ICE_LAKE]) {
        return;
    }
    let cgroup = Cgroup::scratch().unwrap();
    let mut chases = ["inside", "outside"].map(|name| Chase::start(name, "set 16384"));
    cgroup.add(chases[0].pid());
    let stat = || {
        let mut command = cpucache();
        command.args(["stat", "--json", "-o", "-", "-d", "2", "-c", cgroup.path()]);
        command.run()
    };
    let refusal = refusal_of(stat());
    assert!(refusal.contains("no perf_event controller"), "{refusal}");

    enable_cgroup_events();
    for chase in &mut chases {
        chase.send(&format!("sleep 1000 load {LOADS}"));
    }
    let report: Value = serde_json::from_str(&stdout_of(stat())).unwrap();
    assert_near(crate::turns::count(&report, "llc_miss"), LOADS, 0.01);
}
