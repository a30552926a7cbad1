// nothing: forked processes write the same addresses, each in its own copy.
#include "harness.h"

static _Atomic long counters[2] LINE_ALIGNED;

static void count(void) {
    for (;;) counters[0]++, counters[1]++;
}

int main(void) { run_processes(count, count); }
