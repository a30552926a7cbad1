//! The kernel's conversion from the CPU's ticks to nanoseconds.

use super::mapping::{Mapping, control_field};

const HAS_OFFSET: u64 = 1 << 3;
const HAS_ZERO: u64 = 1 << 4;
const IS_SHORT: u64 = 1 << 5;

/// Converts the CPU's ticks, as found in AUX data, to the nanoseconds in records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// Nanoseconds a tick, times two to the power of `shift`.
    pub multiplier: u32,
    /// See `multiplier`.
    pub shift: u16,
    /// The time at tick 0.
    pub zero: u64,
    /// For a tick counter narrower than 64 bits: a recent full value, and the mask of the bits that it has.
    pub short: Option<(u64, u64)>,
}

impl Clock {
    /// The time at which the tick counter showed `ticks`.
    pub fn to_time(&self, ticks: u64) -> u64 {
        let ticks = self.short.map_or(ticks, |(base, mask)| {
            base.wrapping_add(ticks.wrapping_sub(base) & mask)
        });
        let scaled =
            (u128::from(ticks) * u128::from(self.multiplier)).unbounded_shr(self.shift.into());
        self.zero.wrapping_add(scaled as u64)
    }

    /// The clock of the times in records.
    pub(super) fn read(page: &Mapping) -> Option<Self> {
        page.consistently(|| Self::load(page, HAS_ZERO, control_field!(page, time_zero)))
    }

    /// The clock that reads zero when the kernel last updated the page.
    pub(super) fn since_update(page: &Mapping) -> Option<Self> {
        Self::load(page, HAS_OFFSET, control_field!(page, time_offset))
    }

    fn load(page: &Mapping, needed: u64, zero: u64) -> Option<Self> {
        let capabilities = control_field!(page, __bindgen_anon_1.capabilities);
        (capabilities & needed != 0).then(|| Self {
            multiplier: control_field!(page, time_mult),
            shift: control_field!(page, time_shift),
            zero,
            short: (capabilities & IS_SHORT != 0).then(|| {
                (
                    control_field!(page, time_cycles),
                    control_field!(page, time_mask),
                )
            }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn a_short_counter_keeps_rising_when_it_wraps() {
        let clock = Clock {
            multiplier: 5,
            shift: 1,
            zero: 100,
            short: Some((0x1f0, 0xff)),
        };
        assert_eq!(clock.to_time(0xf0), 100 + 0x1f0 * 5 / 2);
        assert_eq!(clock.to_time(0x02), 100 + 0x202 * 5 / 2);
    }
}
