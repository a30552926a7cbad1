//! Memory samples in, sharing findings out.
