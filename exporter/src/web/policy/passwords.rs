//! Basic authentication against bcrypt hashes.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use ring::digest::{SHA256, digest};
use tokio::sync::{Mutex as Turn, Semaphore};

const MAX_REMEMBERED: usize = 1000;
/// Each step doubles the time of a check. This one takes many seconds.
const MAX_COST: u32 = 18;

/// bcrypt is slow by design, so one check runs at a time, off the server's thread.
static CHECKING: Semaphore = Semaphore::const_new(1);

pub struct Passwords {
    hashes: BTreeMap<String, String>,
    /// By a digest of the credentials, so that neither memory nor timing gives them away.
    remembered: Mutex<HashMap<Vec<u8>, bool>>,
    /// Each address queues for one check at a time, so that its guesses do not hold up other clients.
    turns: Mutex<HashMap<IpAddr, Weak<Turn<()>>>>,
}

/// No message repeats the text, which may be a password.
pub fn checked_hash(text: &str) -> Result<String, String> {
    match text
        .parse()
        .map_or(0, |parts: bcrypt::HashParts| parts.get_cost())
    {
        ..4 => Err("this is not a bcrypt hash: make one with `htpasswd -nBC 10 NAME`".into()),
        4..=MAX_COST => Ok(text.to_owned()),
        _ => Err(format!(
            "the hash has a cost above {MAX_COST}, too slow for a scrape"
        )),
    }
}

impl Passwords {
    pub fn new(hashes: BTreeMap<String, String>) -> Self {
        Self {
            hashes,
            remembered: Mutex::default(),
            turns: Mutex::default(),
        }
    }

    pub async fn accept(&self, authorization: Option<&HeaderValue>, peer: IpAddr) -> bool {
        let Some(credentials) = authorization.and_then(decode) else {
            return false;
        };
        let key = digest(&SHA256, &credentials).as_ref().to_vec();
        let known = || {
            self.remembered
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .get(&key)
                .copied()
        };
        if let Some(is_right) = known() {
            return is_right;
        }
        let _turn = self.turn(peer).lock_owned().await;
        if let Some(is_right) = known() {
            return is_right;
        }
        let is_right = self.check(credentials).await.unwrap_or(false);
        let mut remembered = self
            .remembered
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if remembered.len() >= MAX_REMEMBERED {
            // Wrong guesses never push out a right password.
            let mut room = 0..MAX_REMEMBERED / 2;
            remembered.retain(|_, accepted| *accepted && room.next().is_some());
        }
        remembered.insert(key, is_right);
        is_right
    }

    fn turn(&self, peer: IpAddr) -> Arc<Turn<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&peer).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(peer, Arc::downgrade(&turn));
        turn
    }

    async fn check(&self, mut user: Vec<u8>) -> Option<bool> {
        let password = user.split_off(user.iter().position(|&byte| byte == b':')?);
        let own_hash = str::from_utf8(&user)
            .ok()
            .and_then(|user| self.hashes.get(user));
        // An unknown user takes as long to refuse as a known one.
        let hash = own_hash.or(self.hashes.values().next())?.clone();
        let permit = CHECKING.acquire().await.ok()?;
        let verify = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            bcrypt::verify(&password[1..], &hash)
        });
        Some(verify.await.ok()?.ok()? && own_hash.is_some())
    }
}

/// `user:password`.
fn decode(authorization: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD
        .decode(encoded.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))
}
