// nothing: both threads read one line, and neither writes.
#include "harness.h"

static volatile long table[8] LINE_ALIGNED;

static void look_up(void) {
    for (long sum = 0; sum >= 0;) sum += table[0] + table[1];
}

int main(void) { run_threads(look_up, look_up); }
