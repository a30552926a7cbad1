// 3000000 turns. An allocator gives each thread an arena with its own lock and free list, in one array.
#include <pthread.h>
#include <stdlib.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif

struct block {
    struct block *next;
    char payload[248];
};

static _Alignas(128) struct arena {
    APART pthread_spinlock_t lock;
    struct block *free;
} arenas[2];
static _Alignas(128) long turns;

__attribute__((noinline)) static struct block *allocate(struct arena *arena) {
    pthread_spin_lock(&arena->lock);      // here
    struct block *block = arena->free;    // here
    if (block) arena->free = block->next; // here
    pthread_spin_unlock(&arena->lock);    // here
    return block ? block : aligned_alloc(128, sizeof *block);
}

__attribute__((noinline)) static int release(struct arena *arena, struct block *block) {
    pthread_spin_lock(&arena->lock);               // here
    block->next = arena->free;                     // here
    arena->free = block;                           // here
    return pthread_spin_unlock(&arena->lock) == 0; // here
}

static void *serve(void *arena) {
    for (long turn = turns; turn > 0; turn--) {
        struct block *request = allocate(arena), *reply = allocate(arena);
        reply->payload[0] = request->payload[0] = turn;
        if (!release(arena, request) || !release(arena, reply)) abort();
    }
    return NULL;
}

int main(int count, char **arguments) {
    turns = atol(arguments[1]);
    for (int nth = 0; nth < 2; nth++) pthread_spin_init(&arenas[nth].lock, PTHREAD_PROCESS_PRIVATE);
    pthread_t other;
    pthread_create(&other, NULL, serve, &arenas[1]);
    serve(&arenas[0]);
    pthread_join(other, NULL);
}
