//! The name that the threads of one pool share.

/// A thread's name without the numbers that a pool gives its threads.
///
/// A number that stands alone or ends the name is dropped. Digits within a word are kept.
///
/// ```
/// use cpucache_sampler::thread_pool_name;
///
/// assert_eq!(thread_pool_name("http-worker-12"), "http-worker");
/// assert_eq!(thread_pool_name("pool-1-thread-3"), "pool-thread");
/// assert_eq!(thread_pool_name("G1 Conc#0"), "G1 Conc");
/// ```
pub fn thread_pool_name(name: &str) -> String {
    let is_separator = |c: char| c.is_ascii_punctuation() || c.is_whitespace();
    let mut kept = String::new();
    // Each piece is a word with the separator after it.
    for piece in name.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_digit()) {
            kept.push_str(piece);
        }
    }
    // The kernel cuts a name at 15 bytes, which can leave the separator of a number that is gone.
    let is_left_over = |c: char| c.is_ascii_digit() || c.is_whitespace() || "-_#:./([".contains(c);
    match kept.trim_end_matches(is_left_over) {
        "" => "unnamed".into(),
        name => name.into(),
    }
}
