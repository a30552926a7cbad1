//! The CPUs that can be emulated, and the plugin's options.

/// A microarchitecture, which decides the counters and the meaning of event codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    Skylake,
    IceLake,
    GoldenCove,
    Gracemont,
    Zen2,
    Zen4,
}

impl Core {
    pub fn is_amd(self) -> bool {
        matches!(self, Self::Zen2 | Self::Zen4)
    }

    /// As one hardware thread has them with SMT on.
    pub fn general_counters(self) -> u32 {
        match self {
            Self::Skylake => 4,
            Self::IceLake | Self::GoldenCove => 8,
            Self::Gracemont | Self::Zen2 | Self::Zen4 => 6,
        }
    }

    pub fn fixed_counters(self) -> u32 {
        match self {
            Self::Skylake | Self::Gracemont => 3,
            Self::IceLake | Self::GoldenCove => 4,
            Self::Zen2 | Self::Zen4 => 0,
        }
    }
}

/// How the PMU misreports cache events. Instructions and cycles stay true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lie {
    /// They open and count nothing, as under some hypervisors.
    Zeros,
    /// They take every L1 miss to have come from memory, as an event of the wrong level would.
    Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Model {
    /// The core of the even CPUs, and that of the odd ones.
    cores: [Core; 2],
    /// A power of two, because the kernel groups CPUs by the high bits of their APIC ids.
    pub cpus_per_llc: u32,
    pub lie: Option<Lie>,
}

impl Model {
    /// Takes `cpu=NAME`, `cpus_per_llc=N` and `lie=none|zeros|level`.
    pub fn parse<'a>(options: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let mut cores = None;
        let mut cpus_per_llc = 64;
        let mut lie = None;
        for option in options {
            let invalid = || format!("`{option}` is not a valid option");
            match option.split_once('=').ok_or_else(invalid)? {
                ("cpu", "skylake") => cores = Some([Core::Skylake; 2]),
                ("cpu", "icelake") => cores = Some([Core::IceLake; 2]),
                ("cpu", "sapphirerapids") => cores = Some([Core::GoldenCove; 2]),
                ("cpu", "alderlake") => cores = Some([Core::GoldenCove, Core::Gracemont]),
                ("cpu", "zen2") => cores = Some([Core::Zen2; 2]),
                ("cpu", "zen4") => cores = Some([Core::Zen4; 2]),
                ("cpus_per_llc", count) => {
                    cpus_per_llc = count.parse().map_err(|_| invalid())?;
                }
                ("lie", "none") => lie = None,
                ("lie", "zeros") => lie = Some(Lie::Zeros),
                ("lie", "level") => lie = Some(Lie::Level),
                _ => return Err(invalid()),
            }
        }
        if !u32::is_power_of_two(cpus_per_llc) {
            return Err(format!(
                "{cpus_per_llc} CPUs cannot share an LLC: it must be a power of two"
            ));
        }
        Ok(Self {
            cores: cores.ok_or("the option `cpu` is missing")?,
            cpus_per_llc,
            lie,
        })
    }

    pub fn core(&self, cpu: u32) -> Core {
        self.cores[cpu as usize % 2]
    }

    pub fn is_hybrid(&self) -> bool {
        self.cores[0] != self.cores[1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_option_is_named() {
        for option in ["cpu=z80", "lie", "cpus_per_llc=many"] {
            let error = Model::parse(["cpu=zen4", option]).unwrap_err();
            assert!(error.contains(option), "{error}");
        }
        assert!(Model::parse(["cpu=zen4", "cpus_per_llc=3"]).is_err());
        assert!(Model::parse([]).is_err());
    }
}
