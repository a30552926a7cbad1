//! What the tracker's and the accounting's tables have in common.

use std::hash::Hash;

use foldhash::HashMap;

/// Gives back the room that a burst took.
pub fn shrink<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 8 * map.len() + 1024 {
        map.shrink_to(2 * map.len());
    }
}
