//! Comparisons with cache counts, against reports that version 0.1.0 wrote. Those counts are from an emulated Ice Lake.

use serde_json::{Value, json};

use super::*;

const WITH_CACHES: &str = include_str!("samples/version-1-with-caches.json");
const WITHOUT_PMU: &str = include_str!("samples/version-1-without-pmu.json");

fn results(report: &Value) -> Results {
    Results::parse(report.to_string().as_bytes()).unwrap()
}

/// The sample, with some counters replaced or added. Each has a deviation of 1%, or else a reason.
fn with(counters: &[(&str, Result<f64, &str>)]) -> Value {
    let mut report: Value = serde_json::from_str(WITH_CACHES).unwrap();
    let list = report["counters"].as_array_mut().unwrap();
    for &(name, count) in counters {
        if list.iter().all(|counter| counter["name"] != name) {
            list.push(json!({"name": name, "event": name, "unit": "events"}));
        }
        let counter = list
            .iter_mut()
            .find(|counter| counter["name"] == name)
            .unwrap();
        counter["count"] = json!(count.ok().map(
            |mean| json!({"mean": mean, "min": mean, "max": mean, "deviation": mean / 100.0})
        ));
        counter["missing"] = json!(count.err().map(|reason| json!({"reason": reason})));
    }
    report
}

fn judge(baseline: &Value, now: &Value) -> Comparison {
    let gate = Gate {
        limit: 0.02,
        named: Vec::new(),
        includes_elapsed: true,
    };
    Comparison::new(&results(baseline), &results(now), Some(&gate))
}

#[test]
fn released_reports_open_whole_however_they_were_saved() {
    for (sample, measured) in [(WITH_CACHES, 10), (WITHOUT_PMU, 2)] {
        let pretty = format!("{:#}", serde_json::from_str::<Value>(sample).unwrap());
        for text in [
            sample.to_owned(),
            format!("\u{feff}{}\r\n\r\n", pretty.replace('\n', "\r\n")),
        ] {
            let results = Results::parse(text.as_bytes()).unwrap();
            let counts = results.counters.iter().filter_map(|counter| counter.count);
            assert_eq!(
                (results.runs, results.counters.len(), counts.count()),
                (3, 10, measured)
            );
        }
    }
}

#[test]
fn a_rise_fails_only_above_the_limit_and_beyond_the_noise() {
    let baseline = with(&[("llc_miss", Ok(1000.0))]);
    // Three runs on each side that deviate by 1% leave about 4% to chance.
    for (misses, outcome) in [
        (500.0, Outcome::Passed),
        (1030.0, Outcome::Passed),
        (1080.0, Outcome::Failed),
    ] {
        assert_eq!(
            judge(&baseline, &with(&[("llc_miss", Ok(misses))])).gate,
            Some(outcome),
            "{misses}"
        );
    }
    let from_zero = judge(&with(&[("llc_miss", Ok(0.0))]), &baseline);
    assert_eq!(
        from_zero.verdict().unwrap(),
        "The gate failed: llc_miss from zero."
    );
    let busier = judge(
        &with(&[("runqueue_wait", Ok(1.0))]),
        &with(&[("runqueue_wait", Ok(9.0))]),
    );
    assert_eq!(busier.gate, Some(Outcome::Passed));
}

#[test]
fn a_gate_never_passes_on_what_it_could_not_compare() {
    let (whole, without_pmu) = (with(&[]), serde_json::from_str(WITHOUT_PMU).unwrap());
    let mut other_cpu = with(&[]);
    other_cpu["counters"][0]["event"] = "r1234".into();
    let mut empty = with(&[]);
    empty["counters"] = json!([]);
    let lacks_l2 = with(&[("l2_miss", Err("no_such_event"))]);
    let idle = with(&[("task-clock", Ok(0.0))]);
    for (baseline, now) in [
        (&without_pmu, &without_pmu),
        (&whole, &with(&[("llc_miss", Err("never_scheduled"))])),
        (&with(&[("llc_miss", Err("always_zero"))]), &whole),
        (&whole, &lacks_l2),
        (&whole, &other_cpu),
        (&empty, &whole),
        (&whole, &idle),
    ] {
        let comparison = judge(baseline, now);
        assert_eq!(comparison.gate, Some(Outcome::NotMeasured), "{comparison}");
    }
    // Neither an event that this CPU never has, nor one that is newer than the baseline, holds it up.
    assert_eq!(judge(&lacks_l2, &lacks_l2).gate, Some(Outcome::Passed));
    assert_eq!(
        judge(&whole, &with(&[("llc_fill", Ok(64.0))])).gate,
        Some(Outcome::Passed)
    );
}

#[test]
fn a_slowdown_is_split_by_the_rise_in_stalls() {
    let baseline = with(&[("cycles", Ok(1000.0)), ("memory_stall", Ok(100.0))]);
    let slower = with(&[("cycles", Ok(1400.0)), ("memory_stall", Ok(400.0))]);
    let text = judge(&baseline, &slower).to_string();
    assert!(
        text.contains("Cycles changed by +40.00%. Waiting for memory is 75% of that slowdown."),
        "{text}"
    );
    assert_eq!(
        judge(&slower, &baseline).memory_stall_share_of_slowdown,
        None
    );
    assert_eq!(
        judge(&with(&[("cycles", Ok(1000.0))]), &slower).memory_stall_share_of_slowdown,
        None
    );
}

#[test]
fn a_damaged_baseline_is_refused_or_compared_and_stays_text() {
    let mut random = fastrand::Rng::with_seed(16);
    let pieces = [
        "0",
        "-",
        "e308",
        "e-320",
        "null",
        "\\u001b",
        "\"",
        "[",
        "99999999999",
    ];
    let now = results(&with(&[]));
    let mut compared = 0;
    for _ in 0..600 {
        let mut text = random
            .choice([WITH_CACHES, WITHOUT_PMU])
            .unwrap()
            .to_owned();
        let at = random.usize(..text.len() - 3);
        text.replace_range(at..at + random.usize(..3), random.choice(pieces).unwrap());
        if let Ok(baseline) = Results::parse(text.as_bytes()) {
            assert!(
                !Comparison::new(&baseline, &now, None)
                    .to_string()
                    .contains('\x1b')
            );
            compared += 1;
        }
    }
    assert!((100..550).contains(&compared), "{compared}");
}
