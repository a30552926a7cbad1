// TS: both threads add to the same counter.
#include "harness.h"

static _Atomic long total LINE_ALIGNED;

static void count(void) {
    for (;;) total++; // here
}

int main(void) { run_threads(count, count); }
