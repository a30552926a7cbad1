// FS: two processes, on anonymous shared memory that their parent mapped.
#include <sys/mman.h>

#include "harness.h"

static _Atomic int *slots;

static void first(void) {
    for (;;) slots[0]++; // here
}

static void second(void) {
    for (;;) slots[1]++; // here
}

int main(void) {
    slots = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    run_processes(first, second);
}
