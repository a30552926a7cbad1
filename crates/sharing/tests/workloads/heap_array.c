// FS: a struct for each thread, in one array on the heap.
#include <stdlib.h>

#include "harness.h"

struct worker {
    volatile long items;
    long id, started;
};

static struct worker *workers;

static void work(struct worker *self) {
    for (;;) self->items++; // here
}

static void first(void) { work(&workers[0]); }
static void second(void) { work(&workers[1]); }

int main(void) {
    workers = aligned_alloc(256, 256);
    run_threads(first, second);
}
