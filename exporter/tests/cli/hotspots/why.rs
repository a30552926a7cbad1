//! `cpucache why`, with a workload for each cause that shows without a PMU. Sharing needs two idle CPUs, and so is
//! in `tests/system/hotspots/run`.

use super::*;

/// The likeliest cause but for a lack of CPUs, which any program has on a loaded machine.
fn cause_on_cpu(answer: &Value) -> &str {
    let causes = answer["causes"].as_array().unwrap().iter();
    let mut causes = causes.map(|it| it["cause"].as_str().unwrap());
    causes.find(|&cause| cause != "too_few_cpus").unwrap()
}

#[test]
fn a_pointer_chase_has_too_large_a_working_set() {
    let caches = cpucache_pmu::machine::Machine::detect().caches();
    if caches.last().is_none_or(|llc| llc.bytes > 128 << 20) {
        return skip("needs a last-level cache of at most 128 MiB");
    }
    let answer = Compiled::new("waits").json("why --json -d 100 -- PROGRAM memory 2000");
    assert_eq!(cause_on_cpu(&answer), "working_set_too_large", "{answer:#}");
    assert!(source_text(&answer["lines"][0]).contains("the load that misses"));
}

#[test]
fn arithmetic_and_sleep_are_not_the_cache() {
    let waits = Compiled::new("waits");
    let answer = waits.json("why --json -d 100 -- PROGRAM arithmetic 400");
    assert_eq!(cause_on_cpu(&answer), "not_the_cache", "{answer:#}");
    let has_misses = answer["measured"]["llc_misses"].is_number();
    assert_eq!(
        answer["not_measured"]
            .to_string()
            .contains("a hit cannot be told from a miss"),
        !has_misses
    );

    let sleeper = Command::new("sleep").arg("1000").start();
    let state = || {
        procfs::process::Process::new(sleeper.pid() as i32)
            .unwrap()
            .stat()
            .unwrap()
            .state
    };
    eventually("its sleep", || (state() == 'S').then_some(()));
    let text = stdout_of(
        waits
            .cpucache(&format!("why -d 1.1 -p {}", sleeper.pid()))
            .run(),
    );
    assert!(
        text.contains("Most likely: not the cache (measured)\n  It was asleep"),
        "{text}"
    );
}

#[test]
fn a_cgroup_is_judged_without_the_processes_beside_it() {
    let Some(cgroup) = Cgroup::scratch() else {
        return;
    };
    let waits = Compiled::new("waits");
    let [inside, _outside] = ["arithmetic 1000000", "memory 1000000"].map(|it| waits.start(it));
    cgroup.add(inside.pid());
    let answer = waits.json(&format!("why --json -d 3 -c {}", cgroup.path()));
    assert_eq!(cause_on_cpu(&answer), "not_the_cache", "{answer:#}");
    let resident = answer["measured"]["resident_bytes"].as_f64().unwrap();
    assert!(resident < 20e6, "{answer:#}");
}

#[test]
fn three_programs_on_one_cpu_have_too_few() {
    let waits = Compiled::new("waits");
    let one = format!("{} arithmetic 300 &", waits.path().display());
    let mut why = waits.cpucache(&format!("why -d 100 -- taskset -c {} sh -c", last_cpu()));
    let text = stdout_of(why.arg(format!("{one} {one} {one} wait")).run());
    assert!(
        text.contains("Most likely: too few CPUs (measured)"),
        "{text}"
    );
}
