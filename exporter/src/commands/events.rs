//! `cpucache events`: what this machine can count, or what the catalogue chooses for any CPU.

use std::io::{self, Write};
use std::process::ExitCode;

use cpucache_pmu::count::Counters;
use cpucache_pmu::event::{self, Encoding};
use cpucache_pmu::machine::{Choice, Core, CpuId, Machine};
use cpucache_pmu::{Reason, Unavailable};
use cpucache_text::Table;
use serde::Serialize;

const OTHER_FORMS: &str =
    "Also accepted: rNNNN, pmu/term=value/, the tracepoint subsystem:name, and :u or :k after any.";

/// List the events that this machine can count, or those chosen for another CPU
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cpucache events
  cpucache events --all --json
  cpucache events --cpu GenuineIntel-6-8F-6
  cpucache events --cpu 0x410fd4f0")]
pub struct Args {
    /// Show the catalogue's choice for this CPU: vendor-family-model-stepping as perf writes it, or an Arm MIDR
    #[arg(long, value_name = "ID")]
    cpu: Option<CpuId>,
    /// Also list what this machine cannot count, with the reason
    #[arg(long, conflicts_with = "cpu")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing {
    cpu: Option<String>,
    vendor: &'static str,
    family: &'static str,
    events: Vec<Row>,
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    pmu: Option<String>,
    /// The raw code in hex. A generic event has none.
    code: Option<String>,
    event: Option<String>,
    unit: Option<&'static str>,
    description: Option<&'static str>,
    unavailable: Option<&'static str>,
}

impl Row {
    fn named(name: &str) -> Self {
        let described = event::describe(name);
        let (unit, description) = described
            .map(|described| (described.unit, described.about.as_str()))
            .unzip();
        Self {
            name: name.to_owned(),
            unit,
            description,
            ..Self::default()
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (listing, notes) = match &args.cpu {
        Some(id) => (chosen_for(id), Vec::new()),
        None => countable_here(args.all)?,
    };
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&listing)?)?;
    } else {
        write_text(&mut out, listing, &notes)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn chosen_for(id: &CpuId) -> Listing {
    let cores = Core::all_of(Some(id));
    let mut events = Vec::new();
    for core in &cores {
        let row = |name: &str, choice: Option<Choice>| Row {
            pmu: (cores.len() > 1).then(|| core.pmu.to_owned()),
            code: choice.and_then(|choice| choice.code).map(hex),
            event: choice.map(|choice| choice.event.to_owned()),
            unavailable: choice.is_none().then(|| Reason::NoSuchEvent.as_str()),
            ..Row::named(name)
        };
        for described in event::descriptions()
            .iter()
            .filter(|it| it.differs_by_cpu())
        {
            let mut choices = core
                .choices()
                .filter(|choice| choice.name == described.name);
            events.push(row(&described.name, choices.next()));
            events.extend(choices.map(|addend| row(&described.name, Some(addend))));
        }
        events.extend(vendor_only(core).map(|choice| row(choice.event, Some(choice))));
    }
    Listing {
        cpu: Some(id.to_string()),
        vendor: cores[0].vendor,
        family: cores[0].family,
        events,
    }
}

/// The events that have no portable name.
fn vendor_only(core: &Core) -> impl Iterator<Item = Choice> {
    core.choices().filter(|choice| choice.name.is_empty())
}

/// Opens each event to find out. The notes explain what keeps many events out at once.
fn countable_here(all: bool) -> anyhow::Result<(Listing, Vec<String>)> {
    let machine = Machine::detect();
    let mut names: Vec<_> = event::descriptions()
        .iter()
        .map(|described| described.name.clone())
        .collect();
    let vendors = machine.cores().iter().take(1).flat_map(vendor_only);
    names.extend(vendors.map(|choice| choice.event.to_owned()));
    for pmu in machine
        .pmu_names()
        .iter()
        .filter_map(|name| machine.pmu(name))
        .filter(|pmu| !pmu.is_uncore())
    {
        names.extend(
            pmu.aliases()
                .iter()
                .map(|alias| format!("{}/{alias}/", pmu.name())),
        );
    }
    // Some drivers list an alias with a blank for the user to fill.
    names.retain(|name| event::check(&machine, name).is_ok());

    let (mut events, mut notes) = (Vec::new(), Vec::new());
    for name in names {
        let mut row = Row::named(&name);
        if let Ok(event) = event::resolve(&machine, &name, false)? {
            let raw_code = |(pmu, Encoding { kind, config, .. }): &(Option<usize>, Encoding)| {
                (machine.core_pmus()[(*pmu)?].kind() == *kind).then(|| hex(*config))
            };
            row.code = event
                .parts()
                .flat_map(|part| &part.encodings)
                .map(raw_code)
                .collect::<Option<Vec<_>>>()
                .map(|codes| codes.join(", "));
        }
        let counters = Counters::builder().event(&name).open()?;
        row.event = Some(counters.requested()[0].event.clone())
            .filter(|event| !event.is_empty() && *event != name);
        if let Some(Unavailable { reason, advice }) = &counters.requested()[0].unavailable {
            row.unavailable = Some(reason.as_str());
            if *reason != Reason::NoSuchEvent && !notes.contains(advice) {
                notes.push(advice.clone());
            }
        }
        if all || row.unavailable.is_none() {
            events.push(row);
        }
    }
    notes.push(OTHER_FORMS.to_owned());
    let cpu = machine.cpu_id().map(CpuId::to_string);
    Ok((
        Listing {
            cpu,
            vendor: machine.vendor(),
            family: machine.family(),
            events,
        },
        notes,
    ))
}

fn write_text(out: &mut impl Write, listing: Listing, notes: &[String]) -> io::Result<()> {
    let Listing {
        cpu,
        vendor,
        family,
        events,
    } = listing;
    writeln!(
        out,
        "{}: {vendor} {family}\n",
        cpu.as_deref().unwrap_or("This CPU")
    )?;
    let titles = [
        "name",
        "pmu",
        "code",
        "unavailable",
        "unit",
        "description",
        "event",
    ];
    let mut table = Table::new(titles.len(), titles);
    for Row {
        name,
        pmu,
        code,
        event,
        unit,
        description,
        unavailable,
    } in events
    {
        let [unavailable, unit, description] =
            [unavailable, unit, description].map(|text| text.map(String::from));
        table.push([Some(name), pmu, code, unavailable, unit, description, event]);
    }
    write!(out, "{table}")?;
    notes
        .iter()
        .try_for_each(|note| writeln!(out, "\n{}", note.replace(". ", ".\n")))
}

fn hex(code: u64) -> String {
    format!("{code:#06x}")
}
