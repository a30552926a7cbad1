// FS: two atomic counters side by side.
#include "harness.h"

static struct {
    _Atomic long hits, misses;
} counters LINE_ALIGNED;

static void count_hits(void) {
    for (;;) counters.hits++; // here
}

static void count_misses(void) {
    for (;;) counters.misses++; // here
}

int main(void) { run_threads(count_hits, count_misses); }
