//! Finds a function's caller from a copy of the stack. It needs no frame pointers where the code has `.eh_frame` or is Go.

use gimli::{
    AArch64, BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset,
    ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindSection, Vendor, X86_64,
};

use crate::decode::Arch;
use crate::elf::{Elf, Section};
use crate::state::ThreadState;

/// Pointer authentication signs a return address in the bits above these.
const RETURN_ADDRESS_BITS: u64 = (1 << 48) - 1;

/// How to leave a function from one of its instructions.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Outermost,
    Call {
        /// The caller's stack pointer is `size` above the frame pointer, or else above the stack pointer.
        from_frame_pointer: bool,
        size: i64,
        /// Where these are saved, from the caller's stack pointer. Absent while they are in their registers.
        return_address: Option<i64>,
        frame_pointer: Option<i64>,
    },
}

impl Step {
    /// The guess for code that has no table, such as a JIT compiler's.
    pub const BY_FRAME_POINTER: Self = Self::Call {
        from_frame_pointer: true,
        size: 16,
        return_address: Some(-8),
        frame_pointer: Some(-16),
    };

    pub fn in_go(arch: Arch, frame_size: i64) -> Self {
        let has_frame = frame_size > 0;
        let (size, return_address, frame_pointer) = match arch {
            Arch::X86_64 => (frame_size + 8, Some(-8), has_frame.then_some(-16)),
            // Go saves the link register at the bottom of its frame.
            Arch::Arm64 => (frame_size, has_frame.then_some(-frame_size), None),
        };
        Self::Call {
            from_frame_pointer: false,
            size,
            return_address,
            frame_pointer,
        }
    }
}

/// A file's `.eh_frame`.
pub(crate) struct CallFrameTable {
    section: EhFrame<Section>,
    bases: BaseAddresses,
    index: FunctionIndex,
}

enum FunctionIndex {
    FromLinker(ParsedEhFrameHdr<Section>),
    /// Each function's address and entry, in order. A static program has no `.eh_frame_hdr`.
    Built(Vec<(u64, usize)>),
}

impl CallFrameTable {
    pub fn new(arch: Arch, elf: &Elf) -> Option<Self> {
        let (address, bytes) = elf.loaded_section(".eh_frame")?;
        let mut bases = BaseAddresses::default().set_eh_frame(address);
        let mut section = EhFrame::from(bytes);
        section.set_address_size(8);
        if arch == Arch::Arm64 {
            section.set_vendor(Vendor::AArch64);
        }
        let header = elf
            .loaded_section(".eh_frame_hdr")
            .and_then(|(address, bytes)| {
                bases = bases.clone().set_eh_frame_hdr(address);
                EhFrameHdr::from(bytes).parse(&bases, 8).ok()
            });
        let index = match header.filter(|header| header.table().is_some()) {
            Some(header) => FunctionIndex::FromLinker(header),
            None => FunctionIndex::Built(list_functions(&section, &bases)),
        };
        Some(Self {
            section,
            bases,
            index,
        })
    }

    pub fn step(&self, arch: Arch, address: u64) -> Option<Step> {
        let (stack, frame, link) = match arch {
            Arch::X86_64 => (X86_64::RSP, X86_64::RBP, X86_64::RA),
            Arch::Arm64 => (AArch64::SP, AArch64::X29, AArch64::X30),
        };
        let Self { section, bases, .. } = self;
        let function = match &self.index {
            FunctionIndex::FromLinker(header) => {
                header
                    .table()?
                    .fde_for_address(section, bases, address, EhFrame::cie_from_offset)
            }
            FunctionIndex::Built(index) => {
                let after = index.partition_point(|(start, _)| *start <= address);
                let (_, entry) = *index[..after].last()?;
                section.fde_from_offset(bases, EhFrameOffset(entry), EhFrame::cie_from_offset)
            }
        };
        let mut context = UnwindContext::new();
        let row = function
            .ok()?
            .unwind_info_for_address(section, bases, &mut context, address)
            .ok()?;
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset }
                if register == stack || register == frame =>
            {
                Some(Step::Call {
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

fn list_functions(section: &EhFrame<Section>, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let (mut entries, mut index) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(function) = entry
            && let Ok(function) = function.parse(EhFrame::cie_from_offset)
        {
            index.push((function.initial_address(), function.offset()));
        }
    }
    index.sort_unstable();
    index
}

/// The registers of one frame, as far as they are known.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    /// In a caller, the last byte of the call, which is on the right source line.
    pub pc: u64,
    sampled_stack: u64,
    stack: u64,
    frame: Option<u64>,
    link: Option<u64>,
}

impl Cursor {
    pub fn new(arch: Arch, state: &ThreadState) -> Option<Self> {
        let registers = arch.registers();
        let stack = state.register(registers.stack)?;
        Some(Self {
            pc: state.pc(),
            sampled_stack: stack,
            stack,
            frame: state.register(registers.frame),
            link: registers.link.and_then(|link| state.register(link)),
        })
    }

    pub fn caller(&self, step: Step, state: &ThreadState) -> Option<Self> {
        let Step::Call {
            from_frame_pointer,
            size,
            return_address,
            frame_pointer,
        } = step
        else {
            return None;
        };
        let base = if from_frame_pointer {
            self.frame?
        } else {
            self.stack
        };
        let stack = base.wrapping_add_signed(size);
        // Only a function that has not saved its return address can be without a frame.
        if stack < self.stack || stack == self.stack && return_address.is_some() {
            return None;
        }
        let saved = |offset| {
            state.stack_word(
                stack
                    .wrapping_add_signed(offset)
                    .wrapping_sub(self.sampled_stack),
            )
        };
        let return_address = return_address.map_or(self.link, saved)? & RETURN_ADDRESS_BITS;
        Some(Self {
            pc: return_address.checked_sub(1)?,
            sampled_stack: self.sampled_stack,
            stack,
            // Once an epilogue has popped the frame pointer, its slot is below the copy and the register is right again.
            frame: frame_pointer.and_then(saved).or(self.frame),
            link: None,
        })
    }
}
