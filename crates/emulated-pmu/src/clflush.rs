//! Finds the address that a `clflush` or `clflushopt` names. QEMU takes them for no-ops, and reports no access.

/// A memory operand. Registers have the numbers that instructions give them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    base: Option<u8>,
    index: Option<u8>,
    shift: u8,
    displacement: u64,
}

impl Operand {
    /// `None` for any other instruction. `next` is the address of the one that follows.
    pub fn decode(bytes: &[u8], next: u64) -> Option<Self> {
        const HAS_SIB: u8 = 4;
        const NO_INDEX: u8 = 4;
        const NO_BASE: u8 = 5;

        let (rex, modrm, rest) = match bytes.strip_prefix(&[0x66]).unwrap_or(bytes) {
            [rex @ 0x40..=0x4f, 0x0f, 0xae, modrm, rest @ ..] => (*rex, *modrm, rest),
            [0x0f, 0xae, modrm, rest @ ..] => (0, *modrm, rest),
            _ => return None,
        };
        let mode = modrm >> 6;
        if mode == 3 || modrm >> 3 & 7 != 7 {
            return None;
        }
        let (sib, rest) = match rest {
            [sib, rest @ ..] if modrm & 7 == HAS_SIB => (Some(*sib), rest),
            _ => (None, rest),
        };
        let displacement = match *rest {
            [byte] => i64::from(byte as i8),
            [a, b, c, d] => i64::from(i32::from_le_bytes([a, b, c, d])),
            _ => 0,
        };
        let base = sib.unwrap_or(modrm) & 7;
        let has_base = mode != 0 || base != NO_BASE;
        let origin = if has_base || sib.is_some() { 0 } else { next };
        let index = sib.map(|sib| (rex & 2) << 2 | sib >> 3 & 7);
        Some(Self {
            base: has_base.then_some((rex & 1) << 3 | base),
            index: index.filter(|index| *index != NO_INDEX),
            shift: sib.map_or(0, |sib| sib >> 6),
            displacement: origin.wrapping_add_signed(displacement),
        })
    }

    pub fn address(&self, mut read_register: impl FnMut(u8) -> u64) -> u64 {
        let base = self.base.map_or(0, &mut read_register);
        let index = self.index.map_or(0, &mut read_register);
        base.wrapping_add(index << self.shift)
            .wrapping_add(self.displacement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_addressing_mode_gives_its_address() {
        let address = |bytes: &[u8]| {
            let operand = Operand::decode(bytes, 0x5000)?;
            Some(operand.address(|register| 1000 * u64::from(register)))
        };
        // [rdi], [r12 - 8], [rcx + 4 * r9 + 64] and [rip + 16]
        assert_eq!(address(&[0x0f, 0xae, 0x3f]), Some(7000));
        assert_eq!(address(&[0x41, 0x0f, 0xae, 0x7c, 0x24, 0xf8]), Some(11_992));
        assert_eq!(address(&[0x42, 0x0f, 0xae, 0x7c, 0x89, 64]), Some(37_064));
        assert_eq!(address(&[0x0f, 0xae, 0x3d, 16, 0, 0, 0]), Some(0x5010));
        // sfence and fxsave
        assert_eq!(address(&[0x0f, 0xae, 0xf8]), None);
        assert_eq!(address(&[0x0f, 0xae, 0x07]), None);
    }
}
