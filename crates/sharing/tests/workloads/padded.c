// nothing: each counter has a line of its own.
#include "harness.h"

static _Atomic long hits LINE_ALIGNED, misses LINE_ALIGNED;

static void count_hits(void) {
    for (;;) hits++;
}

static void count_misses(void) {
    for (;;) misses++;
}

int main(void) { run_threads(count_hits, count_misses); }
