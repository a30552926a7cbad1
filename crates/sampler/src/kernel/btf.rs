//! Finds fields and functions in the kernel's BTF. Rust's eBPF has no CO-RE, and aya keeps struct members private.

use foldhash::HashMap;

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;
/// Typedefs, qualifiers and tags: all stand for another type.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
const MAX_NESTING: usize = 16;

/// An index over BTF data.
pub struct Types<'a> {
    records: &'a [u8],
    strings: &'a [u8],
    /// Where the record of each type id starts. Id 0 is `void`.
    starts: Vec<usize>,
    /// Several structs can share a name.
    structs: HashMap<&'a [u8], Vec<u32>>,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl<'a> Types<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let body = data
            .get(word(data, 4)? as usize..)
            .filter(|_| data.starts_with(&MAGIC.to_ne_bytes()))?;
        let section = |at| {
            body.get(word(data, at)? as usize..)?
                .get(..word(data, at + 4)? as usize)
        };
        let mut types = Self {
            records: section(8)?,
            strings: section(16)?,
            starts: vec![usize::MAX],
            structs: HashMap::default(),
        };
        let mut start = 0;
        while start < types.records.len() {
            let id = types.starts.len() as u32;
            types.starts.push(start);
            let (kind, items) = types.kind_and_items(id)?;
            if kind == STRUCT {
                let name = types.name_at(start)?;
                types.structs.entry(name).or_default().push(id);
            }
            start += 12
                + match kind {
                    1 | 14 | 17 => 4,
                    3 => 12,
                    6 | 13 => 8 * items,
                    STRUCT | UNION | 15 | 19 => 12 * items,
                    _ => 0,
                };
        }
        Some(types)
    }

    /// The offset in bits of `struct.field.field`. A `|` parts the names that a field has had.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let (name, fields) = path.split_once('.')?;
        self.structs.get(name.as_bytes())?.iter().find_map(|&id| {
            let found = fields.split('.').try_fold((id, 0), |(id, offset), field| {
                let (id, within) = field
                    .split('|')
                    .find_map(|name| self.member(id, name, MAX_NESTING))?;
                Some((id, u32::checked_add(offset, within)?))
            });
            Some(found?.1)
        })
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        (1..self.starts.len() as u32).find(|&id| {
            self.kind_and_items(id)
                .is_some_and(|(kind, _)| kind == FUNCTION)
                && self.name_at(self.starts[id as usize]) == Some(name.as_bytes())
        })
    }

    /// A member's type and offset, also from within nameless structs and unions.
    fn member(&self, id: u32, name: &str, nesting: usize) -> Option<(u32, u32)> {
        let (nesting, (kind, items)) = (nesting.checked_sub(1)?, self.kind_and_items(id)?);
        let start = self.starts[id as usize];
        if ALIASES.contains(&kind) {
            return self.member(word(self.records, start + 8)?, name, nesting);
        }
        let has_bitfields = word(self.records, start + 4)? >> 31 != 0;
        (0..items)
            .filter(|_| matches!(kind, STRUCT | UNION))
            .find_map(|index| {
                let at = start + 12 + 12 * index;
                let (id, offset) = (word(self.records, at + 4)?, word(self.records, at + 8)?);
                let offset = if has_bitfields {
                    offset & 0xff_ffff
                } else {
                    offset
                };
                match self.name_at(at)? {
                    b"" => self
                        .member(id, name, nesting)
                        .and_then(|(id, within)| Some((id, offset.checked_add(within)?))),
                    found => (found == name.as_bytes()).then_some((id, offset)),
                }
            })
    }

    fn kind_and_items(&self, id: u32) -> Option<(u32, usize)> {
        let info = word(self.records.get(*self.starts.get(id as usize)?..)?, 4)?;
        Some((info >> 24 & 0x1f, (info & 0xffff) as usize))
    }

    fn name_at(&self, at: usize) -> Option<&'a [u8]> {
        self.strings
            .get(word(self.records, at)? as usize..)?
            .split(|&byte| byte == 0)
            .next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct s { int a; union { struct t const b; }; int c:1; }`, `struct t { int a, c; }` and a function `f`.
    fn sample() -> Vec<u8> {
        let strings = b"\0s\0t\0a\0b\0c\0f\0";
        let records: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[
                1,
                1 << 31 | STRUCT << 24 | 3,
                24,
                5,
                1,
                0,
                0,
                3,
                64,
                9,
                1,
                1 << 24 | 131,
            ],
            &[0, UNION << 24 | 1, 8, 7, 4, 0],
            &[0, 10 << 24, 5],
            &[3, STRUCT << 24 | 2, 8, 5, 1, 0, 9, 1, 32],
            &[11, FUNCTION << 24, 0],
        ];
        let length = records.concat().len() as u32 * 4;
        let header = [
            u32::from(MAGIC),
            24,
            0,
            length,
            length,
            strings.len() as u32,
        ];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&records.concat()),
            &strings[..],
        ]
        .concat()
    }

    #[test]
    fn finds_nested_renamed_and_bit_fields() {
        let data = sample();
        let types = Types::parse(&data).unwrap();
        let offsets =
            ["s.a", "s.b", "s.b.c", "s.x|c", "s.x", "x.a"].map(|path| types.bit_offset(path));
        assert_eq!(
            offsets,
            [Some(0), Some(64), Some(96), Some(131), None, None]
        );
        assert_eq!(
            (types.function_id("f"), types.function_id("s")),
            (Some(6), None)
        );
    }

    #[test]
    fn damaged_data_is_refused_or_read_within_bounds() {
        let mut random = fastrand::Rng::with_seed(4);
        let survivors = (0..5000).filter(|_| {
            let mut data = sample();
            let at = random.usize(..data.len());
            data[at] = random.u8(..);
            Types::parse(&data)
                .and_then(|types| types.bit_offset("s.b.c"))
                .is_some()
        });
        assert!((1..5000).contains(&survivors.count()));
    }
}
