//! Finds a function's caller from `.eh_frame` and a copy of the stack, so that an access inside a lock or an atomic
//! helper can be charged to the line that called it. It needs no frame pointers.

use gimli::{
    AArch64, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    Vendor, X86_64,
};

use super::{Arch, State};

/// Pointer authentication signs a return address in the bits above these.
const RETURN_ADDRESS_BITS: u64 = (1 << 48) - 1;

pub(super) struct Frames {
    index: Vec<u8>,
    table: Vec<u8>,
    bases: BaseAddresses,
}

/// How to leave a function from one of its instructions. Offsets are from the caller's stack pointer.
pub(super) struct Step {
    from_frame_pointer: bool,
    size: i64,
    return_address: Option<i64>,
    frame_pointer: Option<i64>,
}

impl Frames {
    /// `index` is `.eh_frame_hdr`, which is at `address`; `read` gives the bytes from an address on.
    pub fn new(index: Vec<u8>, address: u64, read: impl Fn(u64) -> Option<Vec<u8>>) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let table_address =
            EhFrameHdr::new(&index, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
        Some(Self { table: read(table_address)?, index, bases: bases.set_eh_frame(table_address) })
    }

    pub fn step(&self, arch: Arch, address: u64) -> Option<Step> {
        let (stack, frame, link, vendor) = match arch {
            Arch::X86_64 => (X86_64::RSP, X86_64::RBP, X86_64::RA, Vendor::Default),
            Arch::Arm64 => (AArch64::SP, AArch64::X29, AArch64::X30, Vendor::AArch64),
        };
        let mut table = EhFrame::new(&self.table, LittleEndian);
        table.set_vendor(vendor);
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(&self.bases, 8).ok()?;
        let mut context = UnwindContext::new();
        let row = index
            .table()?
            .unwind_info_for_address(&table, &self.bases, &mut context, address, EhFrame::cie_from_offset)
            .ok()?;
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if register == stack || register == frame => Some(Step {
                from_frame_pointer: register == frame,
                size: offset,
                return_address: saved(link),
                frame_pointer: saved(frame),
            }),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// In a caller, the last byte of the call, which is on the right source line.
    pub pc: u64,
    sampled_stack: u64,
    stack: u64,
    frame: Option<u64>,
    link: Option<u64>,
}

impl Cursor {
    pub fn new(arch: Arch, state: &State) -> Option<Self> {
        let registers = arch.registers();
        let stack = state.register(registers.stack)?;
        let (frame, link) = (state.register(registers.frame), registers.link.and_then(|link| state.register(link)));
        Some(Self { pc: state.pc, sampled_stack: stack, stack, frame, link })
    }

    pub fn outer(&self, step: &Step, state: &State) -> Option<Self> {
        let stack = if step.from_frame_pointer { self.frame? } else { self.stack }.wrapping_add_signed(step.size);
        let saved = |offset| state.stack_word(stack.wrapping_add_signed(offset).wrapping_sub(self.sampled_stack));
        let pc = (step.return_address.map_or(self.link, saved)? & RETURN_ADDRESS_BITS).checked_sub(1)?;
        // Once an epilogue has popped the frame pointer, its slot is below the copy and the register is right again.
        let frame = step.frame_pointer.and_then(saved).or(self.frame);
        Some(Self { pc, stack, frame, link: None, ..*self })
    }
}
