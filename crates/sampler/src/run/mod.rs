//! Sources, sinks and the runner that joins them.
