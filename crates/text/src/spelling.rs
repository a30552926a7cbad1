//! Comparing words as people type them.

/// Whether two words differ only in case, hyphens and underscores.
pub fn same_word(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = letters(word).collect();
    let distance =
        |candidate: &str| strsim::osa_distance(&word, &letters(candidate).collect::<String>());
    // The length alone rules out a word that would be slow to compare.
    let candidates = candidates
        .into_iter()
        .filter(|candidate| word.len() <= 2 * candidate.len() + 1);
    let (distance, candidate) = candidates
        .map(|candidate| (distance(candidate), candidate))
        .min_by_key(|pair| pair.0)?;
    (distance <= word.len().div_ceil(3)).then_some(candidate)
}

/// A sentence to append that offers the nearest candidate, or nothing.
pub fn hint<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates)
        .map(|nearest| format!(" Did you mean `{nearest}`?"))
        .unwrap_or_default()
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    word.chars()
        .filter(|letter| !matches!(letter, '-' | '_'))
        .map(|letter| letter.to_ascii_lowercase())
}
