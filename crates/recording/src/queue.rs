//! Puts events in order of time.

/// The most events held back. It takes a recording without rounds, or a very large machine, to come near.
const MAX_QUEUED: usize = 4 << 20;

/// Merges the CPUs' buffers, each of which is in order only by itself.
pub struct Queue<T> {
    events: Vec<(u64, T)>,
    newest: u64,
    newest_of_last_round: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            newest: 0,
            newest_of_last_round: 0,
        }
    }
}

impl<T> Queue<T> {
    /// Holds an event back until nothing can precede it.
    pub fn push(&mut self, time: u64, event: T) {
        self.newest = self.newest.max(time);
        self.events.push((time, event));
    }

    /// Whether it is time to take the [`older_half`](Self::older_half), so that memory stays bounded.
    pub fn is_full(&self) -> bool {
        self.events.len() >= MAX_QUEUED
    }

    /// After every buffer has been read once more, nothing can precede what the round before saw.
    pub fn finish_round(&mut self) -> impl Iterator<Item = (u64, T)> {
        let settled = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.oldest(move |events| events.partition_point(|(time, _)| *time <= settled))
    }

    /// Takes half of the events, though others may yet precede them.
    pub fn older_half(&mut self) -> impl Iterator<Item = (u64, T)> {
        self.oldest(|events| events.len() / 2)
    }

    /// Takes what is left at the end.
    pub fn all(&mut self) -> impl Iterator<Item = (u64, T)> {
        self.oldest(<[_]>::len)
    }

    fn oldest(
        &mut self,
        count: impl FnOnce(&[(u64, T)]) -> usize,
    ) -> impl Iterator<Item = (u64, T)> {
        // Stable, since records that perf makes up for running processes all have time 0.
        self.events.sort_by_key(|(time, _)| *time);
        self.events.drain(..count(&self.events))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_read_in_turn_come_out_in_order_and_promptly() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut released, mut pushed) = (Queue::default(), Vec::new(), 0);
        let mut read_up_to = [1; 4];
        let mut now = 1;
        for _ in 0..200 {
            for from in &mut read_up_to {
                now += random.u64(1..100);
                for time in (*from..now).filter(|_| random.bool()) {
                    queue.push(time, ());
                    pushed += 1;
                }
                *from = now;
            }
            released.extend(queue.finish_round().map(|(time, _)| time));
            assert!(queue.events.len() < 1500);
        }
        released.extend(queue.all().map(|(time, _)| time));
        assert!(released.is_sorted());
        assert_eq!(released.len(), pushed);
    }
}
