//! Which events to open for each source. Encodings come from sysfs, so new cores need no table.

use std::fs;
use std::io::ErrorKind;

use cpucache_pmu::Error;
use cpucache_pmu::event::encode;
use cpucache_pmu::machine::{Machine, Pmu, parse_cpu_list};
use cpucache_pmu::sample::{Code, Fields, Options, Rate, Trigger};
use foldhash::HashMap;

use crate::sample::Source;
use crate::source::spe::Table;

/// Prime, so as not to keep step with the program or the scheduler's tick. It gives a busy thread five samples a window.
const TIMER_NANOSECONDS: u64 = 999_983;
/// Each CPU's period differs, by up to this much. With one period, two threads' samples would keep their distance, and
/// might never show what both do at one instant.
const TIMER_SPREAD_NANOSECONDS: u64 = 100_000;
/// The difference between neighbours, where there is room. Their samples then pass each other ten times a second.
const TIMER_STEP_NANOSECONDS: u64 = 9_973;
/// How much of the stack each timer sample copies.
const STACK_BYTES: u16 = 1024;
/// Of loads, and again of stores.
const PEBS_SAMPLES_A_SECOND: u64 = 3000;
/// Gives the exact instruction. From Sapphire Rapids on, 3 needs the first counter, which cannot sample loads.
const PEBS_PRECISION: u8 = 2;
/// Of these samples, about two in five are loads or stores.
const IBS_CYCLES: u64 = 400_000;
/// A thread that waits for a contended line retires few operations, so this is shorter than the others.
const SPE_OPERATIONS: u64 = 65_536;
/// With an AUX ring half as large, this fits in what the kernel lets any user lock for each CPU.
const RING_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Plan {
    pub source: Source,
    pub triggers: Vec<Trigger>,
    pub options: Options,
    pub spe_tables: HashMap<u32, Table>,
}

impl Plan {
    fn new(source: Source, triggers: Vec<Trigger>, fields: Fields) -> Self {
        let usual = Options::default();
        let options = Options {
            fields: usual.fields | fields,
            side_band: true,
            ring_bytes: RING_BYTES,
            ..usual
        };
        Self {
            source,
            triggers,
            options,
            spe_tables: HashMap::default(),
        }
    }

    pub fn timer(machine: &Machine) -> Self {
        let (clock, options) = cpucache_recording::timer(TIMER_NANOSECONDS, STACK_BYTES);
        let mut triggers = Vec::new();
        let cpus = machine.online_cpus().unwrap_or_default();
        let count = cpus.len() as u64;
        for (nth, cpu) in (0..).zip(cpus) {
            let step = TIMER_STEP_NANOSECONDS.min(TIMER_SPREAD_NANOSECONDS / count);
            triggers.push(Trigger {
                rate: Rate::Period(TIMER_NANOSECONDS - count / 2 * step + nth * step),
                cpus: Some(vec![cpu]),
                ..clock.clone()
            });
        }
        Self {
            source: Source::Timer,
            triggers: if triggers.is_empty() {
                vec![clock]
            } else {
                triggers
            },
            options: Options {
                ring_bytes: RING_BYTES,
                ..options
            },
            spe_tables: HashMap::default(),
        }
    }

    /// The error is a clause that says why there is none.
    pub fn hardware(machine: &Machine) -> Result<Self, String> {
        let names = machine.pmu_names();
        let spe: Vec<_> = names
            .iter()
            .filter(|name| name.starts_with("arm_spe"))
            .filter_map(|it| machine.pmu(it))
            .collect();
        let pebs: Vec<_> = machine
            .core_pmus()
            .iter()
            .filter(|pmu| has(pmu, "events/mem-loads"))
            .collect();
        if let Some(pmu) = machine.pmu("ibs_op") {
            ibs(&pmu)
        } else if !spe.is_empty() {
            Self::spe(&spe)
        } else if !pebs.is_empty() {
            let triggers = pebs
                .into_iter()
                .map(pebs_triggers)
                .collect::<Result<Vec<_>, _>>()?
                .concat();
            Ok(Self::new(
                Source::Pebs,
                triggers,
                Fields::ADDRESS | Fields::DATA_SOURCE,
            ))
        } else {
            Err("the kernel offers no PEBS, IBS or SPE, as in most virtual machines".into())
        }
    }

    /// Why the kernel did not open the events, as a clause.
    pub fn explain_refusal(&self, error: &Error) -> String {
        match error.os_error() {
            // Distributions carry this back to older kernels, so the version does not tell.
            Some(cause)
                if self.source == Source::Ibs && cause.kind() == ErrorKind::InvalidInput =>
            {
                "this kernel's AMD IBS cannot follow a process, as that of Linux 6.2 and later can"
                    .into()
            }
            Some(cause) => format!("{} cannot be opened: {cause}", self.source),
            None => format!("{} cannot be opened: {error}", self.source),
        }
    }

    fn spe(pmus: &[Pmu]) -> Result<Self, String> {
        let trigger = |pmu: &Pmu| {
            let shortest = pmu
                .read("caps/min_interval")
                .and_then(|text| text.parse().ok())
                .unwrap_or(0);
            let terms = "ts_enable=1,load_filter=1,store_filter=1,jitter=1";
            let cpus = pmu
                .read("cpumask")
                .and_then(|list| parse_cpu_list(&list).ok());
            Ok(Trigger {
                cpus,
                ..trigger(pmu, terms, Rate::Period(SPE_OPERATIONS.max(shortest)))?
            })
        };
        let mut plan = Self::new(
            Source::Spe,
            pmus.iter().map(trigger).collect::<Result<_, String>>()?,
            Fields::CPU,
        );
        plan.options = Options {
            switches: true,
            aux_bytes: RING_BYTES / 2,
            ..plan.options
        };
        for &cpu in plan
            .triggers
            .iter()
            .flat_map(|trigger| trigger.cpus.iter().flatten())
        {
            let midr = fs::read_to_string(format!(
                "/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"
            ));
            plan.spe_tables.extend(
                midr.ok()
                    .and_then(|midr| Table::for_midr_text(&midr))
                    .map(|table| (cpu, table)),
            );
        }
        Ok(plan)
    }
}

fn has(pmu: &Pmu, file: &str) -> bool {
    pmu.read(file).is_some()
}

fn code(pmu: &Pmu, terms: &str) -> Result<Code, String> {
    encode(pmu, terms)
        .map(Code::from)
        .map_err(|error| format!("`{}/{terms}/` cannot be encoded: {error}", pmu.name()))
}

fn trigger(pmu: &Pmu, terms: &str, rate: Rate) -> Result<Trigger, String> {
    Ok(Trigger {
        name: format!("{}/{terms}/", pmu.name()),
        cpus: pmu.cpus(),
        ..Trigger::new(code(pmu, terms)?, rate)
    })
}

fn pebs_triggers(pmu: &Pmu) -> Result<[Trigger; 2], String> {
    let most = pmu
        .read("caps/max_precise")
        .and_then(|text| text.parse().ok())
        .filter(|&precision| precision > 0);
    let precise_ip = PEBS_PRECISION
        .min(most.ok_or("the PMU has no precise sampling, as in most virtual machines")?);
    // Unpinned, they would never run beside an exporter, whose cache events fill the counters that they need.
    let precise = |terms| {
        trigger(pmu, terms, Rate::Frequency(PEBS_SAMPLES_A_SECOND)).map(|it| Trigger {
            precise_ip,
            pinned: true,
            ..it
        })
    };
    // Sapphire Rapids gives no data source unless this event leads the group.
    let leader = has(pmu, "events/mem-loads-aux")
        .then(|| code(pmu, "mem-loads-aux"))
        .transpose()?;
    Ok([
        Trigger {
            leader,
            ..precise("mem-loads,ldlat=30")?
        },
        precise("mem-stores")?,
    ])
}

fn ibs(pmu: &Pmu) -> Result<Plan, String> {
    // Without the software filter, the kernel refuses to leave itself out.
    let filters = has(pmu, "format/swfilt");
    let operations = trigger(
        pmu,
        if filters { "swfilt=1" } else { "config=0" },
        Rate::Period(IBS_CYCLES),
    )?;
    Ok(Plan::new(
        Source::Ibs,
        vec![Trigger {
            include_kernel: !filters,
            ..operations
        }],
        Fields::ADDRESS | Fields::DATA_SOURCE,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a path under the PMUs' folder, a space, and the file's text.
    fn plan(kernel: &str, pmu_files: &str) -> Result<Plan, String> {
        let root = tempfile::tempdir().unwrap();
        let files = pmu_files
            .lines()
            .filter_map(|line| line.trim().split_once(' '));
        let files =
            files.map(|(path, text)| (format!("sys/bus/event_source/devices/{path}"), text));
        for (path, text) in files.chain([("proc/sys/kernel/osrelease".into(), kernel)]) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Plan::hardware(&Machine::detect_in(root.path()))
    }

    fn intel(name: &str, kind: u32, loads: &str, stores: &str, precision: u8) -> String {
        format!(
            "{name}/type {kind}
             {name}/caps/max_precise {precision}
             {name}/format/event config:0-7
             {name}/format/umask config:8-15
             {name}/format/ldlat config1:0-15
             {name}/events/mem-loads {loads},ldlat=3
             {name}/events/mem-stores {stores}\n"
        )
    }

    #[test]
    fn alder_lake_samples_both_kinds_of_core_and_leads_with_the_auxiliary_event() {
        let files = intel(
            "cpu_core",
            4,
            "event=0xcd,umask=0x1",
            "event=0xcd,umask=0x2",
            3,
        ) + &intel(
            "cpu_atom",
            10,
            "event=0xd0,umask=0x5",
            "event=0xd0,umask=0x6",
            3,
        ) + "cpu_core/cpus 0-1\ncpu_atom/cpus 2\ncpu_core/events/mem-loads-aux event=0x03,umask=0x82";
        let summary = |it: &Trigger| {
            (
                it.code.pmu_type,
                it.code.config,
                it.code.config1,
                it.leader.map(|it| it.config),
                it.cpus.clone(),
            )
        };
        let (big, little) = (Some(vec![0, 1]), Some(vec![2]));
        let expected = [
            (4, 0x1cd, 30, Some(0x8203), big.clone()),
            (4, 0x2cd, 0, None, big),
            (10, 0x5d0, 30, None, little.clone()),
            (10, 0x6d0, 0, None, little),
        ];
        let triggers = plan("6.12.0", &files).unwrap().triggers;
        assert_eq!(triggers.iter().map(summary).collect::<Vec<_>>(), expected);
        assert!(triggers.iter().all(|it| it.pinned && it.precise_ip == 2));
    }

    #[test]
    fn a_guest_without_precise_sampling_gets_a_reason() {
        assert!(
            plan("6.1.0", &intel("cpu", 4, "event=0xcd", "event=0xd0", 0))
                .unwrap_err()
                .contains("no precise sampling")
        );
        assert!(
            plan("6.1.0", "software/type 1")
                .unwrap_err()
                .contains("no PEBS, IBS or SPE")
        );
    }

    #[test]
    fn ibs_is_tried_on_any_kernel_and_leaves_out_the_kernel_only_where_it_can() {
        let summary = |plan: Plan| {
            (
                plan.triggers[0].code.pmu_type,
                plan.triggers[0].code.config2,
                plan.triggers[0].include_kernel,
            )
        };
        assert_eq!(
            plan("5.14.0-503.el9.x86_64", "ibs_op/type 11").map(summary),
            Ok((11, 0, true))
        );
        assert_eq!(
            plan("7.3.0", "ibs_op/type 11\nibs_op/format/swfilt config2:0").map(summary),
            Ok((11, 1, false))
        );
    }

    #[test]
    fn spe_asks_for_times_loads_stores_and_switches() {
        let files = "arm_spe_0/type 9
                     arm_spe_0/cpumask 0-1
                     arm_spe_0/format/ts_enable config:0
                     arm_spe_0/format/jitter config:16
                     arm_spe_0/format/load_filter config:33
                     arm_spe_0/format/store_filter config:34";
        let plan = plan("6.1.0", files).unwrap();
        assert_eq!(
            (plan.triggers[0].code.config, &plan.triggers[0].cpus),
            (0x6_0001_0001, &Some(vec![0, 1]))
        );
        assert!(plan.options.switches && plan.options.aux_bytes > 0);
    }
}
