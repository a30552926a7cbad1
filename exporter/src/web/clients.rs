//! Bounds what clients can hold: time, connections and the memory of unread responses.
//!
//! At a limit an old client is dropped and the new one is served, so those that stall cannot lock out a scraper.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::metrics::Usage;

const MIN_CONNECTIONS: usize = 4;
const MAX_CONNECTIONS: usize = 256;
const HANG_UP_CHECK: Duration = Duration::from_millis(250);
/// From connecting to the end of the first request's headers.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// From one request to the next. It outlasts a scrape interval of a minute.
const NEXT_REQUEST: Duration = Duration::from_secs(75);
/// Unread responses may hold this much, or this many of the largest if that is more.
const UNREAD_BYTES: usize = 2 << 20;
const UNREAD_BODIES: usize = 3;

/// Clients may take a third of the descriptors that are free now. While profiles are served each holds two, and
/// collections and reloads need some too.
pub fn connection_limit() -> usize {
    let free = Usage::read().ok().and_then(|usage| {
        Some(
            usage
                .max_descriptors?
                .saturating_sub(usage.open_descriptors),
        )
    });
    free.map_or(MAX_CONNECTIONS, |free| free as usize / 3)
        .clamp(MIN_CONNECTIONS, MAX_CONNECTIONS)
}

/// The open connections.
pub struct Clients {
    limit: usize,
    open: Mutex<Vec<Weak<Client>>>,
    on_drop: Box<dyn Fn() + Send + Sync>,
}

/// One connection.
pub struct Client {
    activity: watch::Sender<Activity>,
    /// A copy of its socket, for [`Client::while_connected`].
    socket: Option<OwnedFd>,
}

struct Activity {
    /// When it connected, or last made a request.
    last: Instant,
    deadline: Instant,
    /// The body that is being sent.
    unread: Weak<Bytes>,
}

/// Keeps [`Activity::unread`] alive for as long as the HTTP library holds the body.
struct UnreadBody(Arc<Bytes>);

impl AsRef<[u8]> for UnreadBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Clients {
    /// `on_drop` is called for each client that is dropped to make room.
    pub fn new(limit: usize, on_drop: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            limit,
            open: Mutex::default(),
            on_drop: Box::new(on_drop),
        }
    }

    pub fn admit(&self, socket: Option<OwnedFd>) -> Arc<Client> {
        let mut clients = self.alive();
        if clients.len() >= self.limit {
            self.evict_idlest();
        }
        let now = Instant::now();
        let activity = Activity {
            last: now,
            deadline: now + FIRST_REQUEST,
            unread: Weak::new(),
        };
        let client = Arc::new(Client {
            activity: watch::Sender::new(activity),
            socket,
        });
        clients.push(Arc::clone(&client));
        *self.open.lock().unwrap_or_else(PoisonError::into_inner) =
            clients.iter().map(Arc::downgrade).collect();
        client
    }

    /// Tells whether there was a client to drop.
    pub fn evict_idlest(&self) -> bool {
        let clients = self.alive();
        let idlest = clients
            .iter()
            .min_by_key(|client| client.activity.borrow().last);
        idlest.inspect(|client| self.evict(client)).is_some()
    }

    /// Accounts for a body that is about to be sent. Clients that share one count it once.
    pub fn track_unread(&self, client: &Client, body: Bytes) -> Bytes {
        let body = Arc::new(body);
        client
            .activity
            .send_modify(|activity| activity.unread = Arc::downgrade(&body));

        let mut readers = HashMap::<_, Vec<_>>::new();
        for client in self.alive() {
            let unread = client.activity.borrow().unread.upgrade();
            if let Some(unread) = unread {
                readers
                    .entry((unread.as_ptr(), unread.len()))
                    .or_default()
                    .push(client);
            }
        }
        let largest = readers.keys().map(|(_, size)| *size).max().unwrap_or(0);
        let mut held: usize = readers.keys().map(|(_, size)| size).sum();
        let mut others: Vec<_> = readers
            .into_iter()
            .filter(|((start, _), _)| *start != body.as_ptr())
            .collect();
        // Large and long unread goes first: a scraper takes a small, compressed body, and takes it quickly.
        others.sort_by_cached_key(|((_, size), clients)| {
            Reverse(
                clients
                    .iter()
                    .map(|client| {
                        client.activity.borrow().last.elapsed().as_nanos() * *size as u128
                    })
                    .min(),
            )
        });
        for ((_, size), clients) in others {
            if held <= UNREAD_BYTES.max(UNREAD_BODIES * (largest + largest / 8)) {
                break;
            }
            clients.iter().for_each(|client| self.evict(client));
            held -= size;
        }
        Bytes::from_owner(UnreadBody(body))
    }

    fn alive(&self) -> Vec<Arc<Client>> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        open.iter()
            .filter_map(Weak::upgrade)
            .filter(|client| client.activity.borrow().deadline > now)
            .collect()
    }

    fn evict(&self, client: &Client) {
        client
            .activity
            .send_modify(|activity| activity.deadline = activity.last);
        (self.on_drop)();
    }
}

impl Client {
    pub fn note_request(&self) {
        let now = Instant::now();
        self.activity.send_if_modified(|activity| {
            let evicted = activity.deadline == activity.last;
            if !evicted {
                activity.last = now;
                activity.deadline = now + NEXT_REQUEST;
            }
            !evicted
        });
    }

    /// Awaits `work` however long it takes, unless the client hangs up.
    pub async fn while_connected<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let hang_up = async {
            while !self.has_hung_up() {
                self.note_request();
                sleep(HANG_UP_CHECK).await;
            }
        };
        tokio::select! {
            outcome = work => Some(outcome),
            () = hang_up => None,
        }
    }

    /// The HTTP library does not tell: it lets a scraper close its half of the connection after the request.
    fn has_hung_up(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| {
            let closed = PollFd::new(socket, PollFlags::RDHUP);
            poll(&mut [closed], Some(&Timespec::default())) == Ok(1)
        })
    }

    /// Returns when the connection must be closed.
    pub async fn expired(&self) {
        let mut activity = self.activity.subscribe();
        loop {
            let deadline = activity.borrow_and_update().deadline;
            if timeout_at(deadline, activity.changed()).await.is_err() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_open(client: &Client) -> bool {
        client.activity.borrow().deadline > Instant::now()
    }

    fn backdate(client: &Client, seconds: u64) {
        client
            .activity
            .send_modify(|activity| activity.last -= Duration::from_secs(seconds));
    }

    #[test]
    fn the_idlest_connection_makes_room() {
        let clients = Clients::new(MAX_CONNECTIONS, || ());
        let mut all: Vec<_> = (0..MAX_CONNECTIONS).map(|_| clients.admit(None)).collect();
        backdate(&all[7], 1);
        all.push(clients.admit(None));
        all[7].note_request();
        let closed: Vec<_> = (0..all.len()).filter(|&at| !is_open(&all[at])).collect();
        assert_eq!(closed, [7]);
    }

    #[tokio::test]
    async fn long_work_ends_when_its_client_hangs_up() {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let client = Clients::new(1, || ()).admit(Some(ours.into()));
        let work = sleep(2 * HANG_UP_CHECK);
        assert_eq!(client.while_connected(work).await, Some(()));
        drop(theirs);
        let work = sleep(Duration::from_mins(1));
        assert_eq!(client.while_connected(work).await, None);
    }

    #[test]
    fn a_shared_body_counts_once_and_a_sent_one_not_at_all() {
        let clients = Clients::new(MAX_CONNECTIONS, || panic!("a client was dropped"));
        let body = Bytes::from(vec![0; UNREAD_BYTES]);
        let sharers: Vec<_> = (0..100).map(|_| clients.admit(None)).collect();
        let _unread: Vec<_> = sharers
            .iter()
            .map(|client| clients.track_unread(client, body.clone()))
            .collect();
        for client in (0..10).map(|_| clients.admit(None)).collect::<Vec<_>>() {
            clients.track_unread(&client, vec![0; UNREAD_BYTES].into());
        }
    }

    #[test]
    fn large_old_bodies_make_room_before_a_small_one() {
        let clients = Clients::new(MAX_CONNECTIONS, || ());
        let stall = |size, age| {
            let client = clients.admit(None);
            backdate(&client, age);
            (clients.track_unread(&client, vec![0; size].into()), client)
        };
        let slow_scraper = stall(10_000, 9);
        let stalled: Vec<_> = (1..9).rev().map(|age| stall(UNREAD_BYTES, age)).collect();
        assert!(is_open(&slow_scraper.1));
        let open: Vec<_> = stalled.iter().map(|(_, client)| is_open(client)).collect();
        assert_eq!(open, [false, false, false, false, false, true, true, true]);
    }
}
