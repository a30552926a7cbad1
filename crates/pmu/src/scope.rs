//! Whose events are counted or sampled.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Error;
use crate::event::Encoding;
use crate::event_group::EventGroup;
use crate::machine::{Machine, Privilege};
use crate::processes::{threads_of, threads_of_tree};
use crate::sys::{Attr, Subject, abi};

/// How often to attach again to a process that made threads meanwhile.
const ATTEMPTS: usize = 5;

/// Whose events are counted or sampled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// The calling thread alone.
    #[default]
    ThisThread,
    /// These threads, by the kernel's ids (`gettid`).
    Threads(Vec<u32>),
    /// Every thread of a process, and the threads and processes that they start from now on.
    Process(u32),
    /// Like [`Scope::Process`], with the descendants that already run, other than the caller.
    ProcessTree(u32),
    /// A [`Held`](crate::Held) command and all that it starts. Events begin by themselves at its exec.
    Command(u32),
    /// Everything on these CPUs. Needs CAP_PERFMON.
    Cpus(Vec<u32>),
    /// A cgroup and those below it, by its directory. Needs CAP_PERFMON.
    Cgroup(PathBuf),
}

impl Scope {
    /// Every CPU that is online.
    pub fn all_cpus() -> Result<Self, Error> {
        online_cpus().map(Self::Cpus)
    }

    /// Sets what an event needs in order to follow this scope.
    pub(crate) fn configure(&self, attr: &mut Attr) {
        attr.set_inherit(self.inherits().into());
        attr.set_enable_on_exec(matches!(self, Self::Command(_)).into());
    }

    /// The privilege that an event in this scope takes.
    pub(crate) fn privilege(&self, with_kernel: bool) -> Privilege {
        match self {
            Self::Cpus(_) | Self::Cgroup(_) => Privilege::WholeCpu,
            _ if with_kernel => Privilege::OwnWithKernel,
            Self::Process(_) | Self::ProcessTree(_) | Self::Threads(_) => Privilege::OtherProcess,
            Self::ThisThread | Self::Command(_) => Privilege::OwnUserSpace,
        }
    }

    pub(crate) fn inherits(&self) -> bool {
        matches!(
            self,
            Self::Process(_) | Self::ProcessTree(_) | Self::Command(_)
        )
    }

    /// Calls `open` with the places that need events of their own. With `per_cpu`, each thread is listed once for
    /// every CPU.
    pub(crate) fn attach<T>(
        &self,
        per_cpu: bool,
        mut open: impl FnMut(&[Subject<'_>]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let cpus = if per_cpu {
            online_cpus()?.into_iter().map(Some).collect()
        } else {
            vec![None]
        };
        let on_threads = |tids: &BTreeSet<u32>| -> Vec<_> {
            cpus.iter()
                .flat_map(|&cpu| tids.iter().map(move |&tid| Subject::Thread { tid, cpu }))
                .collect()
        };
        match self {
            Self::ThisThread => open(&on_threads(&[0].into())),
            Self::Command(pid) => open(&on_threads(&[*pid].into())),
            Self::Threads(tids) => open(&on_threads(&distinct(tids, "threads")?)),
            Self::Cpus(cpus) => {
                let (chosen, online) = (distinct(cpus, "CPUs")?, online_cpus()?);
                if let Some(absent) = chosen.iter().find(|cpu| !online.contains(cpu)) {
                    return Err(Error::Invalid(format!("CPU {absent} is not online")));
                }
                open(&chosen.into_iter().map(Subject::Cpu).collect::<Vec<_>>())
            }
            Self::Cgroup(path) => {
                let file = File::open(path)
                    .map_err(|e| Error::system(format!("open the cgroup {path:?}"), e))?;
                let on_cpu = |cpu| Subject::Cgroup {
                    directory: file.as_fd(),
                    cpu,
                };
                let subjects: Vec<_> = online_cpus()?.into_iter().map(on_cpu).collect();
                if subjects.first().copied().is_some_and(lacks_perf_controller) {
                    return Err(Error::Invalid(format!(
                        "the cgroup {path:?} has no perf_event controller\n  \
                         In cgroup v2 it comes with the first other one: write `+pids` to the root's cgroup.subtree_control."
                    )));
                }
                open(&subjects)
            }
            Self::Process(pid) | Self::ProcessTree(pid) => {
                let list = || {
                    if *self == Self::Process(*pid) {
                        threads_of(*pid)
                    } else {
                        threads_of_tree(*pid)
                    }
                };
                // A thread born meanwhile may or may not have inherited events, so it can neither be added nor left
                // out. Starting again is exact.
                for _ in 1..ATTEMPTS {
                    let tids = list()?;
                    let opened = open(&on_threads(&tids))?;
                    if list().map_or(true, |now| now.is_subset(&tids)) {
                        return Ok(opened);
                    }
                }
                open(&on_threads(&list()?))
            }
        }
    }

    /// Forgives a thread of a process for ending before its events were opened.
    pub(crate) fn unless_gone<T>(&self, opened: Result<T, Error>) -> Result<Option<T>, Error> {
        match opened {
            Err(error)
                if matches!(self, Self::Process(_) | Self::ProcessTree(_))
                    && error.is_thread_gone() =>
            {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// The error for a scope in which nothing could be opened.
    pub(crate) fn empty(&self) -> Error {
        match self {
            Self::Process(pid) | Self::ProcessTree(pid) => Error::NoSuchProcess(*pid),
            _ => Error::Invalid("none of the events exists on the chosen CPUs".into()),
        }
    }
}

/// Raises the soft limit on descriptors to the hard one, since an event takes one for each thread or CPU in scope.
/// Children inherit the limit, so fork a command first.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // A refusal shows in the error of whatever runs out.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// A place that is named twice would count twice.
fn distinct(ids: &[u32], what: &str) -> Result<BTreeSet<u32>, Error> {
    if ids.is_empty() {
        return Err(Error::Invalid(format!("the list of {what} is empty")));
    }
    Ok(ids.iter().copied().collect())
}

/// The kernel would then refuse every event with the error that it gives for one that it does not have.
fn lacks_perf_controller(cgroup: Subject) -> bool {
    let dummy = Encoding {
        kind: abi::PERF_TYPE_SOFTWARE,
        config: abi::PERF_COUNT_SW_DUMMY.into(),
        ..Encoding::default()
    };
    EventGroup::open([dummy.attr()], cgroup)
        .is_err_and(|error| error.raw_os_error() == Some(libc::ENOENT))
}

fn online_cpus() -> Result<Vec<u32>, Error> {
    Machine::detect()
        .online_cpus()
        .map_err(|e| Error::system("list the online CPUs", e))
}
