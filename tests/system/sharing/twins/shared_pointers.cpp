// 5000000 turns. Each thread copies a shared_ptr of its own, and the two reference counts were allocated in a row.
#include <cstdlib>
#include <memory>
#include <memory_resource>
#include <thread>

#ifdef PADDED
#define APART alignas(128)
#else
#define APART
#endif

struct APART Session {
    int id;
};

static void serve(std::shared_ptr<Session> session, long turns) {
    for (long turn = 0; turn < turns; turn++) {
        std::shared_ptr<Session> held = session; // here
        asm volatile("" : : "r"(held.get()) : "memory");
        held.reset(); // here
    }
}

int main(int, char **arguments) {
    alignas(128) static char heap[1024];
    std::pmr::monotonic_buffer_resource memory(heap, sizeof heap);
    std::pmr::polymorphic_allocator<Session> allocator(&memory);
    auto first = std::allocate_shared<Session>(allocator), second = std::allocate_shared<Session>(allocator);
    std::thread other(serve, second, atol(arguments[1]));
    serve(first, atol(arguments[1]));
    other.join();
}
