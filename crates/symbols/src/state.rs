//! A thread's registers and the top of its stack, at the instant of a sample.

/// The kernel numbers the registers that address memory below this, on x86-64 and arm64.
const REGISTERS: usize = 33;

/// A thread's registers and the top of its stack, at the instant of a sample.
#[derive(Debug)]
pub struct ThreadState {
    pc: u64,
    registers: [u64; REGISTERS],
    known: u64,
    stack: Box<[u8]>,
}

impl ThreadState {
    /// `register` takes the kernel's `PERF_REG_*` number. `stack` starts at the stack pointer.
    pub fn new(pc: u64, register: impl Fn(u8) -> Option<u64>, stack: &[u8]) -> Self {
        let mut state = Self {
            pc,
            registers: [0; REGISTERS],
            known: 0,
            stack: stack.into(),
        };
        for (number, slot) in (0..).zip(&mut state.registers) {
            if let Some(value) = register(number) {
                *slot = value;
                state.known |= 1 << number;
            }
        }
        state
    }

    /// The address of the next instruction.
    pub fn pc(&self) -> u64 {
        self.pc
    }

    pub(crate) fn register(&self, number: u8) -> Option<u64> {
        (self.known >> number & 1 == 1).then(|| self.registers[usize::from(number)])
    }

    /// The word at `offset` above the stack pointer.
    pub(crate) fn stack_word(&self, offset: u64) -> Option<u64> {
        let bytes = self.stack.get(usize::try_from(offset).ok()?..)?;
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }
}
