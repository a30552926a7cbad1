//! Runs a look at the file system on a thread that can be left behind, as it must be when a file server is dead.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Worker {
    stuck: Option<JoinHandle<()>>,
}

impl Worker {
    /// `None` if the job takes too long, or an earlier one is still stuck.
    pub fn run<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.stuck.take_if(|thread| thread.is_finished());
        if self.stuck.is_some() {
            return None;
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        let thread = thread::Builder::new()
            .spawn(move || drop(sender.send(job())))
            .ok()?;
        let answer = wait_for(&receiver).ok();
        self.stuck = answer.is_none().then_some(thread);
        answer
    }
}

/// Waits twice, since one wait also runs out when this whole process is stopped.
pub fn wait_for<T>(receiver: &Receiver<T>) -> Result<T, RecvTimeoutError> {
    receiver
        .recv_timeout(TIMEOUT)
        .or_else(|_| receiver.recv_timeout(TIMEOUT))
}
