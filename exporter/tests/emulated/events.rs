//! What the stall and fill events count, and a zero that is true.

use serde_json::Value;

use crate::chase::Chase;
use crate::machine::*;
use crate::support::*;
use crate::turns::{count, stat};

#[test]
#[ignore = "needs an emulated PMU"]
fn fills_include_stores_and_prefetched_streams() {
    if !runs_on(EVERY_CPU) {
        return;
    }
    for access in ["load", "store", "stream"] {
        let steps = format!("pin {} set 16384 {access} 500000", last_cpu());
        let stat = stat(&["--only", "-e", "llc_fill"], &steps);
        assert_near(count(&stat, "llc_fill"), 64.0 * 500e3, 0.02);
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_stall_event_goes_by_the_vendors_name_or_by_ones_own() {
    if !runs_on(&[SKYLAKE, ICE_LAKE, SAPPHIRE_RAPIDS]) {
        return;
    }
    for (event, name) in [
        ("memory_stall", "memory_stall"),
        (
            "cycle_activity.stalls_l3_miss",
            "cycle_activity.stalls_l3_miss",
        ),
        (
            "cpu/event=0xa3,umask=6,cmask=6,name=l3_stalls/",
            "l3_stalls",
        ),
    ] {
        let stat = stat(&["--only", "-e", event], "set 16384 load 500000");
        assert_near(count(&stat, name), 200.0 * 500e3, 0.01);
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_loop_that_loads_nothing_has_a_true_zero() {
    if !runs_on(&[ICE_LAKE, ZEN4]) {
        return;
    }
    let mut work = Chase::start("work", "set 16384");
    work.send("store 1000000000");
    let pid = work.pid().to_string();
    let output = cpucache()
        .args(["stat", "--json", "-o", "-", "-d", "200ms", "-p", &pid])
        .run();
    let stat: Value = serde_json::from_str(&stdout_of(output)).unwrap();
    assert!(count(&stat, "instructions") > 10e6, "{stat}");
    assert_eq!(count(&stat, "l1_access"), 0.0);
}
