//! Telling a true zero from a counter that runs and counts nothing, as some virtual PMUs' do.

use super::Slot;
use crate::event::Rate;
use crate::{Reason, Unavailable};

/// What a counter made of a little work that misses every cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SelfTest {
    NotRun,
    Silent,
    Counted,
}

/// What to make of a counter that reads zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zero {
    /// The counter works, or its event may really never happen.
    True,
    /// The counter could not be tested.
    Unproven,
    /// The counter stood still through work that must move it.
    Broken,
}

impl Zero {
    /// Judges each slot by its self-test.
    pub fn of_each(slots: &[Slot], tests: &[SelfTest]) -> Vec<Self> {
        let hardware = || slots.iter().zip(tests).filter(|(slot, _)| slot.is_hardware);
        let pmu_is_silent = hardware().all(|(_, test)| *test != SelfTest::Counted)
            && hardware().any(|(slot, test)| {
                slot.resolved.rate == Rate::Constant && *test == SelfTest::Silent
            });
        let judge = |(slot, test): (&Slot, &SelfTest)| match test {
            _ if !slot.is_hardware => Self::True,
            SelfTest::Counted => Self::True,
            _ if pmu_is_silent => Self::Broken,
            _ if slot.resolved.rate == Rate::Unknown => Self::True,
            SelfTest::Silent => Self::Broken,
            SelfTest::NotRun => Self::Unproven,
        };
        slots.iter().zip(tests).map(judge).collect()
    }

    /// Why the zero is withheld, if the counter is known to be broken.
    pub fn unavailable(self) -> Option<Unavailable> {
        let advice = "The counter runs but stays at zero through work that must move it. Hypervisors that hide an event \
                      do this. Use a bare-metal machine, or a larger instance type.";
        (self == Self::Broken).then(|| Unavailable {
            reason: Reason::AlwaysZero,
            advice: advice.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::SelfTest::{Counted, NotRun, Silent};
    use super::Zero::{Broken, True, Unproven};
    use super::*;
    use crate::machine::fixture::Fixture;

    fn zeros(tests: &[(&str, SelfTest)]) -> Vec<Zero> {
        let fixture = Fixture::x86("GenuineIntel-6-8F-8");
        let slot = |name| {
            Slot::new(
                crate::event::resolve(&fixture.machine(), name, false)
                    .unwrap()
                    .unwrap(),
            )
        };
        let (slots, tests): (Vec<_>, Vec<_>) =
            tests.iter().map(|&(name, test)| (slot(name), test)).unzip();
        Zero::of_each(&slots, &tests)
    }

    #[test]
    fn a_silent_cache_event_is_withheld_beside_those_that_work() {
        assert_eq!(
            zeros(&[
                ("cycles", Counted),
                ("l1_access", Counted),
                ("llc_miss", Silent),
                ("l2_miss", NotRun)
            ]),
            [True, True, Broken, Unproven]
        );
    }

    #[test]
    fn the_zero_of_an_event_that_may_never_happen_stands() {
        assert_eq!(
            zeros(&[
                ("cycles", Counted),
                ("VFPSpec", Silent),
                ("r1234", Silent),
                ("major-faults", NotRun)
            ]),
            [True; 4]
        );
    }

    #[test]
    fn no_hardware_zero_stands_on_a_pmu_that_counts_nothing() {
        assert_eq!(
            zeros(&[
                ("cycles", Silent),
                ("r1234", Silent),
                ("page-faults", NotRun)
            ]),
            [Broken, Broken, True]
        );
    }
}
