// nothing: both threads jump over additions to one line, and never make them.
#include "harness.h"

static long errors[2] LINE_ALIGNED;

static void check(void) {
    for (volatile long turn = 1;; turn += 2) {
        if (!(turn & 1)) __atomic_fetch_add(&errors[0], 1, __ATOMIC_RELAXED);
        if (turn < 0) __atomic_fetch_add(&errors[1], 1, __ATOMIC_RELAXED);
    }
}

int main(void) { run_threads(check, check); }
