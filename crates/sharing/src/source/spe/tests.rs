use super::*;
use crate::sample::{Place, Served};

fn load(events: u64, source: Option<u16>) -> Record {
    Record {
        pc: Some(4),
        address: Some(64),
        memory_operation: Some(0),
        events: events | 2,
        source,
        ..Record::default()
    }
}

fn served(midr: u64, record: Record) -> Option<(Place, bool)> {
    access(&record, Table::for_midr(midr))?
        .served
        .map(|Served { place, modified }| (place, modified))
}

#[test]
fn one_source_value_means_something_else_on_each_family() {
    let (neoverse_v2, hip12, ampere_one) = (0x410f_d4f1, 0x480f_d060, 0xc00f_ac30);
    assert_eq!(
        served(neoverse_v2, load(0, Some(0))),
        Some((Place::L1, false))
    );
    assert_eq!(
        served(hip12, load(0, Some(0))),
        Some((Place::PeerCache, false))
    );
    assert_eq!(
        served(neoverse_v2, load(0, Some(9))),
        Some((Place::PeerCache, false))
    );
    assert_eq!(
        served(hip12, load(0, Some(9))),
        Some((Place::RemoteMemory, false))
    );
    assert_eq!(
        served(ampere_one, load(0, Some(9))),
        Some((Place::L2, false))
    );
    assert_eq!(
        served(hip12, load(0, Some(7))),
        Some((Place::RemoteCache, true))
    );
}

#[test]
fn without_a_known_source_the_events_decide() {
    let (neoverse_n1, kunpeng_920) = (0x413f_d0c1, 0x481f_d010);
    assert_eq!(
        served(neoverse_n1, load(0, None)),
        None,
        "a missing packet is not source 0"
    );
    assert_eq!(
        served(kunpeng_920, load(0x4, Some(0))),
        Some((Place::L1, false))
    );
    assert_eq!(
        served(kunpeng_920, load(0x10c, Some(0))),
        Some((Place::Llc, false))
    );
    assert_eq!(
        served(kunpeng_920, load(0x30c, None)),
        Some((Place::LocalMemory, false))
    );
    assert_eq!(
        served(kunpeng_920, load(0xa0_000c, None)),
        Some((Place::PeerCache, true))
    );
}

#[test]
fn an_atomic_is_an_update_and_an_operation_that_did_not_retire_is_nothing() {
    let direction = |operation, events| {
        access(
            &Record {
                memory_operation: Some(operation),
                events,
                ..load(0, None)
            },
            Table::Unknown,
        )
        .map(|it| it.direction)
    };
    assert_eq!(direction(0x06, 2), Some(Direction::Update));
    assert_eq!(
        direction(0x04, 2),
        Some(Direction::Load),
        "a SIMD load has the same bit"
    );
    assert_eq!(
        direction(0x0b, 2),
        Some(Direction::Store),
        "an exclusive store"
    );
    assert_eq!(direction(0x00, 0), None);
}

#[test]
fn extended_and_unknown_packets_are_stepped_over() {
    let extended_address = [0x21, 0xb0, 9, 9, 9, 9, 9, 9, 9, 9];
    let stream = [
        &extended_address[..],
        &[0x20, 0x00, 0x9e, 0x71, 0x01, 0x49, 0x01, 0x42, 0x02, 0x01],
    ]
    .concat();
    let expected = Record {
        memory_operation: Some(1),
        events: 2,
        ..Record::default()
    };
    assert_eq!(Records(&stream).collect::<Vec<_>>(), [expected]);
}

#[test]
fn a_cut_stream_gives_a_prefix_of_its_records() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..500 {
        let mut stream = vec![0; 600];
        random.fill(&mut stream);
        let whole: Vec<_> = Records(&stream).collect();
        assert!(whole.starts_with(&Records(&stream[..random.usize(..600)]).collect::<Vec<_>>()));
    }
}

/// The records in the text of `perf report --dump`.
fn as_perf_decodes(dump: &str) -> Vec<Record> {
    const EVENTS: [(&str, u32); 4] = [
        ("RETIRED", 1),
        ("L1D-ACCESS", 2),
        ("TLB-ACCESS", 4),
        ("NOT-TAKEN", 6),
    ];
    let hex = |word: &str| u64::from_str_radix(&word[2..], 16).unwrap();
    let extend = |address: u64| ((address << 8).cast_signed() >> 8).cast_unsigned();
    let (mut records, mut record) = (Vec::new(), Record::default());
    for line in dump.lines() {
        match line[62..].split_whitespace().collect::<Vec<_>>()[..] {
            ["PC", address, ..] => record.pc = Some(extend(hex(address))),
            ["VA", address] => record.address = Some(extend(hex(address))),
            ["LD", "GP-REG"] => record.memory_operation = Some(0),
            ["CONTEXT", id, _] => record.context = Some(hex(id) as u32),
            ["DATA-SOURCE", source] => record.source = source.parse().ok(),
            ["EV", ref names @ ..] => {
                record.events = EVENTS
                    .iter()
                    .filter(|it| names.contains(&it.0))
                    .map(|it| 1 << it.1)
                    .sum()
            }
            ["TS", ticks] => records.push(Record {
                ticks: ticks.parse().ok(),
                ..std::mem::take(&mut record)
            }),
            ["END"] => records.push(std::mem::take(&mut record)),
            _ => {}
        }
    }
    records
}

#[test]
fn real_packets_decode_as_perf_decodes_them() {
    let Some(folder) = crate::skip::test_data("spe") else {
        return;
    };
    for name in [
        "arm-load-with-pa",
        "quipper-load-and-branch",
        "spe-b1-ts0",
        "spe-b1-ts1",
    ] {
        // One stream stops before its last record's end.
        let packets = [
            std::fs::read(folder.join(format!("{name}.spe"))).unwrap(),
            vec![0x01],
        ]
        .concat();
        let dump = std::fs::read_to_string(folder.join(format!("{name}.expected.txt"))).unwrap();
        let expected = as_perf_decodes(&format!("{dump}{:62}END", ""));
        assert!(expected.iter().any(|record| record.pc.is_some()));
        assert_eq!(Records(&packets).collect::<Vec<_>>(), expected, "{name}");
    }
}
