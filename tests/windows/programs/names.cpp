// The tests know the lines of these functions.
namespace shop {
template <class T> struct Box {
    T put(T item) const { return item; }
};
int add(int x) { return x + 1; }
double add(double x) { return x + 1; }
} // namespace shop

static int hidden(int x) { return shop::add(x); }
extern "C" int twin(int x) { return x * 7; }
extern "C" int other_twin(int x) { return x * 7; }

int main() { return shop::Box<int>().put(hidden(1)) + int(shop::add(1.0)) + twin(1) + other_twin(1) - 18; }
