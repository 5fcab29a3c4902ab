// Parameters of many types, and exceptions that pass through functions with probes.
#include <cstdio>
#include <stdexcept>

#if __clang__
#define PLAIN __attribute__((noinline, used))
#else
#define PLAIN __attribute__((noipa))
#endif
#define NO_HOOKS PLAIN __attribute__((no_instrument_function))

volatile long sink;

enum class Mode : short { Read = 1, Write = -2 };
struct Pair {
    long whole;
    double part;
};
struct Large {
    long words[4];
};
struct Owner {
    long value;
    ~Owner() { sink = value; }
};

PLAIN bool scalars(signed char tiny, unsigned short small, double real, Mode mode, char letter, const char *text, bool flag,
                   long seventh) {
    sink = tiny + small + long(real) + long(mode) + letter + long(text) + seventh;
    return flag;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): how a copy is passed is the point.
PLAIN Large aggregates(int first, Pair pair, Large large, Owner owner, unsigned long last) {
    sink = first + pair.whole + long(pair.part) + large.words[0] + owner.value + long(last);
    return large;
}

namespace shop {
struct Box {
    PLAIN int put(int item) { return sink = item, -item; }
    PLAIN void put(long item, int) { sink = item; }
};
} // namespace shop

NO_HOOKS int thrower(int n) {
    if (n) throw std::runtime_error("no");
    return int(sink);
}

PLAIN int passes(int n) { return thrower(n) + 1; }

// Its callee's frame lies deeper in the stack than that of `thrower` did.
PLAIN int afterwards() {
    volatile char room[512] = {};
    return thrower(room[0]) + 1;
}

int main() {
    scalars(-5, 65535, 1.5, Mode::Write, 'x', nullptr, true, 7);
    aggregates(-1, Pair{2, 3.0}, Large{}, Owner{4}, -1ul);
    shop::Box().put(9);
    shop::Box().put(8, 1);
    for (int n = 0; n < 3; n++) {
        try {
            passes(1);
        } catch (const std::exception &error) {
            std::puts(error.what());
        }
        afterwards();
    }
}
