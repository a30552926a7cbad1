#define _GNU_SOURCE
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static loop loops[2];

void pin(int nth) {
    cpu_set_t allowed, only;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) {
            CPU_ZERO(&only);
            CPU_SET(cpu, &only);
            sched_setaffinity(0, sizeof only, &only);
            return;
        }
    }
    fputs("this workload needs two CPUs\n", stderr);
    exit(2);
}

static void *run_loop(void *nth) {
    pin((long)nth);
    setpriority(PRIO_PROCESS, 0, -10); // Shortens the wait on a loaded machine, where it is allowed.
    loops[(long)nth]();
    return NULL;
}

static long nanoseconds(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

// CPU time beyond the time that passed was spent on two CPUs at once. Clocks tell that without sharing any memory.
static void exit_after_overlap(const clockid_t clocks[2]) {
    const char *setting = getenv("SIDE_BY_SIDE_MS");
    long left = (setting ? atol(setting) : 150) * 1000000;
    setpriority(PRIO_PROCESS, 0, -10);
    while (left > 0) {
        long before = nanoseconds(clocks[0]) + nanoseconds(clocks[1]) - nanoseconds(CLOCK_MONOTONIC);
        usleep(10000);
        long overlap = nanoseconds(clocks[0]) + nanoseconds(clocks[1]) - nanoseconds(CLOCK_MONOTONIC) - before;
        left -= overlap > 0 ? overlap : 0;
    }
    _exit(0);
}

void run_threads(loop first, loop second) {
    clockid_t clocks[2];
    loops[0] = first, loops[1] = second;
    for (long nth = 0; nth < 2; nth++) {
        pthread_t thread;
        pthread_create(&thread, NULL, run_loop, (void *)nth);
        pthread_getcpuclockid(thread, &clocks[nth]);
    }
    exit_after_overlap(clocks);
}

void run_processes(loop first, loop second) {
    clockid_t clocks[2];
    loops[0] = first, loops[1] = second;
    for (long nth = 0; nth < 2; nth++) {
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run_loop((void *)nth);
        }
        clock_getcpuclockid(child, &clocks[nth]);
    }
    exit_after_overlap(clocks);
}
