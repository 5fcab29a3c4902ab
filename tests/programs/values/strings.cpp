// The standard library's strings, and classes that are passed in each way.
#include <string>
#include <string_view>

#if __clang__
#define PLAIN __attribute__((noinline, used))
#else
#define PLAIN __attribute__((noipa))
#endif

volatile long sink;

struct Base {
    int id;
};
struct Request : Base {
    std::string path;
    bool is_secure;
};
struct Point {
    int x, y;
    Point(int x, int y) : x(x), y(y) {}
    int sum() const { return x + y; }
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): how a copy is passed is the point.
PLAIN std::string join(const std::string &first, std::string second, std::string_view third, const int &count) {
    return first + second + std::string(third) + std::to_string(count);
}

PLAIN Point move(Point from, const std::string *label, int by) {
    sink = long(label);
    return {from.sum(), from.y + by};
}

PLAIN void handle(const Request &request) { sink = request.id; }

int main() {
    std::string label = "label";
    sink = long(join("short", "one that is too long to be inside", std::string_view("view of it", 4), 3).size());
    sink = move({1, -2}, &label, 5).x;
    sink = move({3, 4}, nullptr, 6).x;
    handle({{7}, "/index.html", true});
}
