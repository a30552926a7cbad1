//! Keeps the tables of docs/metrics.md equal to the families. `CPUCACHE_BLESS=1 cargo test reference` rewrites them.

use std::fs;

use super::scope::Scope;
use super::{Family, Kind, Unit, fixture, table};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/metrics.md");
const HEADER: &str =
    "| Prometheus name | Type | Labels | OTLP name | Meaning |\n|---|---|---|---|---|\n";

fn row(family: &Family) -> String {
    let mut labels = Vec::new();
    let Ok(()) = family.try_for_each(&fixture::report(1), |series| {
        for (name, _) in series.owner.iter().chain(series.detail) {
            let name = format!("`{name}`");
            if !labels.contains(&name) {
                labels.push(name);
            }
        }
        Ok::<_, std::convert::Infallible>(())
    });
    let unit = match family.unit {
        Unit::Seconds => "_seconds",
        Unit::Bytes => "_bytes",
        Unit::Things(_) | Unit::None => "",
    };
    let (kind, total) = match family.kind {
        Kind::Counter => ("counter", "_total"),
        Kind::Gauge => ("gauge", ""),
    };
    let Family { name, help, .. } = family;
    format!(
        "| `{}{unit}{total}` | {kind} | {} | `{name}` | {help} |\n",
        name.replace('.', "_"),
        labels.join(", ")
    )
}

fn tables() -> [String; 7] {
    let rows = |families: Vec<Family>| families.iter().map(row).collect::<String>();
    let any_scope = rows(table::totals(Scope::Unattributed)).replace("unattributed", "SCOPE");
    let [owners, interference, machine, sampler, exporter, otlp] = [
        table::owners(),
        table::interference(),
        table::machine(),
        table::sampler(),
        table::exporter(),
        table::otlp(),
    ]
    .map(rows);
    [
        any_scope,
        owners,
        interference,
        machine,
        sampler,
        exporter,
        otlp,
    ]
}

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let mut parts = page.split(HEADER);
    let mut current = parts.next().unwrap().to_owned();
    for table in tables() {
        let part = parts.next().expect("docs/metrics.md lacks a table");
        current.extend([HEADER, &table]);
        current.extend(
            part.split_inclusive('\n')
                .skip_while(|line| line.starts_with('|')),
        );
    }
    if std::env::var_os("CPUCACHE_BLESS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(
            page == current,
            "docs/metrics.md is stale: run `CPUCACHE_BLESS=1 cargo test reference`"
        );
    }
}
