/* Page faults in known numbers and places, beside a function that takes the time and causes none.
 *
 *   faults PAGES [ROUNDS]: each round, `many` touches 3 * PAGES new pages and `few` touches PAGES.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))

static volatile long sink;

static char *fresh(long bytes) {
    char *memory = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) abort();
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    return memory;
}

static inline __attribute__((always_inline)) void inlined(volatile char *page) {
    *page = 1; /* the line with most faults */
}

SEPARATE static void many(long bytes, long page) {
    char *memory = fresh(bytes);
    for (long at = 0; at < bytes; at += page) inlined(memory + at);
    munmap(memory, bytes);
}

SEPARATE static void few(long bytes, long page) {
    volatile char *memory = fresh(bytes);
    for (long at = 0; at < bytes; at += page) memory[at] = 1;
    munmap((char *)memory, bytes);
}

SEPARATE static void compute(long steps) {
    unsigned long value = 1;
    while (steps--) value = value * value + 1;
    sink = value;
}

SEPARATE static void one_round(long pages) {
    long page = sysconf(_SC_PAGESIZE);
    many(3 * pages * page, page);
    compute(pages * 5000);
    few(pages * page, page);
    sink++;
}

int main(int count, char **arguments) {
    for (long rounds = count > 2 ? atol(arguments[2]) : 1; rounds > 0; rounds--) one_round(atol(arguments[1]));
}
