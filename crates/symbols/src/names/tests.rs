//! Each way in which tools store debug information.
