// The Rust face of harness.h.

unsafe extern "C" {
    pub safe fn run_threads(first: extern "C" fn(), second: extern "C" fn());
}

#[repr(align(256))]
pub struct LineAligned<T>(pub T);
