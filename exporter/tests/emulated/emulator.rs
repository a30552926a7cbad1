//! The emulated machine itself, as the kernel and perf see it. No cpucache runs here.

use std::fs;

use crate::chase::Chase;
use crate::machine::*;
use crate::perf;
use crate::support::*;

#[test]
#[ignore = "needs an emulated PMU"]
fn the_watchdog_runs_unless_it_is_turned_off() {
    if !runs_on(EVERY_CPU) {
        return;
    }
    let state = fs::read_to_string("/proc/sys/kernel/nmi_watchdog").unwrap();
    assert_eq!(state == "0\n", this_machine().contains("watchdog=off"));
}

#[test]
#[ignore = "needs an emulated PMU"]
fn stores_and_prefetches_fill_the_llc_but_only_load_misses_stall() {
    if !runs_on(&[ICE_LAKE]) {
        return;
    }
    let count = |step: &str| {
        let events = ["r20d1:u", "r412e:u", "r60006a3:u"];
        let steps = format!("set 8192 {step} 640000");
        perf::stat(events, &Chase::command("chase", &steps))
    };
    for (step, demand_misses) in [("load", 640e3), ("store", 0.0), ("stream", 30e3)] {
        let [misses, fills, stalls] = count(step);
        assert!((0.0..500.0).contains(&(misses - demand_misses)), "{misses}");
        assert_near(fills, 640e3, 0.005);
        assert_eq!(stalls, 200.0 * misses);
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_flushed_line_comes_from_memory() {
    if !runs_on(&[ICE_LAKE]) {
        return;
    }
    let command = Chase::command("chase", "set 16 repeat 1000 [ flush load 256 ]");
    let [misses] = perf::stat(["r20d1:u"], &command);
    assert_near(misses, 256e3, 0.005);
}
