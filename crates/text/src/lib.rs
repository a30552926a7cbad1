//! Text for people: tables, numbers, escaping and spelling hints.
//!
//! The command shares this with the few library types that print themselves. It is no part of the libraries' API.

#![forbid(unsafe_code)]

mod escape;
mod number;
mod spelling;
mod table;

pub use escape::{printable, steers_terminal};
pub use number::{decimal, grouped, percent, significant, time};
pub use spelling::{hint, nearest, same_word};
pub use table::Table;
