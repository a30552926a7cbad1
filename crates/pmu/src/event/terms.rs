//! Turning `event=0xd1,umask=0x20` into bits, by a PMU's format files.

use super::Encoding;
use super::spelling::same_word;
use crate::machine::Pmu;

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
        let alias = (!term.contains('=')).then(|| pmu.aliases().into_iter().find(|name| same_word(name, term.trim())));
        let expansion = alias.flatten().and_then(|alias| pmu.read(&format!("events/{alias}")));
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
        Some((name, value)) => {
            Ok((name.trim(), parse_number(value.trim()).ok_or_else(|| TermError::NotANumber(term.into()))?))
        }
        None => Ok(parse_raw(term).map_or((term, 1), |code| ("config", code))),
    }
}

/// A decimal number, or one in hex after `0x`.
pub(crate) fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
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
    *word = deposit(*word, &bits, value).ok_or_else(|| TermError::TooWide(term.trim().to_owned()))?;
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
