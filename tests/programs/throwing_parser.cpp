// Parses mostly broken JSON on three threads, and samples the stack as the library allocates and frees, which it
// also does while exceptions unwind. Prints how many documents were refused.
#include <atomic>
#include <nlohmann/json.hpp>
#include <pthread.h>

#include "sampler.h"

__attribute__((noinline, no_instrument_function)) static void untraced_tick() {
    static thread_local unsigned ticks;
    if (++ticks % 7 == 0) untraced_sample();
}

template <typename T> struct Sampling : std::allocator<T> {
    template <typename U> struct rebind { using other = Sampling<U>; };
    Sampling() = default;
    template <typename U> Sampling(const Sampling<U> &) {}
    T *allocate(size_t count) { untraced_tick(); return std::allocator<T>::allocate(count); }
    void deallocate(T *memory, size_t count) { untraced_tick(); std::allocator<T>::deallocate(memory, count); }
};

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, long, unsigned long, double, Sampling>;

static std::atomic<int> refused;

static void *parse_all(void *result) {
    const std::string text = R"({"name": "a", "list": [1, [2, {"deep": [true, null]}], 3.5], "last": {"x": 1}})";
    for (size_t round = 0; round < 300; round++) {
        try {
            Json::parse(text.substr(0, round % (text.size() + 20))).at("list").at(round % 5);
        } catch (const Json::exception &) {
            refused++;
            untraced_sample();
        }
    }
    return result;
}

int main() {
    pthread_t threads[3];
    for (auto &thread : threads) pthread_create(&thread, nullptr, parse_all, nullptr);
    for (auto thread : threads) pthread_join(thread, nullptr);
    printf("%d\n", refused.load());
}
