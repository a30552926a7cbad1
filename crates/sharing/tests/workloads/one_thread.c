// inconclusive: one thread writes both counters, and moves between CPUs as it does.
#define _GNU_SOURCE
#include <sched.h>

#include "harness.h"

static _Atomic long counters[2] LINE_ALIGNED;

int main(void) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int turn = 0; turn < 40; turn++) {
        pin(turn % 2);
        for (int i = 0; i < 500000; i++) counters[turn % 2]++;
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
}
