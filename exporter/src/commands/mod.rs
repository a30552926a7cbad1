//! One module for each command.

pub mod check;
pub mod doctor;
pub mod events;
pub mod profile;
pub mod serve;
pub mod sharing;
pub mod stat;
pub mod top;
