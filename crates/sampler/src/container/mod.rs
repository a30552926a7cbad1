//! Which container and pod a cgroup belongs to, and their names.

mod placement;
mod pods;

pub(crate) use placement::Placement;
pub use pods::{Pod, PodDirectory};
