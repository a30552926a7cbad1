//! help.
