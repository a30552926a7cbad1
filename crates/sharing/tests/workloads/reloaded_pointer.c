// FS: a reader follows a pointer that is beside a writer's sum. Unoptimised, its load overwrites its own address.
#include "harness.h"

struct job {
    volatile long total;
    char *volatile input;
};

static struct job jobs[2] LINE_ALIGNED;
static char text[256] LINE_ALIGNED;
static volatile long found LINE_ALIGNED;

static void add(struct job *job) {
    for (long i = 0;; i++) job->total += i; // here
}

static void scan(struct job *job) {
    for (long sum = 0; sum >= 0;) sum += job->input[0]; // here
    found = 1;
}

static void writer(void) { add(&jobs[0]); }
static void reader(void) { scan(&jobs[1]); }

int main(void) {
    jobs[1].input = text;
    run_threads(writer, reader);
}
