//! The sampled programs: their processes, their code, and what is known of each sampled instruction.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::access::{Access, Direction, NoAccess};
use crate::decode::{Arch, MAX_INSTRUCTION, Operand};
use crate::frame::{Frame, Variable};
use crate::mapping::FileIdentity;
use crate::modules::{Mode, Module, ModuleId, Modules};
use crate::perf_map::{Location, PerfMap};
use crate::process::{Change, Memory, Process, Processes, Thread, in_kernel};
use crate::recover::{AccessCandidates, Interrupted};
use crate::state::ThreadState;
use crate::unwind::{Cursor, Step};

/// How often an instruction that a JIT compiler made is read again, to see whether other code has replaced it.
const RECHECK_JIT_AFTER: Duration = Duration::from_millis(100);
const FILES_NAMED: usize = 3;

/// One instruction of one file, wherever processes have mapped it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeId(u32);

/// Where an instruction is.
#[derive(Clone, Copy, Debug)]
pub struct Position<'a> {
    /// Its address in the first process that was seen to run it.
    pub pc: u64,
    /// The same as `pc` if it is in no file.
    pub file_offset: u64,
    /// Its file's path, as that process saw it.
    pub path: Option<&'a Path>,
    /// Its file's GNU build id.
    pub build_id: Option<&'a [u8]>,
}

/// An address among a file's variables, which stays good after its process has gone.
#[derive(Clone, Copy, Debug)]
pub struct Global {
    module: ModuleId,
    /// As the linker gave it.
    address: u64,
}

impl Global {
    /// The address so many bytes further on.
    #[must_use]
    pub fn plus(self, bytes: i64) -> Self {
        Self {
            address: self.address.wrapping_add_signed(bytes),
            ..self
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    File(ModuleId),
    /// Anonymous memory of this address space.
    Jit(u64),
    /// The kernel, or no known mapping.
    Unknown,
}

/// A sampled instruction. What it does is worked out once, when it is first needed.
struct Code {
    origin: Origin,
    /// In its file, or else the same as `pc`.
    offset: u64,
    pc: u64,
    jit: Option<Box<JitCode>>,
    operand: OnceCell<Option<Operand>>,
    accesses: OnceCell<AccessCandidates>,
    step: OnceCell<Step>,
}

struct JitCode {
    /// From the instruction on. Empty if the process cannot be read.
    bytes: Vec<u8>,
    checked: Instant,
    names: Rc<PerfMap>,
}

/// The sampled programs: their processes, their code and its names.
pub struct Programs {
    modules: Modules,
    processes: Processes,
    code: Vec<Code>,
    ids: HashMap<(Origin, u64), CodeId>,
    /// By address space.
    perf_maps: HashMap<u64, Rc<PerfMap>>,
    provided_perf_maps: HashMap<u32, Rc<PerfMap>>,
}

impl Programs {
    /// For processes that run on this machine now. Each is read from `/proc` when it is first seen.
    pub fn live() -> Self {
        Self::new(Mode::Live)
    }

    /// For a recording. Files are looked for at their recorded paths and in perf's `~/.debug`.
    pub fn recorded() -> Self {
        Self::new(Mode::Recorded)
    }

    /// For a process that may open nothing, and is given its files by [`provide`](Self::provide) and
    /// [`provide_perf_map`](Self::provide_perf_map). Separate debug files are not found.
    pub fn provided() -> Self {
        Self::new(Mode::Provided)
    }

    fn new(mode: Mode) -> Self {
        Self {
            modules: Modules::new(mode),
            processes: Processes::default(),
            code: Vec::new(),
            ids: HashMap::default(),
            perf_maps: HashMap::default(),
            provided_perf_maps: HashMap::default(),
        }
    }

    /// Hands over a mapped file, before its first sample.
    pub fn provide(&mut self, identity: &FileIdentity, file: File) {
        self.modules.provide(identity, file);
    }

    /// Hands over a process's perf map, before its first sample.
    pub fn provide_perf_map(&mut self, pid: u32, file: File) {
        self.provided_perf_maps
            .insert(pid, Rc::new(PerfMap::provided(file)));
    }

    /// Notes the build id that a recording lists for a path. A file with another is not used.
    pub fn expect_build(&mut self, path: PathBuf, build_id: Vec<u8>) {
        self.modules.recorded_build_ids.insert(path, build_id);
    }

    /// Reads a live process's threads and mappings now, and not at its first sample.
    pub fn follow(&mut self, pid: u32) {
        self.processes.get(pid, &mut self.modules);
    }

    /// Changes must come in order of time, among the samples.
    pub fn apply(&mut self, change: Change) {
        self.processes.apply(change, &mut self.modules);
    }

    /// The known thread with this id.
    pub fn thread(&self, tid: u32) -> Option<Thread> {
        self.processes.thread(tid)
    }

    /// The thread's name, or else its process's.
    pub fn thread_name(&self, thread: Thread) -> Option<Rc<str>> {
        self.processes.known(thread.pid)?.thread_name(thread.tid)
    }

    /// Which byte of memory an address of this process means.
    pub fn memory(&mut self, pid: u32, address: u64) -> Memory {
        self.processes.get(pid, &mut self.modules).memory(address)
    }

    /// The instruction that this process has at `pc` now.
    pub fn code_id(&mut self, pid: u32, pc: u64) -> CodeId {
        let process = self.processes.get(pid, &mut self.modules);
        let (origin, offset) = locate(process, &mut self.modules, pc);
        if let Some(&id) = self.ids.get(&(origin, offset)) {
            let jit = self.code[id.0 as usize].jit.as_deref_mut();
            if !jit.is_some_and(|jit| jit.was_replaced(process, pc)) {
                return id;
            }
        }
        let jit = match origin {
            Origin::Jit(space) => Some(Box::new(JitCode {
                bytes: process.read(pc, MAX_INSTRUCTION),
                checked: Instant::now(),
                names: self.perf_map(pid, space),
            })),
            _ => None,
        };
        let id = CodeId(self.code.len() as u32);
        self.code.push(Code {
            origin,
            offset,
            pc,
            jit,
            operand: OnceCell::new(),
            accesses: OnceCell::new(),
            step: OnceCell::new(),
        });
        self.ids.insert((origin, offset), id);
        id
    }

    fn perf_map(&mut self, pid: u32, space: u64) -> Rc<PerfMap> {
        let find = || {
            let location = match self.modules.mode {
                Mode::Live => Location::of_running(pid, &mut self.modules.roots),
                Mode::Recorded => Some(Location::of_recorded(pid)),
                Mode::Provided => None,
            };
            let provided = self.provided_perf_maps.get(&pid).cloned();
            provided.unwrap_or_else(|| Rc::new(PerfMap::at(location)))
        };
        self.perf_maps.entry(space).or_insert_with(find).clone()
    }

    /// Visits up to `limit` of the calls that led to the sampled instruction, innermost first, as far as the copy of the
    /// stack goes.
    pub fn callers(
        &mut self,
        pid: u32,
        state: &ThreadState,
        limit: usize,
        mut visit: impl FnMut(CodeId),
    ) {
        let mut id = self.code_id(pid, state.pc());
        let Some(arch) = self.arch(self.code(id)).or(Arch::HOST) else {
            return;
        };
        let Some(mut cursor) = Cursor::new(arch, state) else {
            return;
        };
        for _ in 0..limit {
            let code = self.code(id);
            let step = code.step.get_or_init(|| {
                let described = self.module(code).and_then(|it| it.step(arch, code.offset));
                described.unwrap_or(Step::BY_FRAME_POINTER)
            });
            let caller = cursor.caller(*step, state);
            let process = self.processes.get(pid, &mut self.modules);
            let Some(caller) = caller.filter(|caller| process.code_at(caller.pc).is_some()) else {
                return;
            };
            cursor = caller;
            id = self.code_id(pid, caller.pc);
            visit(id);
        }
    }

    /// Works out which access a thread was making when a timer interrupted it.
    pub fn recover_access(&mut self, pid: u32, state: &ThreadState) -> Result<Access, NoAccess> {
        let id = self.code_id(pid, state.pc());
        let code = self.code(id);
        let arch = self.arch(code).ok_or(NoAccess::Unreadable)?;
        let process = self.processes.known(pid).ok_or(NoAccess::Unreadable)?;
        if state.register(arch.registers().pc) != Some(state.pc()) {
            return Err(NoAccess::Unreadable);
        }
        let accesses =
            code.accesses
                .get_or_init(|| match self.module(code).and_then(|it| it.elf.as_ref()) {
                    Some(elf) => AccessCandidates::new(
                        arch,
                        |at, length| elf.read(at, length),
                        0,
                        code.offset,
                    ),
                    None => {
                        let start = process.code_at(code.pc).map_or(code.pc, |(_, it)| it.start);
                        AccessCandidates::new(
                            arch,
                            |at, length| process.read(at, length),
                            start,
                            code.pc,
                        )
                    }
                });
        accesses.access(&Interrupted {
            arch,
            state,
            file_start: state.pc().wrapping_sub(code.offset),
            stable_word: &|address| process.stable_word(address),
        })
    }

    /// The direction and the width of the instruction's access to memory.
    pub fn operand(&self, id: CodeId) -> Option<(Direction, u16)> {
        let code = self.code(id);
        let decode = || {
            let bytes = match &code.jit {
                Some(jit) => jit.bytes.clone(),
                None => self
                    .module(code)?
                    .elf
                    .as_ref()?
                    .read(code.offset, MAX_INSTRUCTION),
            };
            self.arch(code)?.decode(&bytes, code.offset)?.operand
        };
        code.operand
            .get_or_init(decode)
            .map(|it| (it.direction, it.width))
    }

    /// Whether the instruction belongs to the kernel or a system library.
    pub fn is_system(&self, id: CodeId) -> bool {
        let code = self.code(id);
        self.module(code)
            .map_or(in_kernel(code.pc), |module| module.is_system)
    }

    /// Where the instruction is.
    pub fn position(&self, id: CodeId) -> Position<'_> {
        let code = self.code(id);
        let module = self.module(code);
        Position {
            pc: code.pc,
            file_offset: code.offset,
            path: module.map(|module| module.identity.path.as_path()),
            build_id: module.and_then(|module| {
                let read = module.elf.as_ref().and_then(|elf| elf.build_id.as_deref());
                read.or(module.identity.build_id.as_deref())
            }),
        }
    }

    /// The function that has the instruction, after those that were inlined into it there. It is never empty.
    pub fn frames(&self, id: CodeId) -> Vec<Frame> {
        let code = self.code(id);
        let (frames, module) = match (self.module(code), &code.jit) {
            (Some(module), _) => (
                module.frames(code.offset),
                Some(module.identity.path.to_string_lossy()),
            ),
            (_, Some(jit)) => {
                let frame = Frame {
                    function: jit.names.name(code.pc).map(str::to_owned),
                    ..Frame::default()
                };
                (Some(vec![frame]), Some("[jit]".into()))
            }
            _ => (None, in_kernel(code.pc).then(|| "[kernel]".into())),
        };
        let mut frames = frames.unwrap_or_else(|| vec![Frame::default()]);
        for frame in &mut frames {
            frame.address = code.pc;
            frame.module = module.as_deref().map(str::to_owned);
        }
        frames
    }

    /// Opens one of the instruction's source files, as its process would find it. Only a regular file is opened.
    pub fn open_source(&self, id: CodeId, file: &str) -> Option<File> {
        self.module(self.code(id))?.root.open(file.as_ref())
    }

    /// Where `address` is among a file's variables, if it is.
    pub fn global(&mut self, pid: u32, address: u64) -> Option<Global> {
        let (module, region) = self.processes.known(pid)?.code_below(address)?;
        self.modules.open(module, pid, region.start..region.end);
        let elf = self.modules[module].elf.as_ref()?;
        // A mapping starts on a page, and so may start in the segment before the code.
        let shift = elf.code_shift(region.offset_of(region.start)..region.offset_of(region.end))?;
        let address = region.offset_of(address).wrapping_add(shift);
        elf.contains(address).then_some(Global { module, address })
    }

    /// The variable that has this byte.
    pub fn variable(&self, global: Global) -> Option<Variable> {
        self.modules[global.module].variable(global.address)
    }

    /// What has kept code from being read or named so far, a sentence each. They quote paths without escaping them.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(paths) = self.list_files(Module::is_missing) {
            warnings.push(format!(
                "Missing, unreadable or changed since it ran: {paths}."
            ));
        }
        if let Some(paths) =
            self.list_files(|it| it.lacks_debug_file() && it.debug_problem().is_none())
        {
            warnings.push(format!(
                "Stripped, with no debug file or package to give names: {paths}."
            ));
        }
        for module in self.modules.iter() {
            if let Some(problem) = module.debug_problem() {
                let path = module.identity.path.display();
                warnings.push(format!(
                    "The debug information of {path} could not be used: {problem}."
                ));
            }
        }
        if self.perf_maps.values().any(|map| map.was_missed()) {
            warnings.push(
                "Code compiled at run time has no names without a perf map. For a JVM, run \
                 `jcmd PID Compiler.perfmap` first. Start Node with --perf-basic-prof."
                    .to_owned(),
            );
        }
        warnings
    }

    /// The paths of the first few such files, if there are any.
    fn list_files(&self, is_wanted: impl Fn(&Module) -> bool) -> Option<String> {
        let wanted = self.modules.iter().filter(|module| is_wanted(module));
        let paths: BTreeSet<_> = wanted
            .map(|it| it.identity.path.to_string_lossy())
            .collect();
        let others = if paths.len() > FILES_NAMED {
            " and others"
        } else {
            ""
        };
        let named: Vec<_> = paths.into_iter().take(FILES_NAMED).collect();
        (!named.is_empty()).then(|| named.join(", ") + others)
    }

    fn code(&self, id: CodeId) -> &Code {
        &self.code[id.0 as usize]
    }

    fn module(&self, code: &Code) -> Option<&Module> {
        match code.origin {
            Origin::File(module) => Some(&self.modules[module]),
            _ => None,
        }
    }

    /// Absent if the instruction cannot be read or decoded.
    fn arch(&self, code: &Code) -> Option<Arch> {
        match &code.jit {
            Some(jit) => Arch::HOST.filter(|_| !jit.bytes.is_empty()),
            None => self.module(code)?.elf.as_ref()?.arch,
        }
    }
}

/// Which code `pc` is in, and its offset there.
fn locate(process: &Process, modules: &mut Modules, pc: u64) -> (Origin, u64) {
    let Some((id, region)) = process.code_at(pc) else {
        return (Origin::Unknown, pc);
    };
    modules.open(id, process.pid, region.start..region.end);
    // A memfd may hold a whole program, or a JIT compiler's output.
    if modules[id].is_anonymous && modules[id].elf.is_none() {
        (Origin::Jit(process.space), pc)
    } else {
        (Origin::File(id), region.offset_of(pc))
    }
}

impl JitCode {
    fn was_replaced(&mut self, process: &Process, pc: u64) -> bool {
        if self.checked.elapsed() < RECHECK_JIT_AFTER {
            return false;
        }
        self.checked = Instant::now();
        let bytes = process.read(pc, MAX_INSTRUCTION);
        !bytes.is_empty() && bytes != self.bytes
    }
}
