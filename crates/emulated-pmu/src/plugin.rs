//! The callbacks that join QEMU to the model. QEMU must run all CPUs on one thread (`-accel tcg,thread=single`).

use std::collections::HashSet;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::OnceLock;
use std::{ptr, slice};

use crate::activity::Request;
use crate::cache::{Llc, PrivateCaches};
use crate::clflush::Operand;
use crate::cpuid;
use crate::model::Model;
use crate::qemu::Register::{Cr4, Eax, Ebx, Ecx, Edx};
use crate::qemu::*;
use crate::registers::Pmu;

const PAGE_BYTES: u64 = 4096;
const TLB_ENTRIES: usize = 16;

static MODEL: OnceLock<Model> = OnceLock::new();
/// Made when the first CPU starts. Every block and every access uses it, so it has no lock.
static mut MACHINE: *mut Machine = ptr::null_mut();

struct Machine {
    model: Model,
    current_cpu: CurrentCpu,
    cpus: Vec<Cpu>,
    llcs: Vec<Llc>,
    /// The firmware and the kernel's decompressor run at low addresses, and are left alone.
    has_kernel_started: bool,
    /// The addresses of the instructions that follow a `cpuid`.
    after_cpuid: HashSet<u64>,
    /// The operand of each `clflush` that has been translated.
    flushes: Vec<Operand>,
}

struct Cpu {
    handle: Handle,
    index: u32,
    llc: usize,
    vcpu: Vcpu,
    pmu: Pmu,
    caches: PrivateCaches,
    /// Virtual and physical pages, because asking QEMU is slow. Only the kernel can make an entry stale.
    tlb: [(u64, u64); TLB_ENTRIES],
    has_kernel_run: bool,
    /// The leaf and subleaf of a `cpuid` that is under way, and the address after it.
    pending_cpuid: Option<((u32, u32), u64)>,
}

fn machine() -> &'static mut Machine {
    // SAFETY: a CPU starts before it runs code, `start_cpu` checks that there is one thread, callbacks do not nest,
    // and each takes one reference.
    unsafe { &mut *MACHINE }
}

impl Machine {
    fn running(&mut self) -> (&mut Cpu, &mut [Llc]) {
        let handle = self.current_cpu.get();
        let cpu = self.cpus.iter_mut().find(|cpu| cpu.handle == handle);
        (cpu.expect("a CPU that has started"), &mut self.llcs)
    }
}

fn running_cpu() -> &'static mut Cpu {
    machine().running().0
}

#[unsafe(export_name = "qemu_plugin_version")]
static INTERFACE_VERSION: c_int = 7;

/// # Safety
///
/// `arguments` must point to `count` C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    plugin: u64,
    _info: Handle,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    let options: Vec<_> = match count {
        0 => Vec::new(),
        // SAFETY: the caller's promise.
        _ => unsafe {
            slice::from_raw_parts(arguments, count as usize)
                .iter()
                .map(|&argument| CStr::from_ptr(argument).to_string_lossy())
                .collect()
        },
    };
    match Model::parse(options.iter().map(AsRef::as_ref)) {
        Ok(model) => {
            MODEL.set(model).expect("the plugin is loaded once");
            qemu_plugin_register_vcpu_init_cb(plugin, start_cpu, 0);
            qemu_plugin_register_vcpu_tb_trans_cb(plugin, translate, 0);
            0
        }
        Err(error) => {
            eprintln!("emulated PMU: {error}");
            1
        }
    }
}

extern "C" fn start_cpu(index: c_uint, _: usize) {
    static THREAD: OnceLock<std::thread::ThreadId> = OnceLock::new();
    let this_thread = std::thread::current().id();
    let first_thread = THREAD.get_or_init(|| {
        let machine = Box::new(Machine {
            model: *MODEL.wait(),
            current_cpu: CurrentCpu::of_this_thread(),
            cpus: Vec::new(),
            llcs: Vec::new(),
            has_kernel_started: false,
            after_cpuid: HashSet::new(),
            flushes: Vec::new(),
        });
        // SAFETY: no other callback has run yet.
        unsafe { MACHINE = Box::into_raw(machine) };
        this_thread
    });
    assert_eq!(*first_thread, this_thread, "use -accel tcg,thread=single");

    let machine = machine();
    let llc = (index / machine.model.cpus_per_llc) as usize;
    while machine.llcs.len() <= llc {
        machine.llcs.push(Llc::default());
    }
    machine.cpus.push(Cpu {
        handle: machine.current_cpu.get(),
        index,
        llc,
        vcpu: Vcpu::current(index),
        pmu: Pmu::new(machine.model.core(index), machine.model.lie),
        caches: PrivateCaches::default(),
        tlb: Default::default(),
        has_kernel_run: true,
        pending_cpuid: None,
    });
}

extern "C" fn translate(block: Block, _: usize) {
    let machine = machine();
    let is_kernel = qemu_plugin_tb_vaddr(block) >> 63 == 1;
    machine.has_kernel_started |= is_kernel;
    if !machine.has_kernel_started {
        return;
    }
    let (count, end_block): (Callback, Callback) = if is_kernel {
        (count_instructions::<true>, end_block::<true>)
    } else {
        (count_instructions::<false>, end_block::<false>)
    };

    let length = qemu_plugin_tb_n_insns(block);
    let mut uncounted = 0;
    for index in 0..length {
        let instruction = qemu_plugin_tb_get_insn(block, index);
        let before = |callback, registers, data| {
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, callback, registers, data);
        };
        let mut buffer = [0; 16];
        let bytes = instruction.bytes(&mut buffer);
        let address = qemu_plugin_insn_vaddr(instruction);
        let next = address + bytes.len() as u64;

        if machine.after_cpuid.contains(&address) {
            before(finish_cpuid, Registers::Written, address as usize);
        }
        let emulation: Option<Callback> = match bytes {
            // Linux pads `wrmsr` with a prefix, to make room for `wrmsrns`.
            [0x0f, 0x30] | [0x3e, 0x0f, 0x30] if is_kernel => Some(emulation_callback!(wrmsr)),
            [0x0f, 0x32] if is_kernel => Some(emulation_callback!(rdmsr)),
            [0x0f, 0x33] if is_kernel => Some(emulation_callback!(rdpmc)),
            [0x0f, 0x33] => Some(emulation_callback!(user_rdpmc)),
            [0x0f, 0xa2] => {
                machine.after_cpuid.insert(next);
                before(start_cpuid, Registers::Read, next as usize);
                None
            }
            _ => None,
        };
        uncounted += 1;
        if let Some(emulation) = emulation {
            // An emulated instruction leaves the block, whose end is then never reached.
            before(count, Registers::Untouched, std::mem::take(&mut uncounted));
            before(emulation, Registers::WrittenWithPc, next as usize);
        } else if index + 1 == length {
            before(end_block, Registers::Untouched, uncounted);
        }
        if !is_kernel {
            if let Some(operand) = Operand::decode(bytes, next) {
                before(clflush, Registers::Read, machine.flushes.len());
                machine.flushes.push(operand);
            }
            qemu_plugin_register_vcpu_mem_cb(
                instruction,
                access_memory,
                Registers::Untouched,
                LOADS_AND_STORES,
                0,
            );
        }
    }
}

impl Cpu {
    fn retire(&mut self, is_kernel: bool, instructions: usize, branches: u64) {
        let activity = if is_kernel {
            self.has_kernel_run = true;
            &mut self.pmu.kernel
        } else {
            &mut self.pmu.user
        };
        activity.instructions += instructions as u64;
        activity.branches += branches;
        self.pmu.cycles_until_check -= instructions as i64;
    }

    fn physical_address(&mut self, access: Access, address: u64) -> Option<u64> {
        if std::mem::take(&mut self.has_kernel_run) {
            self.tlb.fill((u64::MAX, 0));
        }
        let page = address / PAGE_BYTES;
        let entry = &mut self.tlb[page as usize % TLB_ENTRIES];
        if entry.0 != page {
            *entry = (page, access.physical_address(address)? / PAGE_BYTES);
        }
        Some(entry.1 * PAGE_BYTES + address % PAGE_BYTES)
    }

    /// Finishes a read in place of QEMU, unless there is no value.
    fn answer(&mut self, value: Option<u64>, instruction: EmulatedInstruction) {
        if let Some(value) = value {
            self.vcpu.set(Eax, value as u32);
            self.vcpu.set(Edx, (value >> 32) as u32);
            // SAFETY: the callers hold nothing that has a destructor.
            unsafe { instruction.skip(self.handle) }
        }
    }
}

extern "C" fn count_instructions<const IS_KERNEL: bool>(_: c_uint, instructions: usize) {
    running_cpu().retire(IS_KERNEL, instructions, 0);
}

/// Runs at a block's last instruction, the only place where `-icount` lets an interrupt be raised.
extern "C" fn end_block<const IS_KERNEL: bool>(_: c_uint, instructions: usize) {
    let cpu = running_cpu();
    cpu.retire(IS_KERNEL, instructions, 1);
    if cpu.pmu.cycles_until_check <= 0 && cpu.pmu.take_interrupt() {
        cpu.vcpu.raise_nmi();
    }
}

extern "C" fn access_memory(_: c_uint, access: Access, address: u64, _: usize) {
    let (cpu, llcs) = machine().running();
    let Some(address) = cpu.physical_address(access, address) else {
        return;
    };
    let request = if qemu_plugin_mem_is_store(access) {
        Request::Store
    } else {
        Request::Load
    };
    let llc = &mut llcs[cpu.llc];
    let level = cpu.caches.access(request, address, llc, &mut cpu.pmu.user);
    cpu.pmu.cycles_until_check -= level.latency() as i64;
}

extern "C" fn clflush(_: c_uint, index: usize) {
    let machine = machine();
    let operand = machine.flushes[index];
    let (cpu, _) = machine.running();
    let address = operand.address(|register| cpu.vcpu.get_by_number(register));
    let mut physical = 0;
    if qemu_plugin_translate_vaddr(address, &mut physical) {
        for cpu in &mut machine.cpus {
            cpu.caches.flush(physical);
        }
        for llc in &mut machine.llcs {
            llc.flush(physical);
        }
    }
}

extern "C" fn rdmsr(_: c_uint, instruction: EmulatedInstruction) {
    let cpu = running_cpu();
    let value = cpu.pmu.read_msr(cpu.vcpu.get(Ecx));
    cpu.answer(value, instruction);
}

extern "C" fn wrmsr(_: c_uint, instruction: EmulatedInstruction) {
    let cpu = running_cpu();
    let value = u64::from(cpu.vcpu.get(Edx)) << 32 | u64::from(cpu.vcpu.get(Eax));
    if cpu.pmu.write_msr(cpu.vcpu.get(Ecx), value) {
        // SAFETY: nothing here has a destructor.
        unsafe { instruction.skip(cpu.handle) }
    }
}

extern "C" fn rdpmc(_: c_uint, instruction: EmulatedInstruction) {
    let cpu = running_cpu();
    let value = cpu.pmu.rdpmc(cpu.vcpu.get(Ecx));
    cpu.answer(value, instruction);
}

/// Unless the kernel has allowed it, QEMU runs the instruction, which faults.
extern "C" fn user_rdpmc(index: c_uint, instruction: EmulatedInstruction) {
    const RDPMC_ALLOWED: u32 = 1 << 8;
    if running_cpu().vcpu.get(Cr4) & RDPMC_ALLOWED != 0 {
        rdpmc(index, instruction);
    }
}

extern "C" fn start_cpuid(_: c_uint, next: usize) {
    let cpu = running_cpu();
    cpu.pending_cpuid = Some(((cpu.vcpu.get(Eax), cpu.vcpu.get(Ecx)), next as u64));
}

extern "C" fn finish_cpuid(_: c_uint, address: usize) {
    let machine = machine();
    let model = machine.model;
    let (cpu, _) = machine.running();
    let pending = cpu.pending_cpuid.take_if(|it| it.1 == address as u64);
    let Some((leaf, _)) = pending else { return };
    let registers = [Eax, Ebx, Ecx, Edx];
    let answer = registers.map(|register| cpu.vcpu.get(register));
    let amended = cpuid::amend(&model, cpu.index, &cpu.pmu, leaf, answer);
    for (register, value) in registers.into_iter().zip(amended) {
        cpu.vcpu.set(register, value);
    }
}
