//! Turns sampled addresses into functions, source lines, call stacks and memory accesses.
//!
//! [`Programs`] follows processes through their [`Change`]s. While sampling, it gives each instruction a [`CodeId`],
//! which is cheap. Debug information is read only when a report asks for an id's [`Frame`]s.
//!
//! ```
//! use cpucache_symbols::Programs;
//!
//! fn wanted() {}
//!
//! let mut programs = Programs::live();
//! let id = programs.code_id(std::process::id(), wanted as fn() as usize as u64);
//! assert_eq!(programs.position(id).path, std::env::current_exe().ok().as_deref());
//! println!("{:?}", programs.frames(id)[0].function);
//! ```

#![deny(unsafe_code)]

mod access;
mod decode;
mod elf;
mod files;
mod frame;
mod go;
mod mapping;
mod memory;
mod modules;
mod names;
mod perf_map;
mod process;
mod programs;
mod recover;
#[cfg(test)]
mod skip;
mod state;
mod unwind;

pub use access::{Access, Direction, NoAccess};
pub use decode::X86_FLAGS;
pub use frame::{Frame, Variable};
pub use mapping::{FileIdentity, Mapping, open_mapped, read_maps};
pub use perf_map::{open_perf_map, perf_map_options};
pub use process::{Change, Memory, Thread};
pub use programs::{CodeId, Global, Position, Programs};
pub use state::ThreadState;
