//! Many sleeping processes.

use std::io;
use std::thread::sleep;
use std::time::Duration;

use cpucache_text::grouped;
use procfs::process::{Process, all_processes};
use rustix::process::Signal;

use super::process::Running;
use super::{FOLLOWED, Rig};

pub struct Crowd {
    pub size: usize,
    group: Running,
}

impl Crowd {
    pub fn gather(rig: &Rig, size: usize) -> anyhow::Result<Self> {
        // The parent is one of them.
        let children = size - 1;
        let mut command = rig.workload(FOLLOWED, &format!("crowd {children} report sleep 3600000"));
        let mut group = Running::start(&mut command, &rig.options.scratch)?;
        group.wait_until("the crowd", |group| {
            group.log().is_ok_and(|log| log.lines().count() == children)
        })?;
        Ok(Self { size, group })
    }

    /// As a table's row puts it.
    pub fn name(&self) -> String {
        format!("{} processes", grouped(self.size as u64))
    }

    pub fn leader(&self) -> u32 {
        self.group.pid()
    }

    /// The setting that leaves room for each to have its own series.
    pub fn limit_setting(&self) -> String {
        format!("max_processes: {}\n", self.size.max(2000))
    }

    /// Makes every process run, so that all their counts change, and outlasts the gap between two collections.
    pub fn stir(&self) -> io::Result<()> {
        self.group.signal(Signal::STOP)?;
        self.group.signal(Signal::CONT)?;
        sleep(self.stirring_time());
        Ok(())
    }

    pub fn stirring_time(&self) -> Duration {
        Duration::from_millis(120) + Duration::from_micros(30) * self.size as u32
    }
}

impl Drop for Crowd {
    /// Waits until the orphans are reaped, so that the next crowd is alone.
    fn drop(&mut self) {
        _ = self.group.signal(Signal::KILL);
        let is_member = |process: &Process| process.stat().is_ok_and(|stat| stat.comm == FOLLOWED);
        let remaining = || all_processes().map_or(0, |all| all.flatten().filter(is_member).count());
        (0..100)
            .take_while(|_| remaining() > 1)
            .for_each(|_| sleep(Duration::from_millis(100)));
    }
}
