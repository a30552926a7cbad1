//! Which rule a process matches, and the target's name. Nothing here asks the kernel about a process.

mod cgroups;
mod condition;
mod identity;
mod links;
mod rule;
mod selection;
mod selectors;
mod template;
#[cfg(test)]
mod tests;

pub use cgroups::Cgroups;
pub use identity::{
    COMM_BYTES, CmdlineMatches, Identity, Program, Surroundings, base_name, join_arguments,
};
pub use rule::{Rule, RuleError};
pub use selection::{Match, Outcome, Selection};
pub use selectors::{PodSelector, Selectors, check_selector};
pub use template::Template;
