//! The forms in which a profile is written.

mod flame_graph;
mod folded;
mod pprof;
mod text;
