// FS: two plain counters side by side.
#include "harness.h"

static struct {
    volatile int sent, received;
} counters LINE_ALIGNED;

static void count_sent(void) {
    for (;;) counters.sent++; // here
}

static void count_received(void) {
    for (;;) counters.received++; // here
}

int main(void) { run_threads(count_sent, count_received); }
