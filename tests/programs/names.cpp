// Functions whose short names are alike. It is linked with names_other.c.
namespace ns {
template <typename T> struct Box {
    T value;
    __attribute__((noinline)) void put(T given) { value = given; }
};
} // namespace ns

static volatile int sink;

__attribute__((noinline)) void scale(int) { sink++; }
__attribute__((noinline)) void scale(double) { sink += 2; }

extern "C" {
void other();
__attribute__((noinline)) static void helper() asm("helper");
static void helper() { sink += 3; }
}

int main() {
    ns::Box<int> box{};
    box.put(1);
    scale(1);
    scale(1.0);
    helper();
    other();
    return box.value - 1;
}
