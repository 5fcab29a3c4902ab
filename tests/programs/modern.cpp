// C++20 whose symbols have constraints, generic lambdas, packs, a coroutine and much of <ranges>.
#include <algorithm>
#include <coroutine>
#include <ranges>
#include <string_view>
#include <variant>

template <class T>
concept Small = sizeof(T) <= 4;

template <Small T> int constrained(T value) { return value; }

template <class... T>
    requires(std::integral<T> && ...)
long sum(T... terms) {
    return (terms + ...);
}

struct Row {
    template <class Id, class Name> Row(Id id, Name name) : id(id), name(name) {}
    int id;
    std::string_view name;
};

unsigned long long operator""_eur(unsigned long long amount) { return amount; }

struct Task {
    struct promise_type {
        Task get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
};

Task coroutine() { co_return; }

int main() {
    int three[3] = {};
    long total = []<class T, int N>(T(&array)[N]) { return N + array[0]; }(three);
    total += constrained(1) + sum(1, 2L) + static_cast<long>(5_eur);
    coroutine();

    Row rows[] = {{2, "b"}, {1, "a"}};
    std::ranges::sort(rows, {}, &Row::name);
    for (int id : rows | std::views::transform(&Row::id) | std::views::filter([](auto id) { return id > 1; })) {
        total += id;
    }
    total += std::visit([](auto value) { return static_cast<long>(value); }, std::variant<int, double>(1.0));
    return total == 15 ? 0 : 1;
}
