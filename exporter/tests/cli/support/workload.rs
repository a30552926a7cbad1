//! Builds and drives the workload. Its steps are listed in `tests/workload/main.rs`.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fmt, fs, ops};

use tempfile::TempDir;

use super::{Run, Running, stdout_of, unique_name};

/// `$CPUCACHE_WORKLOAD`, or a build that is optimised whatever the tests' profile is.
static EXECUTABLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = env::var_os("CPUCACHE_WORKLOAD").map_or_else(build, PathBuf::from);
    // `target` may be a link, which a container's root or a made-up host root cannot have in its path.
    fs::canonicalize(path).unwrap()
});

fn build() -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workload");
    let mut hasher = DefaultHasher::new();
    fs::read_dir(&sources)
        .unwrap()
        .for_each(|file| fs::read(file.unwrap().path()).unwrap().hash(&mut hasher));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let executable = folder.join(format!("workload-{:x}", hasher.finish()));
    if !executable.exists() {
        let scratch = tempfile::tempdir_in(folder).unwrap();
        let built = scratch.path().join("workload");
        // Linked statically, it starts in half the time.
        let flags = [
            "--edition=2024",
            "-O",
            "-Cpanic=abort",
            "-Cstrip=debuginfo",
            "-Ctarget-feature=+crt-static",
        ];
        stdout_of(
            Command::new("rustc")
                .args(flags)
                .arg("-o")
                .arg(&built)
                .arg(sources.join("main.rs"))
                .run(),
        );
        // If another test process was quicker, its build stays.
        _ = fs::hard_link(built, &executable);
    }
    executable
}

/// The workload under a name of its own, which is both its `comm` and its `exe`. It displays as that name.
pub struct Program {
    name: String,
    folder: TempDir,
}

impl Program {
    pub fn new() -> Self {
        Self::named(&unique_name())
    }

    pub fn named(name: &str) -> Self {
        let folder = tempfile::tempdir_in(EXECUTABLE.parent().unwrap()).unwrap();
        fs::hard_link(&*EXECUTABLE, folder.path().join(name)).unwrap();
        Self {
            name: name.to_owned(),
            folder,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> String {
        self.folder
            .path()
            .join(&self.name)
            .to_str()
            .unwrap()
            .to_owned()
    }

    pub fn command(&self, steps: &str) -> Command {
        let mut command = Command::new(self.path());
        // The size of the environment would change how many page faults an exec takes.
        command.env_clear().args(steps.split_whitespace());
        command
    }

    /// Starts a process that waits for steps.
    pub fn start(&self) -> Workload {
        self.start_after("")
    }

    /// Starts a process that has these steps on its command line, runs them, and then waits for more.
    pub fn start_after(&self, steps: &str) -> Workload {
        Workload::spawn(self.command(steps).arg("listen"))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// What `getrusage` says, as numbers to compare with a scrape's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub faults: f64,
    pub cpu_seconds: f64,
    pub switches: f64,
}

impl ops::Sub for Usage {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            faults: self.faults - earlier.faults,
            cpu_seconds: self.cpu_seconds - earlier.cpu_seconds,
            switches: self.switches - earlier.switches,
        }
    }
}

/// A running workload. It and its descendants are killed when this is dropped.
pub struct Workload {
    process: Running,
    report: HashMap<String, f64>,
}

impl Workload {
    /// Runs a command that ends in the step `listen`, and waits for its first report.
    pub fn spawn(command: &mut Command) -> Self {
        let mut workload = Self {
            process: command.start_with(Stdio::piped(), Stdio::piped()),
            report: HashMap::new(),
        };
        workload.wait();
        workload
    }

    /// Runs steps, and returns the process's usage since it began.
    #[track_caller]
    pub fn run(&mut self, steps: &str) -> Usage {
        self.send(steps);
        self.wait()
    }

    /// Begins steps without waiting for their end.
    pub fn send(&mut self, steps: &str) {
        self.process.send_line(steps);
    }

    /// Waits for the next report.
    #[track_caller]
    pub fn wait(&mut self) -> Usage {
        let line = self.process.next_line();
        let fields = line
            .split_whitespace()
            .map(|field| field.split_once('=').unwrap());
        self.report = fields
            .map(|(name, value)| (name.to_owned(), value.parse().unwrap()))
            .collect();
        self.usage()
    }

    /// The pid of the process that last reported, in its own namespace.
    pub fn pid(&self) -> u32 {
        self.report["pid"] as u32
    }

    /// The pid of the command that was spawned.
    pub fn launcher_pid(&self) -> u32 {
        self.process.pid()
    }

    /// Its usage at that report.
    pub fn usage(&self) -> Usage {
        self.reported("")
    }

    /// The usage of the children that it had reaped by then.
    pub fn children(&self) -> Usage {
        self.reported("child_")
    }

    fn reported(&self, prefix: &str) -> Usage {
        let field = |name: &str| self.report[&format!("{prefix}{name}")];
        Usage {
            faults: field("faults"),
            cpu_seconds: field("cpu_ns") / 1e9,
            switches: field("switches"),
        }
    }
}
