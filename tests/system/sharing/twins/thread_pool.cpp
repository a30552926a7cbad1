// 40000000 turns. A thread pool's workers take batches from one queue, and count their jobs in one array.
#include <atomic>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#ifdef PADDED
#define APART alignas(128)
#else
#define APART
#endif

struct APART Statistics {
    std::atomic<long> jobs{0};
};

class Pool {
    alignas(128) Statistics statistics[2];
    alignas(128) std::mutex lock;
    long waiting;

    long take_batch() {
        std::lock_guard<std::mutex> guard(lock);
        long batch = std::min(waiting, 10000L);
        waiting -= batch;
        return batch;
    }

    void work(int worker, std::function<unsigned(unsigned)> job) {
        for (long batch, state = 1; (batch = take_batch());) {
            while (batch--) {
                state = job(state);
                statistics[worker].jobs++; // here
            }
        }
    }

public:
    void run(long jobs, std::function<unsigned(unsigned)> job) {
        waiting = jobs;
        std::vector<std::thread> workers;
        for (int worker = 0; worker < 2; worker++) workers.emplace_back(&Pool::work, this, worker, job);
        for (auto &worker : workers) worker.join();
    }
};

int main(int, char **arguments) {
    Pool().run(2 * atol(arguments[1]), [](unsigned state) {
        return (state ^ state >> 7) * 31 + 1;
    });
}
