// FS: a setting that is only read, near a counter that is written.
#include "harness.h"

static struct {
    _Atomic long requests;
    char name[24];
    volatile long limit;
} server LINE_ALIGNED;

static void count_requests(void) {
    for (;;) server.requests++; // here
}

static void check_limit(void) {
    for (long sum = 0; sum >= 0;) sum += server.limit; // here
}

int main(void) { run_threads(count_requests, check_limit); }
