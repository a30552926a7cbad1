// TS: both threads clone one Arc, and so write its count.
mod harness;

use std::hint::black_box;
use std::sync::{Arc, LazyLock};

static SETTINGS: LazyLock<Arc<harness::LineAligned<u8>>> = LazyLock::new(|| Arc::new(harness::LineAligned(0)));

extern "C" fn serve() {
    let settings = &*SETTINGS;
    loop {
        black_box(Arc::clone(settings)); // here
    }
}

fn main() {
    harness::run_threads(serve, serve);
}
