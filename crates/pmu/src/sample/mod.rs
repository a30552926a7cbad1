//! Records samples: at every so many events, the kernel notes where the program was and what it touched.
//!
//! A [`Recorder`] opens [`Trigger`]s on a [`Scope`](crate::Scope) and yields [`Record`]s. The same parser,
//! [`Layout::parse`], reads the records of a `perf.data` file. [`Objects`] maps sampled addresses to types and fields.
//!
//! ```
//! use cpucache_pmu::Scope;
//! use cpucache_pmu::sample::{Body, Fields, Options, Rate, Recorder, Trigger};
//!
//! let triggers = Trigger::named("page-faults", Rate::Period(1))?;
//! let options = Options { fields: Fields::IP | Fields::ADDRESS, ..Options::default() };
//! let mut recorder = Recorder::open(&triggers, &Scope::ThisThread, &options)?;
//!
//! recorder.start()?;
//! let memory = std::hint::black_box(vec![1_u8; 8 << 20]);
//! recorder.stop()?;
//!
//! let range = memory.as_ptr() as u64..memory.as_ptr() as u64 + memory.len() as u64;
//! let mut faults = 0;
//! recorder.drain(|entry| {
//!     if let Body::Sample(sample) = entry.record.body {
//!         faults += u32::from(sample.address.is_some_and(|address| range.contains(&address)));
//!     }
//! })?;
//! assert!(faults > 0);
//! assert_eq!(recorder.lost(), 0);
//! # Ok::<(), cpucache_pmu::Error>(())
//! ```

mod data_source;
mod fields;
mod layout;
mod objects;
mod parse;
mod record;
mod recorder;
mod trigger;

pub use data_source::{DataSource, Place, Served};
pub use fields::Fields;
pub use layout::Layout;
pub use objects::{Accesses, Objects, Type, TypeId};
pub use parse::Malformed;
pub use record::{
    Aux, Body, Branch, Branches, Mmap, Origin, Record, Registers, Sample, Task, Words,
};
pub use recorder::{Entry, Options, Recorder};
pub use trigger::{Access, Code, Rate, Trigger};

pub use crate::sys::Clock;
