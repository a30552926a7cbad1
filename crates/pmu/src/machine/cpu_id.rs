//! A CPU model's identity, from `/proc/cpuinfo` or in the form that perf writes.

use std::collections::HashMap;
use std::io::BufRead;
use std::str::FromStr;
use std::{fmt, iter};

/// A CPU model. It is written as perf writes it: `GenuineIntel-6-8F-6`, or `0x00000000410fd0c0` for Arm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuId {
    /// What CPUID reports.
    X86 {
        /// Such as `GenuineIntel`.
        vendor: String,
        /// With the extended family added.
        family: u32,
        /// With the extended model added.
        model: u32,
        /// The revision of the model.
        stepping: u32,
    },
    /// The value of MIDR_EL1.
    Arm(u32),
}

/// Text that is not a [`CpuId`].
#[derive(Debug, thiserror::Error)]
#[error(
    "expected vendor-family-model-stepping with the last two in hex, such as GenuineIntel-6-8F-6, \
     or an Arm MIDR, such as 0x410fd0c0"
)]
pub struct BadCpuId;

/// One CPU's lines of `/proc/cpuinfo`.
pub(super) type Stanza = HashMap<String, String>;

/// Reads no further than it is asked to: the kernel takes milliseconds to write all of a large machine's.
pub(super) fn stanzas(cpuinfo: impl BufRead) -> impl Iterator<Item = Stanza> {
    let mut lines = cpuinfo.lines().map_while(Result::ok);
    iter::from_fn(move || {
        let field = |line: String| {
            line.split_once(':')
                .map(|(key, value)| (key.trim().into(), value.trim().into()))
        };
        Some(lines.by_ref().map_while(field).collect()).filter(|stanza: &Stanza| !stanza.is_empty())
    })
}

impl CpuId {
    pub(super) fn from_stanza(stanza: &Stanza) -> Option<Self> {
        let number = |key: &str| u32::try_from(super::parse_number(stanza.get(key)?)?).ok();
        let Some(vendor) = stanza.get("vendor_id") else {
            let model = number("CPU implementer")? << 24 | 0xf << 16 | number("CPU part")? << 4;
            return Some(Self::Arm(
                model | number("CPU variant")? << 20 | number("CPU revision")?,
            ));
        };
        // Some hypervisors make the kernel write "unknown".
        let stepping = number("stepping").unwrap_or(0);
        Some(Self::X86 {
            vendor: vendor.clone(),
            family: number("cpu family")?,
            model: number("model")?,
            stepping,
        })
    }

    /// The product line, the model within it, and the stepping.
    pub(crate) fn parts(&self) -> (String, u32, u32) {
        match *self {
            Self::X86 {
                ref vendor,
                family,
                model,
                stepping,
            } => (format!("{vendor}-{family}"), model, stepping),
            Self::Arm(midr) => (
                format!("arm-{:#x}", midr >> 24),
                midr >> 4 & 0xfff,
                midr & 0xf,
            ),
        }
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86 {
                vendor,
                family,
                model,
                stepping,
            } => write!(f, "{vendor}-{family}-{model:X}-{stepping:X}"),
            Self::Arm(midr) => write!(f, "{midr:#018x}"),
        }
    }
}

impl FromStr for CpuId {
    type Err = BadCpuId;

    fn from_str(text: &str) -> Result<Self, BadCpuId> {
        let hex = |digits: &str| {
            u32::from_str_radix(digits.trim_start_matches("0x"), 16).map_err(|_| BadCpuId)
        };
        let (vendor, family, model, stepping) = match text.trim().split('-').collect::<Vec<_>>()[..]
        {
            [midr] => {
                return hex(&midr.to_lowercase())
                    .ok()
                    .filter(|id| id >> 24 != 0)
                    .map(Self::Arm)
                    .ok_or(BadCpuId);
            }
            [vendor, family, model] => (vendor, family, model, "0"),
            [vendor, family, model, stepping] => (vendor, family, model, stepping),
            _ => return Err(BadCpuId),
        };
        if vendor.is_empty() || !vendor.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(BadCpuId);
        }
        let family = family.parse().map_err(|_| BadCpuId)?;
        Ok(Self::X86 {
            vendor: vendor.to_owned(),
            family,
            model: hex(model)?,
            stepping: hex(stepping)?,
        })
    }
}
