//! Finds a function's caller from `.eh_frame` and a copy of the stack, so that an access inside a lock or an atomic
//! helper can be charged to the line that called it. It needs no frame pointers.

use gimli::{
    AArch64, BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian,
    RegisterRule, UnwindContext, UnwindSection, Vendor, X86_64,
};

use super::{Arch, State};

/// Pointer authentication signs a return address in the bits above these.
const RETURN_ADDRESS_BITS: u64 = (1 << 48) - 1;

pub(super) struct Frames {
    table: Vec<u8>,
    bases: BaseAddresses,
    /// Each function's address and entry, in order. A static program has no `.eh_frame_hdr` to take this from.
    index: Vec<(u64, usize)>,
}

/// How to leave a function from one of its instructions. Offsets are from the caller's stack pointer.
pub(super) struct Step {
    from_frame_pointer: bool,
    size: i64,
    return_address: Option<i64>,
    frame_pointer: Option<i64>,
}

impl Frames {
    /// `table` is `.eh_frame`, which is at `address`.
    pub fn new(arch: Arch, table: Vec<u8>, address: u64) -> Self {
        let (bases, section) = (
            BaseAddresses::default().set_eh_frame(address),
            section(arch, &table),
        );
        let (mut entries, mut index) = (section.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(function) = entry {
                index.extend(
                    function
                        .parse(EhFrame::cie_from_offset)
                        .map(|it| (it.initial_address(), it.offset())),
                );
            }
        }
        index.sort_unstable();
        Self {
            table,
            bases,
            index,
        }
    }

    pub fn step(&self, arch: Arch, address: u64) -> Option<Step> {
        let (stack, frame, link) = match arch {
            Arch::X86_64 => (X86_64::RSP, X86_64::RBP, X86_64::RA),
            Arch::Arm64 => (AArch64::SP, AArch64::X29, AArch64::X30),
        };
        let (section, mut context) = (section(arch, &self.table), UnwindContext::new());
        let (_, entry) =
            *self.index[..self.index.partition_point(|(start, _)| *start <= address)].last()?;
        let function = section
            .fde_from_offset(&self.bases, EhFrameOffset(entry), EhFrame::cie_from_offset)
            .ok()?;
        let row = function
            .unwind_info_for_address(&section, &self.bases, &mut context, address)
            .ok()?;
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset }
                if register == stack || register == frame =>
            {
                Some(Step {
                    from_frame_pointer: register == frame,
                    size: offset,
                    return_address: saved(link),
                    frame_pointer: saved(frame),
                })
            }
            _ => None,
        }
    }
}

fn section(arch: Arch, table: &[u8]) -> EhFrame<EndianSlice<'_, LittleEndian>> {
    let mut section = EhFrame::new(table, LittleEndian);
    section.set_vendor(if arch == Arch::Arm64 {
        Vendor::AArch64
    } else {
        Vendor::Default
    });
    section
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
        let (frame, link) = (
            state.register(registers.frame),
            registers.link.and_then(|link| state.register(link)),
        );
        Some(Self {
            pc: state.pc,
            sampled_stack: stack,
            stack,
            frame,
            link,
        })
    }

    pub fn outer(&self, step: &Step, state: &State) -> Option<Self> {
        let stack = if step.from_frame_pointer {
            self.frame?
        } else {
            self.stack
        }
        .wrapping_add_signed(step.size);
        let saved = |offset| {
            state.stack_word(
                stack
                    .wrapping_add_signed(offset)
                    .wrapping_sub(self.sampled_stack),
            )
        };
        let pc =
            (step.return_address.map_or(self.link, saved)? & RETURN_ADDRESS_BITS).checked_sub(1)?;
        // Once an epilogue has popped the frame pointer, its slot is below the copy and the register is right again.
        let frame = step.frame_pointer.and_then(saved).or(self.frame);
        Some(Self {
            pc,
            stack,
            frame,
            link: None,
            ..*self
        })
    }
}
