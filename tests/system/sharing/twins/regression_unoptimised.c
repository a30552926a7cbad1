// 20000000 turns. Each thread fits a line to its points, and keeps its sums in its element of an array. Built with -O0,
// the load of `points` overwrites its own address, which comes from below the stack pointer.
#include <pthread.h>
#include <stdlib.h>

struct point {
    char x, y;
};

struct share {
    struct point *points;
    long count, x, y, xy;
#ifdef PADDED
    char padding[88];
#endif
};

static void *fit(void *argument) {
    struct share *share = argument;
    for (long i = 0; i < share->count; i++) {                                   // here
        share->x += share->points[i & 1023].x;                                  // here
        share->y += share->points[i & 1023].y;                                  // here
        share->xy += share->points[i & 1023].x * share->points[i & 1023].y;     // here
    }
    return NULL;
}

int main(int count, char **arguments) {
    struct share *shares = aligned_alloc(128, 256);
    pthread_t threads[2];
    for (int nth = 0; nth < 2; nth++) shares[nth] = (struct share){calloc(1024, sizeof(struct point)), atol(arguments[1])};
    for (int nth = 0; nth < 2; nth++) pthread_create(&threads[nth], NULL, fit, &shares[nth]);
    for (int nth = 0; nth < 2; nth++) pthread_join(threads[nth], NULL);
}
