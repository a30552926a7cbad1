//! selectors.
