//! Turning `event=0xd1,umask=0x20` into bits, by a PMU's format files.

use cpucache_text::same_word;

use super::Encoding;
use crate::machine::{Pmu, parse_number};

/// Terms that a PMU cannot encode.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TermError {
    /// The PMU has no field or alias of this name.
    #[error("the PMU has no term or event `{0}`")]
    Unknown(String),
    /// This term's value is not a number.
    #[error("the value in `{0}` is not a decimal or 0x number")]
    NotANumber(String),
    /// This term's value has more bits than its field.
    #[error("the value in `{0}` does not fit the field")]
    TooWide(String),
}

/// Encodes a list of terms and aliases, such as `mem-loads,ldlat=30`. A later term replaces an earlier one.
pub fn encode(pmu: &Pmu, terms: &str) -> Result<Encoding, TermError> {
    let mut encoding = Encoding::new(pmu.kind(), 0);
    for term in terms.split(',') {
        let alias = (!term.contains('=')).then(|| {
            pmu.aliases()
                .into_iter()
                .find(|name| same_word(name, term.trim()))
        });
        let expansion = alias
            .flatten()
            .and_then(|alias| pmu.read(&format!("events/{alias}")));
        for term in expansion.as_deref().unwrap_or(term).split(',') {
            apply(pmu, term, &mut encoding)?;
        }
    }
    Ok(encoding)
}

/// A term's name and value. A bare name has the value 1, and `rNNNN` sets the whole of `config`.
pub(super) fn parse(term: &str) -> Result<(&str, u64), TermError> {
    let term = term.trim();
    match term.split_once('=') {
        Some((name, value)) => Ok((
            name.trim(),
            parse_number(value.trim()).ok_or_else(|| TermError::NotANumber(term.into()))?,
        )),
        None => Ok(parse_raw(term).map_or((term, 1), |code| ("config", code))),
    }
}

/// The value of a `name=` term, with any quotes taken off.
pub(super) fn label(term: &str) -> Option<&str> {
    let (key, value) = term.split_once('=')?;
    same_word(key.trim(), "name").then(|| value.trim().trim_matches(['\'', '"']))
}

/// The code in `rNNNN`.
pub(super) fn parse_raw(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(['r', 'R'])?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

fn apply(pmu: &Pmu, term: &str, encoding: &mut Encoding) -> Result<(), TermError> {
    let (name, value) = parse(term)?;
    let unknown = || TermError::Unknown(name.to_owned());
    let format = match pmu.terms().into_iter().find(|known| same_word(known, name)) {
        Some(known) => pmu.read(&format!("format/{known}")).ok_or_else(unknown)?,
        None => format!("{}:0-63", name.to_lowercase()),
    };
    let (word, bits) = format.split_once(':').ok_or_else(unknown)?;
    let word = match word {
        "config" => &mut encoding.config,
        "config1" => &mut encoding.config1,
        "config2" => &mut encoding.config2,
        _ => return Err(unknown()),
    };
    // Bits are listed as CPUs are.
    let bits = crate::machine::parse_cpu_list(bits).map_err(|_| unknown())?;
    *word =
        deposit(*word, &bits, value).ok_or_else(|| TermError::TooWide(term.trim().to_owned()))?;
    Ok(())
}

/// Spreads `value` over the given bits of `word`, lowest first. `None` if it does not fit.
fn deposit(mut word: u64, bits: &[u32], mut value: u64) -> Option<u64> {
    for &bit in bits {
        word = word & !1_u64.checked_shl(bit)? | (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(word)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fixture::Fixture;
    use crate::skip::test_data;

    #[test]
    fn a_later_term_replaces_the_aliases_own() {
        let fixture = Fixture::x86("GenuineIntel-6-55-7");
        let encoding = encode(
            &fixture.machine().pmu("cpu").unwrap(),
            "mem_loads, ldlat=28,inv",
        )
        .unwrap();
        assert_eq!(
            (encoding.kind, encoding.config, encoding.config1),
            (4, 0x80_01cd, 28)
        );
    }

    #[test]
    fn amds_event_field_is_in_two_pieces() {
        let fixture = Fixture::empty().pmu("cpu", 4, &[("format/event", "config:0-7,32-35")]);
        let pmu = fixture.machine().pmu("cpu").unwrap();
        assert_eq!(encode(&pmu, "event=0x1c0").unwrap().config, 0x1_0000_00c0);
        assert_eq!(
            encode(&pmu, "event=0x1000"),
            Err(TermError::TooWide("event=0x1000".into()))
        );
    }

    #[test]
    fn a_deposit_changes_only_its_own_bits() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let (word, mask) = (random.u64(..), random.u64(1..));
            let bits: Vec<u32> = (0..64).filter(|bit| mask >> bit & 1 == 1).collect();
            let value = random.u64(..) >> (64 - bits.len());
            let result = deposit(word, &bits, value).unwrap();
            assert_eq!(result & !mask, word & !mask);
            assert_eq!(
                bits.iter()
                    .rev()
                    .fold(0, |read, bit| read << 1 | result >> bit & 1),
                value
            );
        }
    }

    #[test]
    fn a_real_intel_pmu_encodes() {
        let Some(folder) = test_data("sysfs/intel-go-perfevent") else {
            return;
        };
        let fixture = Fixture::empty().file("sys/bus/event_source/uevent", "");
        std::os::unix::fs::symlink(
            folder,
            fixture.machine().path("sys/bus/event_source/devices"),
        )
        .unwrap();
        let pmu = fixture.machine().pmu("cpu").unwrap();
        assert_eq!(
            encode(&pmu, "mem-stores,cmask=2,edge").unwrap().config,
            0x0204_82d0
        );
    }
}
