// Keeps every CPU busy with a fixed amount of work, and prints the wall time and the CPU time that it took.
// An argument multiplies the work.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static unsigned long steps = 150000000;

static void *work(void *unused) {
    volatile unsigned long table[2048] = {0};
    for (unsigned long step = 0, last = steps, key = 1; step < last; step++) {
        key = key * 6364136223846793005 + 1;
        table[key >> 53] += key;
    }
    return unused;
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc > 1) steps *= atol(argv[1]);
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t *threads = calloc(count, sizeof *threads);
    double wall = seconds(CLOCK_MONOTONIC), cpu = seconds(CLOCK_PROCESS_CPUTIME_ID);
    for (long nth = 0; nth < count; nth++) pthread_create(&threads[nth], NULL, work, NULL);
    for (long nth = 0; nth < count; nth++) pthread_join(threads[nth], NULL);
    printf("took %f %f\n", seconds(CLOCK_MONOTONIC) - wall, seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu);
}
