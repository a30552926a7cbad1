#define _GNU_SOURCE
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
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
    loops[(long)nth]();
    return NULL;
}

static double milliseconds(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

// Estimates the time side by side from each loop's share of its CPU. Clocks tell that without sharing any memory.
static void exit_after_overlap(const clockid_t clocks[2]) {
    const char *setting = getenv("SIDE_BY_SIDE_MS");
    for (double left = setting ? atof(setting) : 80; left > 0;) {
        double wall = milliseconds(CLOCK_MONOTONIC), first = milliseconds(clocks[0]), second = milliseconds(clocks[1]);
        usleep(20000);
        left -= (milliseconds(clocks[0]) - first) * (milliseconds(clocks[1]) - second) / (milliseconds(CLOCK_MONOTONIC) - wall);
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
