//! Reading a hardware counter without a system call: `rdpmc` on x86-64, the PMU's registers on arm64.

use std::io;

use rustix::param::page_size;

use super::mapping::{Mapping, control_field};
use super::{Clock, EventFd, RawCount};

const CAN_READ_COUNTER: u64 = 1 << 2;

/// The control page of a counter on the calling thread.
#[derive(Debug)]
pub struct UserPage {
    page: Mapping,
    owner: libc::pthread_t,
}

impl UserPage {
    /// Maps the page of an event that counts the calling thread alone.
    pub fn map(event: &EventFd) -> io::Result<Self> {
        Ok(Self {
            page: Mapping::new(event, 0, page_size())?,
            owner: this_thread(),
        })
    }

    /// The count now. `None` if only the kernel can tell: it forbids the read, the counter is off the PMU, or the
    /// caller is another thread or a forked child, whose CPU holds other counters.
    #[inline]
    pub fn read(&self) -> Option<RawCount> {
        if this_thread() != self.owner || !self.page.exists() {
            return None;
        }
        let page = &self.page;
        page.consistently(|| {
            let capabilities = control_field!(page, __bindgen_anon_1.capabilities);
            let register = control_field!(page, index)
                .checked_sub(1)
                .filter(|_| capabilities & CAN_READ_COUNTER != 0)?;
            let (enabled, running) = (
                control_field!(page, time_enabled),
                control_field!(page, time_running),
            );
            let since_update = match Clock::since_update(page) {
                Some(clock) => clock.to_time(arch::ticks()),
                None if enabled == running => 0,
                // Stale times would scale a shared counter wrongly.
                None => return None,
            };
            // SAFETY: the kernel has granted access and named the register.
            let value = sign_extend(
                unsafe { arch::counter(register) }?,
                control_field!(page, pmc_width),
            );
            let [enabled, running] = [enabled, running].map(|time| time.wrapping_add(since_update));
            Some(RawCount {
                count: control_field!(page, offset).wrapping_add(value) as u64,
                enabled,
                running,
            })
        })
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: always allowed.
    unsafe { libc::pthread_self() }
}

fn sign_extend(value: u64, width: u16) -> i64 {
    let unused = 64 - u32::from(width.clamp(1, 64));
    (value << unused) as i64 >> unused
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;

    pub fn ticks() -> u64 {
        // SAFETY: called only where the kernel offers the TSC to user space.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    pub unsafe fn counter(register: u32) -> Option<u64> {
        let (low, high): (u32, u32);
        // SAFETY: the caller has the kernel's leave. The fence keeps earlier loads inside the measured region.
        unsafe {
            asm!("lfence", "rdpmc", in("ecx") register, out("eax") low, out("edx") high, options(nostack))
        };
        Some(u64::from(high) << 32 | u64::from(low))
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::asm;

    macro_rules! system_register {
        ($($name:tt)+) => {{
            let value: u64;
            // SAFETY: the kernel has opened the register to user space.
            unsafe { asm!("isb", concat!("mrs {}, ", $($name)+), out(reg) value, options(nostack)) };
            value
        }};
    }

    pub fn ticks() -> u64 {
        system_register!("cntvct_el0")
    }

    pub unsafe fn counter(register: u32) -> Option<u64> {
        macro_rules! select {
            ($($number:literal)+) => {
                match register {
                    $($number => Some(system_register!("pmevcntr", $number, "_el0")),)+
                    31 => Some(system_register!("pmccntr_el0")),
                    // PMICNTR_EL0, by its encoding for assemblers that predate it.
                    32 => Some(system_register!("s3_3_c9_c4_0")),
                    _ => None,
                }
            };
        }
        select!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30)
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub fn ticks() -> u64 {
        0
    }

    pub unsafe fn counter(_register: u32) -> Option<u64> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::sign_extend;

    #[test]
    fn a_counter_programmed_negative_stays_negative() {
        assert_eq!(sign_extend(0xffff_ffff_fffe, 48), -2);
        assert_eq!(sign_extend(0xdead_0000_0000_0005, 48), 5);
        assert_eq!(sign_extend(u64::MAX, 64), -1);
    }
}
