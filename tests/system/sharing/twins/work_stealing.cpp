// 10000000 turns. Each worker has a Chase-Lev deque, and the deques are neighbours. Both have enough work of their own.
#include <atomic>
#include <cstdlib>
#include <thread>

#ifdef PADDED
#define APART alignas(128)
#else
#define APART
#endif

struct APART Deque {
    std::atomic<long> top{0}, bottom{0};
    long *tasks = new long[1024] + 256;

    void push(long task) {
        long last = bottom.load(std::memory_order_relaxed); // here
        tasks[last % 256] = task;                           // here
        bottom.store(last + 1, std::memory_order_release);  // here
    }

    long pop() {
        long last = bottom.load(std::memory_order_relaxed) - 1;        // here
        bottom.store(last);                                            // here
        long first = top.load();                                       // here
        long task = tasks[last % 256];                                 // here
        if (first < last) return task;
        if (!top.compare_exchange_strong(first, first + 1)) task = -1; // here
        bottom.store(last + 1, std::memory_order_relaxed);             // here
        return task;
    }
};

alignas(128) static Deque deques[2];

static void work(Deque *own, long turns) {
    own->push(0);
    for (long turn = 0; turn < turns; turn++) {
        own->push(turn);
        if (own->pop() != turn) abort();
    }
}

int main(int, char **arguments) {
    std::thread other(work, &deques[1], atol(arguments[1]));
    work(&deques[0], atol(arguments[1]));
    other.join();
}
