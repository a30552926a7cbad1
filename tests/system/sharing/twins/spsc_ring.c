// 20000000 turns. A lock-free queue from one producer to one consumer, whose two indexes are neighbours.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif
#define SLOTS (1 << 20)

static _Alignas(128) struct {
    APART _Atomic long tail;
    APART _Atomic long head;
} ring;
static _Alignas(128) int slots[SLOTS];
static _Alignas(128) long turns;

// Each side looks at the other's index only when it must, and then waits for a batch.
static void *produce(void *unused) {
    for (long sent = 0, all = turns, room_until = SLOTS; sent < all; sent++) {
        while (sent == room_until) {
            long head = atomic_load(&ring.head);
            if (sent - head <= SLOTS * 3 / 4) room_until = head + SLOTS - 64;
            else usleep(50);
        }
        slots[sent % SLOTS] = sent;
        atomic_store(&ring.tail, sent + 1); // here
    }
    return unused;
}

static long consume(void) {
    long sum = 0;
    for (long taken = 0, all = turns, ready_until = 0; taken < all; taken++) {
        while (taken == ready_until) {
            long tail = atomic_load(&ring.tail);
            if (tail == all) ready_until = tail;
            else if (tail - taken >= SLOTS / 4) ready_until = tail - SLOTS / 8;
            else usleep(50);
        }
        sum += slots[taken % SLOTS];
        atomic_store(&ring.head, taken + 1); // here
    }
    return sum;
}

int main(int count, char **arguments) {
    turns = atol(arguments[1]);
    pthread_t producer;
    pthread_create(&producer, NULL, produce, NULL);
    return consume() == -1;
}
