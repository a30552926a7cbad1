//! The part of QEMU's plugin interface, version 7, and of GLib that the plugin uses. QEMU supplies the symbols.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{ptr, slice};

/// Something that only QEMU looks into.
pub type Handle = *mut c_void;
/// Takes a CPU's index and the data that it was registered with.
pub type Callback = extern "C" fn(c_uint, usize);

/// What a callback does with the guest's registers.
#[repr(C)]
pub enum Registers {
    Untouched = 0,
    Read = 1,
    Written = 2,
    WrittenWithPc = 3,
}

pub const LOADS_AND_STORES: c_int = 3;

/// `GArray` and `GByteArray`.
#[repr(C)]
struct Array<T> {
    data: *mut T,
    length: c_uint,
}

#[repr(C)]
struct RegisterDescriptor {
    handle: Handle,
    name: *const c_char,
    feature: *const c_char,
    is_read_only: bool,
}

unsafe extern "C" {
    pub safe fn qemu_plugin_register_vcpu_init_cb(plugin: u64, callback: Callback, data: usize);
    pub safe fn qemu_plugin_register_vcpu_tb_trans_cb(
        plugin: u64,
        callback: extern "C" fn(Block, usize),
        data: usize,
    );
    pub safe fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Instruction,
        callback: Callback,
        registers: Registers,
        data: usize,
    );
    pub safe fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Instruction,
        callback: extern "C" fn(c_uint, Access, u64, usize),
        registers: Registers,
        kinds: c_int,
        data: usize,
    );
    pub safe fn qemu_plugin_tb_n_insns(block: Block) -> usize;
    pub safe fn qemu_plugin_tb_vaddr(block: Block) -> u64;
    pub safe fn qemu_plugin_tb_get_insn(block: Block, index: usize) -> Instruction;
    pub safe fn qemu_plugin_insn_vaddr(instruction: Instruction) -> u64;
    pub safe fn qemu_plugin_translate_vaddr(address: u64, physical: &mut u64) -> bool;
    pub safe fn qemu_plugin_mem_is_store(access: Access) -> bool;

    fn qemu_plugin_set_pc(address: u64) -> !;
    fn cpu_restore_state(cpu: Handle, return_address: usize) -> bool;
    fn qemu_plugin_insn_data(instruction: Instruction, bytes: *mut u8, size: usize) -> usize;
    safe fn qemu_plugin_get_hwaddr(access: Access, address: u64) -> Handle;
    fn qemu_plugin_hwaddr_phys_addr(address: Handle) -> u64;
    safe fn qemu_plugin_get_registers() -> *const Array<RegisterDescriptor>;
    fn qemu_plugin_read_register(register: Handle, bytes: *mut Array<u8>) -> bool;
    fn qemu_plugin_write_register(register: Handle, bytes: *mut Array<u8>) -> bool;
    fn qemu_plugin_write_memory_hwaddr(address: u64, bytes: *mut Array<u8>) -> c_int;
    safe fn g_byte_array_new() -> *mut Array<u8>;
    fn g_byte_array_set_size(array: *mut Array<u8>, size: c_uint) -> *mut Array<u8>;
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
}

/// An instruction that a callback may carry out in QEMU's place.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EmulatedInstruction {
    /// The guest's address after it.
    next: usize,
    /// Where the callback was called from, in QEMU's translation of the block.
    return_address: usize,
}

impl EmulatedInstruction {
    /// Goes on with the next instruction.
    ///
    /// # Safety
    ///
    /// `cpu` must be running it. This leaves by `longjmp`, so no frame up to the callback's may have a destructor.
    pub unsafe fn skip(self, cpu: Handle) -> ! {
        // SAFETY: the caller's promise.
        unsafe {
            // Within a block, QEMU has not stored how to work out the flags. Leaving without that can set any of
            // them, such as the one that allows interrupts.
            assert!(cpu_restore_state(cpu, self.return_address));
            qemu_plugin_set_pc(self.next as u64)
        }
    }
}

/// Wraps a function that takes an [`EmulatedInstruction`] as a [`Callback`], whose data must be the next instruction's
/// address. It takes assembly to get at the callback's return address.
macro_rules! emulation_callback {
    ($function:ident) => {{
        const _: extern "C" fn(c_uint, EmulatedInstruction) = $function;
        #[unsafe(naked)]
        extern "C" fn callback(_: c_uint, _next: usize) {
            // An `EmulatedInstruction` is passed in rsi and rdx.
            std::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym $function)
        }
        callback as Callback
    }};
}
pub(crate) use emulation_callback;

/// A block of guest code under translation.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Block(Handle);

/// An instruction under translation.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Instruction(Handle);

impl Instruction {
    pub fn bytes(self, buffer: &mut [u8; 16]) -> &[u8] {
        // SAFETY: the size is the buffer's.
        let size = unsafe { qemu_plugin_insn_data(self, buffer.as_mut_ptr(), buffer.len()) };
        &buffer[..size]
    }
}

/// The load or store that a memory callback was called for.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Access(u32);

impl Access {
    pub fn physical_address(self, address: u64) -> Option<u64> {
        let translated = qemu_plugin_get_hwaddr(self, address);
        // SAFETY: QEMU has just made the handle.
        (!translated.is_null()).then(|| unsafe { qemu_plugin_hwaddr_phys_addr(translated) })
    }
}

/// Where QEMU keeps the CPU that this thread is running.
///
/// When one thread runs several CPUs, the index that a callback gets is that of the CPU which translated the block.
/// The plugin interface has no other way to tell them apart, so this reads QEMU's own thread-local variable.
pub struct CurrentCpu(*const Handle);

impl CurrentCpu {
    pub fn of_this_thread() -> Self {
        // SAFETY: the name ends in a zero byte, and a null library stands for the whole program.
        let variable = unsafe { dlsym(ptr::null_mut(), c"current_cpu".as_ptr()) };
        assert!(!variable.is_null(), "this QEMU does not export current_cpu");
        Self(variable.cast())
    }

    pub fn get(&self) -> Handle {
        // SAFETY: the variable is a pointer, and lasts as long as the thread, which this type cannot leave.
        unsafe { *self.0 }
    }
}

#[derive(Clone, Copy)]
pub enum Register {
    Eax,
    Ecx,
    Edx,
    Ebx,
    Cr4 = 16,
}

/// In the order of the numbers that instructions give them.
const REGISTER_NAMES: [&str; 17] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15", "cr4",
];

/// One CPU's registers and interrupt controller. Use it only in that CPU's callbacks.
pub struct Vcpu {
    index: u32,
    registers: [Handle; REGISTER_NAMES.len()],
    buffer: *mut Array<u8>,
}

impl Vcpu {
    pub fn current(index: u32) -> Self {
        // SAFETY: QEMU gives a new array of descriptors, which is never freed.
        let descriptors = unsafe {
            let array = &*qemu_plugin_get_registers();
            slice::from_raw_parts(array.data, array.length as usize)
        };
        let find = |name: &str| {
            let descriptor = descriptors.iter().find(|descriptor| {
                // SAFETY: each descriptor's name is a C string.
                unsafe { CStr::from_ptr(descriptor.name) }.to_str() == Ok(name)
            });
            descriptor.expect("the guest is not x86-64").handle
        };
        Self {
            index,
            registers: REGISTER_NAMES.map(find),
            buffer: g_byte_array_new(),
        }
    }

    pub fn get(&mut self, register: Register) -> u32 {
        self.get_by_number(register as u8) as u32
    }

    pub fn get_by_number(&mut self, register: u8) -> u64 {
        let buffer = self.fill(&[]);
        // SAFETY: the handle is this CPU's, and QEMU appends a register of eight bytes.
        unsafe {
            assert!(qemu_plugin_read_register(
                self.registers[register as usize],
                buffer
            ));
            (*buffer).data.cast::<u64>().read_unaligned()
        }
    }

    /// Clears the upper half, as an instruction would.
    pub fn set(&mut self, register: Register, value: u32) {
        let buffer = self.fill(&u64::from(value).to_le_bytes());
        // SAFETY: the handle is this CPU's, and the buffer is as large as the register.
        unsafe { qemu_plugin_write_register(self.registers[register as usize], buffer) };
    }

    /// Sends this CPU a message-signalled interrupt whose delivery mode is NMI.
    pub fn raise_nmi(&mut self) {
        const MSI_ADDRESS: u64 = 0xfee0_0000;
        const NMI: u32 = 4 << 8;
        let buffer = self.fill(&NMI.to_le_bytes());
        // SAFETY: the buffer is a byte array.
        unsafe {
            qemu_plugin_write_memory_hwaddr(MSI_ADDRESS | u64::from(self.index) << 12, buffer)
        };
    }

    fn fill(&mut self, bytes: &[u8]) -> *mut Array<u8> {
        // SAFETY: the array is ours, and has the size of `bytes` before they are copied.
        unsafe {
            g_byte_array_set_size(self.buffer, bytes.len() as c_uint);
            (*self.buffer).data.copy_from(bytes.as_ptr(), bytes.len());
        }
        self.buffer
    }
}
