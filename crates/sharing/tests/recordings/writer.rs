//! Writes recordings that `perf` can read too, in the file form and the pipe form.

use std::io::Cursor;

use cpucache_sharing::{Report, read_recording};

pub const MS: u64 = 1_000_000;
pub const CPUS: u64 = 64;

const L1_HIT: u64 = 0x140 | 1 << 33;
pub const LOAD: u64 = 2 | L1_HIT;
pub const STORE: u64 = 4 | L1_HIT;
pub const LOCKED_LOAD: u64 = LOAD | 1 << 25;
/// A load of a line that another core on the node had modified.
pub const HITM: u64 = 2 | 0x840 | 3 << 33 | 1 << 23;

/// IP, TID, TIME, ADDR, CPU, PERIOD, WEIGHT and DATA_SRC.
const SAMPLE_TYPE: u64 = 0xc18f;

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn string(text: &str) -> Vec<u8> {
    [
        &(padded(text).len() as u32).to_le_bytes()[..],
        &padded(text),
    ]
    .concat()
}

pub fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [
        &kind.to_le_bytes()[..],
        &misc.to_le_bytes(),
        &(8 + body.len() as u16).to_le_bytes(),
        body,
    ]
    .concat()
}

/// A thread on a CPU.
#[derive(Clone, Copy)]
pub struct Actor {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
}

pub struct Recording {
    pub records: Vec<u8>,
    /// Of the records that follow.
    pub time: u64,
    pub cpu_id: &'static str,
    pub event_name: &'static str,
    pub line_size: u32,
}

impl Recording {
    pub fn new() -> Self {
        Self {
            records: Vec::new(),
            time: 1000 * MS,
            cpu_id: "GenuineIntel,6,85,4",
            event_name: "cpu/mem-loads,ldlat=30/P",
            line_size: 64,
        }
    }

    pub fn sample(&mut self, by: Actor, pc: u64, address: u64, source: u64) {
        let body = words(&[
            pc,
            pair(by.pid, by.tid),
            self.time,
            address,
            by.cpu.into(),
            1,
            100,
            source,
        ]);
        self.records.extend(record(9, 2, &body));
    }

    pub fn side_band(&mut self, by: Actor, kind: u32, misc: u16, body: &[u8]) {
        let origin = words(&[pair(by.pid, by.tid), self.time, by.cpu.into()]);
        self.records
            .extend(record(kind, misc, &[body, &origin].concat()));
    }

    pub fn name(&mut self, by: Actor, name: &str) {
        self.side_band(
            by,
            3,
            0,
            &[words(&[pair(by.pid, by.tid)]), padded(name)].concat(),
        );
    }

    /// Maps 1 GiB. `mode` is as in `/proc/PID/maps`.
    pub fn map(&mut self, by: Actor, start: u64, mode: &str, inode: u64, path: &str) {
        let (protection, misc) = if mode.contains('x') {
            (5, 2)
        } else {
            (3, 2 | 1 << 13)
        };
        let modes = pair(protection, if mode.ends_with('s') { 1 } else { 2 });
        let fields = words(&[
            pair(by.pid, by.tid),
            start,
            1 << 30,
            0,
            pair(8, 1),
            inode,
            0,
            modes,
        ]);
        self.side_band(by, 10, misc, &[fields, padded(path)].concat());
    }

    pub fn finish_round(&mut self) {
        self.records.extend(record(68, 0, &[]));
    }

    fn attr() -> Vec<u8> {
        let sample_id_all = 1 << 18;
        words(&[pair(4, 64), 0x1cd, 1, SAMPLE_TYPE, 0, sample_id_all, 0, 0])
    }

    fn features(&self) -> [(u64, Vec<u8>); 6] {
        let node = [
            words(&[pair(1, 0), 1 << 20, 1 << 20]),
            string(&format!("0-{}", CPUS - 1)),
        ]
        .concat();
        let cache = [
            words(&[pair(1, 1), pair(1, self.line_size), pair(64, 8)]),
            string("Data"),
            string("32K"),
            string("0"),
        ];
        let cpus = words(&[CPUS << 32 | CPUS]);
        [
            (6, string("x86_64")),
            (7, cpus),
            (9, string(self.cpu_id)),
            (
                12,
                [
                    words(&[pair(1, 64)]),
                    Self::attr(),
                    vec![0; 4],
                    string(self.event_name),
                ]
                .concat(),
            ),
            (14, node),
            (20, cache.concat()),
        ]
    }

    pub fn file_form(&self) -> Vec<u8> {
        let (features, data_bytes) = (self.features(), self.records.len() as u64);
        let present = features.iter().map(|(bit, _)| 1 << bit).sum();
        let header = words(&[104, 80, 104, 80, 184, data_bytes, 0, 0, present, 0, 0, 0]);
        let mut file = [
            b"PERFILE2",
            &header[..],
            &Self::attr(),
            &[0; 16],
            &self.records,
        ]
        .concat();
        let mut at = (file.len() + 16 * features.len()) as u64;
        for (_, bytes) in &features {
            file.extend(words(&[at, bytes.len() as u64]));
            at += bytes.len() as u64;
        }
        file.extend(features.into_iter().flat_map(|(_, bytes)| bytes));
        file
    }

    pub fn pipe_form(&self) -> Vec<u8> {
        let features = self
            .features()
            .map(|(bit, bytes)| record(80, 0, &[words(&[bit]), bytes].concat()));
        [
            b"PERFILE2",
            &words(&[16])[..],
            &record(64, 0, &Self::attr()),
            &features.concat(),
            &self.records,
        ]
        .concat()
    }

    pub fn report(&self) -> Report {
        read_recording(Cursor::new(self.file_form())).unwrap()
    }
}

/// A busy service: each thread has a slot in one hot line, reads a shared table, and works through memory of its own.
/// As perf does, each round holds one CPU's samples after another's.
pub fn busy_service(samples: u64, threads: u32, hot_percent: u8) -> Recording {
    const PER_ROUND: u64 = 100;
    let (mut recording, mut random) = (Recording::new(), fastrand::Rng::with_seed(6));
    let actors: Vec<_> = (0..threads)
        .map(|nth| Actor {
            pid: 100,
            tid: 100 + nth,
            cpu: nth % CPUS as u32,
        })
        .collect();
    actors
        .iter()
        .for_each(|&actor| recording.name(actor, "service"));
    recording.map(actors[0], 0x40_0000, "r-xp", 1, "/nonexistent/service");
    recording.map(actors[0], 1 << 32, "rw-p", 0, "//anon");
    let mut round_start = recording.time;
    for _ in 0..samples.div_ceil(PER_ROUND * u64::from(threads)) {
        for (nth, &actor) in (0..).zip(&actors) {
            for step in 0..PER_ROUND {
                recording.time = round_start + step * MS / 4 + nth;
                let (pc, offset, source) = match (random.u8(..100) < hot_percent, random.bool()) {
                    (true, true) => (0, nth % 64, STORE),
                    (true, false) => (1, nth % 64, HITM),
                    (false, true) => (random.u64(2..200), 64 * random.u64(1..1000), LOAD),
                    (false, false) => (
                        random.u64(200..400),
                        ((nth + 1) << 18) + 8 * random.u64(..1 << 14),
                        STORE,
                    ),
                };
                recording.sample(actor, 0x40_0000 + 16 * pc, (1 << 32) + offset, source);
            }
        }
        round_start += PER_ROUND * MS / 4;
        recording.finish_round();
    }
    recording
}
