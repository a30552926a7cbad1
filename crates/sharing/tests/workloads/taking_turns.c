// risk: threads on two CPUs write one line, but never close in time.
#include <pthread.h>
#include <unistd.h>

#include "harness.h"

static _Atomic long counters[2] LINE_ALIGNED;

static void *take_turn(void *nth) {
    pin((long)nth);
    for (int i = 0; i < 3000000; i++) counters[(long)nth]++;
    return NULL;
}

int main(void) {
    for (long turn = 0; turn < 8; turn++) {
        pthread_t thread;
        pthread_create(&thread, NULL, take_turn, (void *)(turn % 2));
        pthread_join(thread, NULL);
        usleep(15000);
    }
}
