//! A workload whose page faults, CPU time and context switches are known.
//!
//! It has no dependencies, so that it builds for any guest:
//! `rustc --edition 2024 -O -C target-feature=+crt-static -o workload exporter/tests/workload/main.rs`
//!
//! The arguments are steps, run in order: `workload rename a threads 8 touch 1000`.
//! In a name or a path, `%20` stands for the byte 0x20.
//!
//! | step | what it does |
//! |---|---|
//! | `touch N` | takes exactly N page faults, in 256 pages of memory |
//! | `spin MS`, `sleep MS` | uses that much CPU time without sleeping, or sleeps; fractions are allowed |
//! | `pin CPU`, `user UID`, `cgroup FOLDER` | moves there |
//! | `rename NAME`, `title TEXT` | names this thread, or overwrites the command line |
//! | `tag WORD` | nothing: it is for `cmdline` selectors to find |
//! | `zombies N` | leaves N children that have exited and are never reaped |
//! | `log-schedstat FILE` | appends this thread's `schedstat` and `sched` to the file |
//! | `report` | prints `pid= faults= cpu_ns= switches=`, and `child_faults=` and so on for reaped children |
//! | `listen` | reports, then runs each line of standard input and reports, until the line `leave` or the end |
//! | `rally MS FAULTS PARTNER FAULTS PERIOD_MS` | hands the CPU to a child named PARTNER and back for MS; `pin` first |
//!
//! In a rally each side takes its FAULTS on every turn, or with a period above 0, only in each period's first half.
//! The first FAULTS may be `N/TURNS`, for N faults once in so many turns.
//!
//! These take all the remaining steps as their body, in which `{}` becomes the number of the round:
//!
//! | step | runs the body |
//! |---|---|
//! | `repeat N` | N times |
//! | `threads N` | in N threads at once |
//! | `fork N` | in N children, one after another |
//! | `crowd N` | in N children at once, and waits for them |
//! | `fork-as PID` | in a child with this pid |
//! | `orphan` | in a child, while this process exits |
//! | `outlive` | in a new thread, while this thread exits |
//! | `exec PROGRAM` | as the arguments of that program |

mod pages;
mod sys;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs, hint, thread};

use pages::Pages;

fn main() {
    run(&env::args().skip(1).collect::<Vec<_>>(), &mut Pages::new());
}

struct Words<'a>(std::slice::Iter<'a, String>);

impl Words<'_> {
    fn word(&mut self) -> &str {
        self.0.next().expect("a step lacks an argument")
    }

    fn number<T: FromStr>(&mut self) -> T {
        let word = self.word();
        word.parse()
            .unwrap_or_else(|_| panic!("`{word}` is not a number"))
    }

    fn millis(&mut self) -> Duration {
        Duration::from_secs_f64(self.number::<f64>() / 1e3)
    }

    fn bytes(&mut self) -> Vec<u8> {
        let mut pieces = self.word().split('%');
        let mut bytes = Vec::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            bytes.push(u8::from_str_radix(&piece[..2], 16).expect("two hex digits after %"));
            bytes.extend(piece[2..].bytes());
        }
        bytes
    }

    fn path(&mut self) -> OsString {
        OsString::from_vec(self.bytes())
    }

    /// Takes a count, and all that follows as the body of each round.
    fn rounds(&mut self) -> impl Iterator<Item = Vec<String>> {
        let (count, body): (u64, _) = (self.number(), self.rest());
        (0..count).map(move |round| {
            body.iter()
                .map(|word| word.replace("{}", &round.to_string()))
                .collect()
        })
    }

    fn rest(&mut self) -> Vec<String> {
        self.0.by_ref().cloned().collect()
    }
}

fn run(steps: &[String], pages: &mut Pages) {
    let mut words = Words(steps.iter());
    while let Some(step) = words.0.next() {
        match step.as_str() {
            "touch" => pages.touch(words.number()),
            "spin" => spin(words.millis()),
            "sleep" => thread::sleep(words.millis()),
            "pin" => sys::pin(words.number()),
            "user" => sys::become_user(words.number()),
            "cgroup" => fs::write(Path::new(&words.path()).join("cgroup.procs"), "0")
                .expect("joining a cgroup"),
            "rename" => sys::rename(words.bytes()),
            "title" => sys::set_title(&words.bytes()),
            "tag" => _ = words.word(),
            "zombies" => (0..words.number::<u32>()).for_each(|_| sys::leave_zombie()),
            "log-schedstat" => log_schedstat(words.path()).expect("logging schedstat"),
            "report" => report(),
            "listen" => listen(pages),
            "rally" => rally(&mut words, pages),
            "repeat" => words.rounds().for_each(|body| run(&body, pages)),
            "threads" => thread::scope(|scope| {
                words
                    .rounds()
                    .for_each(|body| _ = scope.spawn(move || run(&body, &mut Pages::new())));
            }),
            "fork" => words
                .rounds()
                .for_each(|body| sys::fork(None, || run(&body, pages)).wait()),
            "crowd" => {
                let children: Vec<_> = words
                    .rounds()
                    .map(|body| sys::fork(None, || run(&body, pages)))
                    .collect();
                children.into_iter().for_each(sys::Child::wait);
            }
            "fork-as" => {
                let (pid, body) = (words.number(), words.rest());
                sys::fork(Some(pid), || run(&body, pages)).wait();
            }
            "orphan" => {
                sys::fork(None, || run(&words.rest(), pages));
                process::exit(0);
            }
            "outlive" => {
                let body = words.rest();
                thread::spawn(move || run(&body, &mut Pages::new()));
                sys::exit_thread();
            }
            "exec" => panic!(
                "cannot exec: {}",
                Command::new(words.path()).args(words.rest()).exec()
            ),
            unknown => panic!("unknown step `{unknown}`"),
        }
    }
}

fn spin(duration: Duration) {
    let end = sys::thread_cpu_time() + duration;
    while sys::thread_cpu_time() < end {
        (0..20_000).for_each(|round| _ = hint::black_box(round));
    }
}

fn log_schedstat(path: OsString) -> io::Result<()> {
    let mut log = fs::File::options().append(true).open(path)?;
    let sched = fs::read_to_string("/proc/thread-self/sched")?;
    log.write_all((sched + &fs::read_to_string("/proc/thread-self/schedstat")?).as_bytes())
}

fn report() {
    let describe = |prefix: &str, usage: sys::Usage| {
        let sys::Usage {
            faults,
            cpu_ns,
            switches,
        } = usage;
        format!("{prefix}faults={faults} {prefix}cpu_ns={cpu_ns} {prefix}switches={switches}")
    };
    println!(
        "pid={} {} {}",
        process::id(),
        describe("", sys::own_usage()),
        describe("child_", sys::child_usage())
    );
}

fn listen(pages: &mut Pages) {
    loop {
        report();
        // Standard input is not kept locked, so that a thread or a child can take over.
        let mut line = String::new();
        if io::stdin().read_line(&mut line).expect("reading a line") == 0 || line.trim() == "leave"
        {
            return;
        }
        run(
            &line
                .split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>(),
            pages,
        );
    }
}

fn rally(words: &mut Words, pages: &mut Pages) {
    let (length, faults) = (words.millis(), words.word());
    let (faults, turns) = faults.split_once('/').unwrap_or((faults, "1"));
    let [faults, turns] = [faults, turns].map(|it| it.parse::<usize>().expect("a number"));
    let mut turn = 0;
    let (partner_name, partner_faults, period) = (
        words.bytes(),
        words.number::<usize>(),
        words.millis().as_nanos(),
    );
    let (mut serves, serve) = io::pipe().expect("a pipe");
    let (mut answers, mut answer) = io::pipe().expect("a pipe");
    let mut serve = Some(serve);
    let partner = sys::fork(None, || {
        serve = None;
        sys::rename(partner_name);
        let mut busy = [0];
        while serves.read_exact(&mut busy).is_ok() {
            pages.touch(partner_faults * usize::from(busy[0]));
            answer.write_all(&busy).expect("answering");
        }
    });
    drop(answer);
    let mut serve = serve.expect("only the child closes it");
    let start = Instant::now();
    while let Some(elapsed) = Some(start.elapsed()).filter(|elapsed| *elapsed < length) {
        let mut busy = [u8::from(
            period == 0 || elapsed.as_nanos() % period < period / 2,
        )];
        pages.touch(faults * usize::from(busy[0]) * usize::from(turn % turns == 0));
        turn += 1;
        serve
            .write_all(&busy)
            .and_then(|()| answers.read_exact(&mut busy))
            .expect("the partner's answer");
    }
    drop(serve);
    partner.wait();
}
