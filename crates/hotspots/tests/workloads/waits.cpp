// A pointer chase beside arithmetic.
#include <vector>

namespace shop {
constexpr unsigned long LENGTH = 1 << 24;

struct Index {
    std::vector<unsigned> next = std::vector<unsigned>(LENGTH);

    [[gnu::noipa]] unsigned chase(unsigned at) const {
        for (int step = 0; step < 100000; step++)
            at = next[at]; // the load that misses
        return at;
    }
};

[[gnu::noipa]] unsigned long arithmetic(unsigned long value) {
    for (int step = 0; step < 10000000; step++) value = value * value + 1;
    return value;
}

[[gnu::noipa]] unsigned long serve(const Index &index) {
    unsigned long sum = 0;
    for (unsigned round = 0; round < 40; round++) sum += arithmetic(index.chase(round));
    return sum;
}
} // namespace shop

int main() {
    shop::Index index;
    for (unsigned long at = 0; at < shop::LENGTH; at++) index.next[at] = (at * 1664525 + 1013904223) % shop::LENGTH;
    return shop::serve(index) == 1;
}
