//! Splits a stream of Arm SPE packets into records.

/// What one sampled operation's packets say. Hardware leaves out what it does not know.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Record {
    pub pc: Option<u64>,
    pub address: Option<u64>,
    /// The operation packet's payload, if it is a load or a store.
    pub memory_operation: Option<u8>,
    pub events: u64,
    pub source: Option<u16>,
    pub context: Option<u32>,
    pub ticks: Option<u64>,
}

const ADDRESS_BITS: u64 = u64::MAX >> 8;

/// The records that end within the bytes. Hardware writes each whole, so only a truncated buffer loses one.
pub(super) struct Records<'a>(pub &'a [u8]);

impl Records<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn payload(&mut self, header: u8) -> Option<u64> {
        let bytes = self.0.split_off(..1 << (header >> 4 & 3))?;
        Some(
            bytes
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    }
}

impl Iterator for Records<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let mut record = Record::default();
        loop {
            let mut header = self.byte()?;
            let mut index = header & 7;
            let extended = header & 0xfc == 0x20;
            if extended {
                let second = self.byte()?;
                (header, index) = (second, (header & 3) << 3 | second & 7);
            }
            if header == 0x01 {
                return Some(record);
            }
            // Padding, alignment, and all other headers below 0x40 have no payload.
            if header < 0x40 {
                continue;
            }
            let payload = self.payload(header)?;
            match header {
                0xb0..=0xb7 if index == 0 => record.pc = Some(instruction_address(payload)),
                0xb0..=0xb7 if index == 2 => record.address = Some(data_address(payload)),
                _ if extended => {}
                0x71 => {
                    return Some(Record {
                        ticks: Some(payload),
                        ..record
                    });
                }
                0x49 => record.memory_operation = Some(payload as u8),
                0x64..=0x67 => record.context = Some(payload as u32),
                _ if header & 0xcf == 0x42 => record.events = payload,
                _ if header & 0xcf == 0x43 => record.source = Some(payload as u16),
                _ => {}
            }
        }
    }
}

/// The top byte holds the security state and the exception level; the kernel runs at the non-secure EL1 or EL2.
fn instruction_address(payload: u64) -> u64 {
    let in_kernel = matches!(payload >> 61, 0b101 | 0b110);
    if in_kernel {
        payload | !ADDRESS_BITS
    } else {
        payload & ADDRESS_BITS
    }
}

/// The top byte is a tag.
fn data_address(payload: u64) -> u64 {
    let in_kernel = payload >> 52 & 0xf == 0xf;
    if in_kernel {
        payload | !ADDRESS_BITS
    } else {
        payload & ADDRESS_BITS
    }
}
