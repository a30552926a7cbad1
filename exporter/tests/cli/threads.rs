//! What is read from each thread: its name, its wait for a CPU, and its migrations.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};

use crate::support::*;

const WAIT: &str = "runqueue_wait_seconds_total";
const MIGRATIONS: &str = "migrations_total";

/// The seconds of wait and the migrations in any number of `schedstat` and `sched` files, one after another.
fn scheduler_accounts(text: &str) -> [f64; 2] {
    let (mut wait_ns, mut migrations) = (0.0, 0.0);
    for line in text.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["se.nr_migrations", _, count] => migrations += count.parse::<f64>().unwrap(),
            [ran, waited, _] if ran.parse::<u64>().is_ok() => {
                wait_ns += waited.parse::<f64>().unwrap()
            }
            _ => {}
        }
    }
    [wait_ns / 1e9, migrations]
}

fn accounts_of_main_thread(pid: u32) -> [f64; 2] {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    scheduler_accounts(&(read("schedstat") + &read("sched")))
}

fn thread(scrape: &Scrape, family: &str, name: &str) -> f64 {
    scrape.value(&format!("cpucache_thread_{family}"), &[("thread", name)])
}

fn thread_names(scrape: &Scrape) -> BTreeSet<&str> {
    let rows = scrape.select("cpucache_thread_cpu_seconds_total", &[]);
    rows.into_iter().map(|row| row.label("thread")).collect()
}

#[test]
fn waits_and_migrations_agree_with_proc_for_threads_that_have_ended() {
    let (program, log) = (Program::new(), tempfile::NamedTempFile::new().unwrap());
    let Some(exporter) = Exporter::start(&format!("targets: [{{name: t, comm: {program}}}]"))
    else {
        return;
    };
    let mut workload = program.start();
    let pid = workload.pid();
    eventually("the workload to sleep", || {
        let status = procfs::process::Process::new(pid as i32)
            .unwrap()
            .stat()
            .unwrap();
        (status.state == 'S').then_some(())
    });
    let (before, main_before) = (exporter.scrape(), accounts_of_main_thread(pid));
    // They queue up on one CPU and then on another, and the scheduler moves some before they first run.
    workload.run(&format!(
        "threads 30 spin 4 pin 0 spin 4 pin {} spin 12 log-schedstat {}",
        last_cpu(),
        log.path().display()
    ));
    let (after, main_after) = (exporter.scrape(), accounts_of_main_thread(pid));
    let ended = scheduler_accounts(&fs::read_to_string(log.path()).unwrap());
    assert!(ended[0] > 1.0, "the threads hardly waited: {ended:?}");
    for (index, family) in [WAIT, MIGRATIONS].into_iter().enumerate() {
        let known = ended[index] + main_after[index] - main_before[index];
        assert_near(
            after.target(family, "t") - before.target(family, "t"),
            known,
            0.02,
        );
        assert_near(
            after.process(family, pid) - before.process(family, pid),
            known,
            0.02,
        );
    }
}

#[test]
fn a_pool_is_one_series_and_only_per_thread_targets_are_split() {
    let (split, plain) = (Program::new(), Program::new());
    let config = |per_thread| {
        exact(&format!(
            "events: [minor-faults]\ntargets:\n- {{name: split, comm: {split}, per_thread: {per_thread}}}\n\
             - {{name: plain, comm: {plain}}}"
        ))
    };
    let Some(exporter) = Exporter::start(&config(true)) else {
        return;
    };
    let mut workloads = [&split, &plain].map(Program::start);
    for workload in &mut workloads {
        workload.run("threads 12 rename http-worker-{} touch 1000");
        workload.run("threads 2 rename GC%20Thread#{} touch 4000");
    }
    let scrape = exporter.scrape();
    assert_eq!(
        scrape
            .select("cpucache_thread_cpu_seconds_total", &[("target", "plain")])
            .len(),
        0
    );
    assert_eq!(
        thread_names(&scrape).len(),
        3,
        "{:?}",
        thread_names(&scrape)
    );
    for family in ["page_faults_total", "events_total"] {
        scrape.assert_faults(thread(&scrape, family, "http-worker"), near(12_000.0, 0.01));
        scrape.assert_faults(thread(&scrape, family, "GC Thread"), near(8000.0, 0.01));
    }
    scrape.assert_threads_add_up();

    exporter.reload(&config(false));
    assert!(thread_names(&exporter.scrape()).is_empty());
    exporter.reload(&config(true));
    workloads[0].run("threads 1 rename late touch 500");
    let scrape = exporter.scrape();
    scrape.assert_faults(thread(&scrape, "page_faults_total", "late"), 500.0..520.0);
    assert!(thread(&scrape, "page_faults_total", "other") > 20_000.0);
    scrape.assert_threads_add_up();
}

/// Two pools work for a known CPU time each, and the first has ended by the time that it prints a line.
const POOLS: &str = r#"
import java.lang.management.ManagementFactory;
import java.util.concurrent.*;

public class Pools {
    static volatile Object garbage;

    static void work(long milliseconds) {
        var clock = ManagementFactory.getThreadMXBean();
        while (clock.getCurrentThreadCpuTime() < milliseconds * 1_000_000) garbage = new byte[20_000];
    }

    public static void main(String[] arguments) throws Exception {
        for (int number = 5; number < 15; number++) {
            var worker = new Thread(() -> work(100), "http-worker-" + number);
            worker.start();
            worker.join();
        }
        var pool = Executors.newFixedThreadPool(4);
        Callable<Object> task = Executors.callable(() -> work(100));
        pool.invokeAll(java.util.Collections.nCopies(4, task));
        System.out.println("done");
    }
}
"#;

#[test]
#[ignore = "needs a JDK"]
fn a_jvms_pools_collectors_and_compilers_each_have_a_series() {
    let (folder, tag) = (tempfile::tempdir().unwrap(), unique_name());
    let source = folder.path().join("Pools.java");
    fs::write(&source, POOLS).unwrap();
    let config = format!("targets: [{{name: jvm, comm: java, cmdline: {tag}, per_thread: true}}]");
    let Some(exporter) = Exporter::start(&config) else {
        return;
    };
    let stolen = stolen_seconds();
    let mut java = Command::new("java");
    java.args(["-XX:+UseG1GC", "-Xmx64m"])
        .arg(&source)
        .arg(&tag);
    let mut java = java.start_with(Stdio::piped(), Stdio::piped());
    assert_eq!(java.next_line(), "done");
    let scrape = exporter.scrape();
    println!("{}", scrape.excerpt("cpucache_thread_cpu_seconds"));
    for (name, seconds) in [("http-worker", 1.0), ("pool-thread", 0.4)] {
        let charged = thread(&scrape, "cpu_seconds_total", name);
        let expected = 0.95 * seconds..1.1 * seconds + stolen_seconds() - stolen;
        assert!(expected.contains(&charged), "{charged} s for {name}");
    }
    let names = thread_names(&scrape);
    assert!(
        names.contains("GC Thread") && names.contains("C1 CompilerThre"),
        "{names:?}"
    );
    scrape.assert_threads_add_up();
}
