// TS: both threads want one lock. Its other fields, and the data beside it, are no false sharing.
#include <pthread.h>

#include "harness.h"

static struct {
    pthread_mutex_t lock;
    long balance;
} account LINE_ALIGNED = {PTHREAD_MUTEX_INITIALIZER, 0};

static void deposit(void) {
    for (;;) {
        while (pthread_mutex_trylock(&account.lock)) continue; // here
        account.balance++;                                     // here
        pthread_mutex_unlock(&account.lock);                   // here
    }
}

int main(void) { run_threads(deposit, deposit); }
