// FS: counters that only some turns add to, so that samples land where two paths join.
#include "harness.h"

static long counters[2] LINE_ALIGNED;

static void count_odd(void) {
    for (volatile long turn = 0;; turn++)
        if (turn & 1) __atomic_fetch_add(&counters[0], 1, __ATOMIC_RELAXED); // here
}

static void count_even(void) {
    for (volatile long turn = 0;; turn++)
        if (!(turn & 1)) __atomic_fetch_add(&counters[1], 1, __ATOMIC_RELAXED); // here
}

int main(void) { run_threads(count_odd, count_even); }
