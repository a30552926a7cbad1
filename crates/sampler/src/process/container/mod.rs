//! Which container and pod a cgroup belongs to, and their names.

mod names;
mod placement;
mod pods;

pub use names::ContainerNames;
pub use placement::{Placement, Runtime};
pub use pods::{Pod, PodDirectory};
