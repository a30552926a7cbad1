// FS: two processes, which map the same memory at different addresses.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

static int memory;

static _Atomic long *map(int pages) { return mmap(0, pages << 16, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0); }

static void produce(void) {
    for (_Atomic long *slots = map(1);;) slots[0]++; // here
}

static void consume(void) {
    for (_Atomic long *slots = map(2);;) slots[1]++; // here
}

int main(void) {
    memory = memfd_create("slots", 0);
    if (ftruncate(memory, 2 << 16)) return 1;
    run_processes(produce, consume);
}
