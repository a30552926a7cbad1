//! Sampling on the real kernel, with events whose answers are known.

mod support;

use std::collections::BTreeSet;
use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cpucache_pmu::sample::{Access, Body, Code, Fields, Options, Rate, Recorder, Trigger};
use cpucache_pmu::{Held, Scope};
use support::{FreshPages, Worker, this_thread};

fn every_fault() -> [Trigger; 1] {
    [Trigger::new(Code::PAGE_FAULTS, Rate::Period(1))]
}

fn watch(word: &AtomicU64) -> Trigger {
    Trigger::breakpoint(word.as_ptr() as u64, 8, Access::Write)
}

fn write(word: &AtomicU64, times: u64) {
    (0..times).for_each(|value| black_box(word).store(value, Ordering::Relaxed));
}

#[test]
fn each_page_fault_is_sampled_with_its_address_and_the_chosen_fields() {
    let mut options = Options::default();
    options.fields |=
        Fields::ADDRESS | Fields::PERIOD | Fields::CALL_CHAIN | Fields::USER_REGISTERS;
    options.fields |= Fields::USER_STACK | Fields::WEIGHT | Fields::DATA_SOURCE;
    let mut recorder = Recorder::open(&every_fault(), &Scope::ThisThread, &options).unwrap();
    let mut pages = FreshPages::new(50);
    recorder.start().unwrap();
    pages.touch();
    recorder.stop().unwrap();

    let ip_register = if cfg!(target_arch = "x86_64") { 8 } else { 32 };
    let (mut addresses, mut times) = (Vec::new(), Vec::new());
    let expected = pages.addresses();
    let drained = recorder.drain(|entry| {
        let Body::Sample(sample) = entry.record.body else {
            panic!("{entry:?}")
        };
        assert_eq!(
            (entry.record.origin.tid, entry.trigger, sample.period),
            (Some(this_thread()), Some(0), Some(1))
        );
        assert_eq!(sample.callers().next(), sample.ip);
        assert_eq!(sample.user_registers.unwrap().get(ip_register), sample.ip);
        assert_eq!(sample.data_source.unwrap().hit_l1(), None);
        addresses.extend(sample.address.filter(|address| expected.contains(address)));
        times.push(entry.record.origin.time.unwrap());
    });
    drained.unwrap();
    assert_eq!(addresses, expected);
    assert!(times.is_sorted());
}

#[test]
fn triggers_that_share_a_ring_are_told_apart_and_keep_their_periods() {
    let words = [AtomicU64::new(0), AtomicU64::new(0)];
    let behind_a_leader = Trigger {
        leader: Some(Code::PAGE_FAULTS),
        ..watch(&words[0])
    };
    let triggers = [
        behind_a_leader,
        Trigger {
            rate: Rate::Period(10),
            ..watch(&words[1])
        },
    ];
    let mut recorder = Recorder::open(&triggers, &Scope::ThisThread, &Options::default()).unwrap();
    write(&words[0], 3);
    recorder.start().unwrap();
    write(&words[0], 7);
    write(&words[1], 200);
    recorder.stop().unwrap();
    write(&words[0], 3);
    let mut samples = [0; 2];
    recorder
        .drain(|entry| samples[entry.trigger.unwrap()] += 1)
        .unwrap();
    assert_eq!(samples, [7, 20]);
}

#[test]
fn a_small_ring_wraps_and_every_sample_is_either_seen_or_counted_as_lost() {
    let word = AtomicU64::new(0);
    let options = Options {
        fields: Fields::IP | Fields::ADDRESS | Fields::TIME,
        ring_bytes: 1,
        ..Options::default()
    };
    let mut recorder = Recorder::open(&[watch(&word)], &Scope::ThisThread, &options).unwrap();
    recorder.start().unwrap();
    let mut seen = 0;
    for burst in [70, 70, 70, 2000, 70, 70] {
        write(&word, burst);
        let drained = recorder.drain(|entry| {
            if let Body::Sample(sample) = entry.record.body {
                assert_eq!(sample.address, Some(word.as_ptr() as u64));
                seen += 1;
            }
        });
        drained.unwrap();
    }
    assert!(recorder.lost() > 0);
    assert_eq!(seen + recorder.lost(), 2350);
}

#[test]
fn a_process_is_followed_in_threads_old_and_new() {
    static WORD: AtomicU64 = AtomicU64::new(0);
    let old = Worker::waiting(|| write(&WORD, 5));
    let scope = Scope::Process(std::process::id());
    let mut recorder = Recorder::open(&[watch(&WORD)], &scope, &Options::default()).unwrap();
    recorder.start().unwrap();
    let new = Worker::waiting(|| write(&WORD, 3));
    let tids = [old.tid, new.tid];
    old.run();
    new.run();
    let mut seen = Vec::new();
    recorder
        .drain(|entry| seen.extend(entry.record.origin.tid))
        .unwrap();
    assert_eq!(
        tids.map(|tid| seen.iter().filter(|&&seen| seen == tid).count()),
        [5, 3]
    );
}

#[test]
fn a_command_is_followed_from_its_exec_to_the_end_of_its_children() {
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 0.01; exit 3"]);
    let held = Held::spawn(command).unwrap();
    let pid = held.pid();
    let options = Options {
        side_band: true,
        switches: true,
        ..Options::default()
    };
    let mut recorder = Recorder::open(&every_fault(), &Scope::Command(pid), &options).unwrap();
    let mut child = held.release().unwrap();
    while recorder.wait(Duration::from_secs(60)).unwrap() {}
    assert_eq!(child.wait().unwrap().code(), Some(3));

    let (mut execs, mut sampled, mut ended) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let (mut forks, mut switches, mut mapped_sleep) = (Vec::new(), 0, false);
    let drained = recorder.drain(|entry| match entry.record.body {
        Body::Comm {
            name, exec: true, ..
        } => _ = execs.insert(String::from_utf8_lossy(name).into_owned()),
        Body::Sample(_) => _ = sampled.insert(entry.record.origin.pid.unwrap()),
        Body::Exit(task) => _ = ended.insert(task.pid),
        Body::Fork(task) => forks.push(task.parent_pid),
        Body::Switch { out: true, .. } => switches += 1,
        Body::Mmap(mapping) => {
            mapped_sleep |= mapping.executable && mapping.path.ends_with(b"/sleep")
        }
        _ => assert_eq!(entry.record.origin.cpu, entry.cpu),
    });
    drained.unwrap();
    assert_eq!(Vec::from_iter(execs), ["sh", "sleep"]);
    assert_eq!(forks, [pid]);
    assert_eq!((sampled.len(), &sampled), (2, &ended));
    assert!(switches > 0 && mapped_sleep);
}

#[test]
fn a_held_command_that_is_dropped_never_runs_and_a_missing_one_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("touch");
    command.arg(directory.path().join("ran"));
    drop(Held::spawn(command).unwrap());
    assert!(!directory.path().join("ran").exists());

    let missing = Held::spawn(Command::new("/no/such/program"))
        .unwrap()
        .release()
        .unwrap_err();
    assert_eq!(missing.kind(), std::io::ErrorKind::NotFound);
}

#[test]
fn impossible_requests_are_refused_by_name() {
    let refusal = |triggers: &[Trigger], scope| {
        Recorder::open(triggers, &scope, &Options::default())
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(&[], Scope::ThisThread).contains("no trigger"));
    assert!(
        refusal(
            &[Trigger::new(Code::CPU_CLOCK, Rate::Period(0))],
            Scope::ThisThread
        )
        .contains("above 0")
    );
    assert!(refusal(&every_fault(), Scope::Threads(vec![])).contains("empty"));
    assert_eq!(
        refusal(&every_fault(), Scope::Process(u32::MAX)),
        "there is no process 4294967295"
    );
    assert!(
        refusal(
            &[Trigger::breakpoint(0x1001, 8, Access::Write)],
            Scope::ThisThread
        )
        .contains("at 0x1001")
    );
}
