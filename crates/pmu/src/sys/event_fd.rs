//! One opened perf event: `perf_event_open`, its ioctls and its reads.

use std::ops::AddAssign;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{fmt, io};

use perf_event_open_sys::ioctls;

use super::abi;

/// The kernel's description of an event. Start from `Attr::default()`; opening fills in the size.
pub type Attr = abi::perf_event_attr;

/// Whose events a counter sees.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// One thread (0 is the caller), on one CPU or on any.
    Thread { tid: u32, cpu: Option<u32> },
    /// Everything on one CPU.
    Cpu(u32),
    /// The cgroup whose directory is open, on one CPU.
    Cgroup { directory: BorrowedFd<'a>, cpu: u32 },
}

impl Subject<'_> {
    /// The CPU that the counter is bound to.
    pub fn cpu(&self) -> Option<u32> {
        match *self {
            Self::Thread { cpu, .. } => cpu,
            Self::Cpu(cpu) | Self::Cgroup { cpu, .. } => Some(cpu),
        }
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread { tid: 0, .. } => f.write_str("on this thread"),
            Self::Thread { tid, .. } => write!(f, "on thread {tid}"),
            Self::Cpu(cpu) => write!(f, "on CPU {cpu}"),
            Self::Cgroup { cpu, .. } => write!(f, "for the cgroup on CPU {cpu}"),
        }
    }
}

/// What a counter holds, before any scaling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawCount {
    /// Events counted.
    pub count: u64,
    /// Nanoseconds for which the counter was enabled.
    pub enabled: u64,
    /// Nanoseconds for which it really ran.
    pub running: u64,
}

impl RawCount {
    /// The gain since an earlier read.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

impl AddAssign for RawCount {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.enabled = self.enabled.saturating_add(other.enabled);
        self.running = self.running.saturating_add(other.running);
    }
}

/// An opened perf event.
#[derive(Debug)]
pub struct EventFd(OwnedFd);

impl EventFd {
    /// The `read_format` that [`EventFd::read`] expects.
    pub const FORMAT: u64 =
        (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING) as u64;
    /// The leader's `read_format` that [`EventFd::read_group`] expects.
    pub const GROUP_FORMAT: u64 = Self::FORMAT | abi::PERF_FORMAT_GROUP as u64;
    /// The most members that [`EventFd::read_group`] can read.
    pub const MAX_GROUP: usize = 64;

    /// Opens an event, as a member of `leader`'s group if there is one. The descriptor closes on exec.
    pub fn open(attr: &Attr, subject: Subject<'_>, leader: Option<&Self>) -> io::Result<Self> {
        let mut attr = *attr;
        attr.size = size_of::<Attr>() as u32;
        // An id past i32::MAX would turn negative, and -1 means "all".
        let id =
            |id: u32| i32::try_from(id).map_err(|_| io::Error::from_raw_os_error(libc::EINVAL));
        let (pid, cpu, flags) = match subject {
            Subject::Thread { tid, cpu } => (id(tid)?, cpu.map_or(Ok(-1), id)?, 0),
            Subject::Cpu(cpu) => (-1, id(cpu)?, 0),
            Subject::Cgroup { directory, cpu } => {
                (directory.as_raw_fd(), id(cpu)?, abi::PERF_FLAG_PID_CGROUP)
            }
        };
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = (flags | abi::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `attr` is valid for reads and writes of the size that it states.
        let fd = check(unsafe {
            perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, leader, flags)
        })?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Starts the event. A leader starts its whole group, if the members were opened enabled.
    #[inline]
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Stops the event. A leader stops its whole group.
    #[inline]
    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends this event's records to the ring of `owner`, which must be on the same CPU or thread.
    pub fn redirect_to(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Reads an event opened with [`EventFd::FORMAT`]. `None` is a pinned event that found no room.
    pub fn read(&self) -> io::Result<Option<RawCount>> {
        Ok(self
            .read_words()?
            .map(|[count, enabled, running]| RawCount {
                count,
                enabled,
                running,
            }))
    }

    /// Reads the words of any `read_format`. Those that the kernel leaves out are zero.
    pub fn read_words<const N: usize>(&self) -> io::Result<Option<[u64; N]>> {
        let mut words = [[0; 8]; N];
        let length = rustix::io::read(&self.0, words.as_flattened_mut())?;
        Ok((length > 0).then_some(words.map(u64::from_ne_bytes)))
    }

    /// Reads a leader opened with [`EventFd::GROUP_FORMAT`], and passes each member's place and count to `each`.
    /// Returns false for a pinned group that found no room.
    pub fn read_group(&self, mut each: impl FnMut(usize, RawCount)) -> io::Result<bool> {
        let mut words = [[0; 8]; 3 + Self::MAX_GROUP];
        let length = rustix::io::read(&self.0, words.as_flattened_mut())?;
        let [_members, enabled, running, counts @ ..] = &words[..length / 8] else {
            return Ok(false);
        };
        let (enabled, running) = (u64::from_ne_bytes(*enabled), u64::from_ne_bytes(*running));
        for (place, count) in counts.iter().enumerate() {
            each(
                place,
                RawCount {
                    count: u64::from_ne_bytes(*count),
                    enabled,
                    running,
                },
            );
        }
        Ok(true)
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[inline]
fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
