//! A thread's registers and the top of its stack, at the instant of a sample.

/// How much of the stack each timer sample copies.
pub(crate) const STACK_BYTES: usize = 1024;

/// The kernel numbers the registers that address memory below this, on x86-64 and arm64.
const REGISTERS: usize = 33;

#[derive(Debug)]
pub(crate) struct State {
    pub(super) pc: u64,
    registers: [u64; REGISTERS],
    known: u64,
    stack: Box<[u8]>,
}

impl State {
    /// `register` takes the kernel's number for one; `stack` starts at the stack pointer.
    pub fn new(pc: u64, register: impl Fn(u8) -> Option<u64>, stack: &[u8]) -> Self {
        let mut known = 0;
        let registers = std::array::from_fn(|number| {
            register(number as u8)
                .inspect(|_| known |= 1 << number)
                .unwrap_or_default()
        });
        Self {
            pc,
            registers,
            known,
            stack: stack[..stack.len().min(STACK_BYTES)].into(),
        }
    }

    pub(super) fn register(&self, number: u8) -> Option<u64> {
        (self.known >> number & 1 == 1).then(|| self.registers[usize::from(number)])
    }

    /// The word at `offset` above the stack pointer.
    pub(super) fn stack_word(&self, offset: u64) -> Option<u64> {
        self.stack
            .get(usize::try_from(offset).ok()?..)?
            .first_chunk()
            .copied()
            .map(u64::from_le_bytes)
    }
}
