/* Functions that wait for memory, beside others that do not.
 *
 *   waits chase        a pointer chase through 256 MiB, and arithmetic for twice as long
 *   waits arithmetic   only the arithmetic
 *   waits memory       only the chase
 *   waits matrix       the sum of one matrix by columns and by rows, equally often
 *
 * A second argument is the CPU time to take, in milliseconds.
 */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SEPARATE __attribute__((noipa))

enum { NODES = 1 << 22, SIDE = 4096 };

struct node {
    struct node *next;
    char padding[56];
};

static volatile long sink;

static long cpu_milliseconds(void) { return clock() / (CLOCKS_PER_SEC / 1000); }

/* One cycle through all nodes, in an order that no prefetcher follows. */
SEPARATE static struct node *link_nodes(void) {
    struct node *nodes = malloc(NODES * sizeof *nodes);
    for (long index = 0; index < NODES; index++) nodes[index].next = &nodes[(index * 1664525 + 1013904223) % NODES];
    return nodes;
}

SEPARATE static struct node *chase(struct node *node) {
    for (int step = 0; step < 2000; step++)
        node = node->next; /* the load that misses */
    return node;
}

SEPARATE static void arithmetic(void) {
    unsigned long value = sink;
    for (int step = 0; step < 200000; step++) value = value * value + 1;
    sink = value;
}

SEPARATE static void by_rows(int (*matrix)[SIDE]) {
    long sum = 0;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) sum += matrix[row][column];
    sink = sum;
}

SEPARATE static void by_columns(int (*matrix)[SIDE]) {
    long sum = 0;
    for (int column = 0; column < SIDE; column++)
        for (int row = 0; row < SIDE; row++) sum += matrix[row][column];
    sink = sum;
}

int main(int count, char **arguments) {
    const char *mode = arguments[1];
    long length = count > 2 ? atol(arguments[2]) : 900;
    if (!strcmp(mode, "matrix")) {
        int(*matrix)[SIDE] = memset(malloc(SIDE * sizeof *matrix), 1, SIDE * sizeof *matrix);
        for (long end = cpu_milliseconds() + length; cpu_milliseconds() < end;) {
            by_rows(matrix);
            by_columns(matrix);
        }
        return 0;
    }
    long chasing = !strcmp(mode, "memory") ? 30 : !strcmp(mode, "chase") ? 10 : 0;
    struct node *node = chasing ? link_nodes() : 0;
    for (long now = cpu_milliseconds(), end = now + length; now < end; now += 30) {
        while (chasing && cpu_milliseconds() < now + chasing) node = chase(node);
        while (cpu_milliseconds() < now + 30) arithmetic();
    }
}
