// nothing: each counter has a line of its own.
#include "harness.h"

// An aligned variable leaves the rest of its line to others, such as the flag that Arm's atomics read. A type does not.
static struct { _Atomic long count LINE_ALIGNED; } hits, misses;

static void count_hits(void) {
    for (;;) hits.count++;
}

static void count_misses(void) {
    for (;;) misses.count++;
}

int main(void) { run_threads(count_hits, count_misses); }
