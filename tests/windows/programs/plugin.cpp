// Built twice with NAME as its namespace, so that the same addresses mean other functions.
#ifndef NAME
#define NAME plugin
#endif

namespace NAME {
void handled() {}
void fail() { throw 1; }

void attempt() {
    try {
        fail();
    } catch (int) {
        handled();
    }
}
} // namespace NAME

extern "C" __declspec(dllexport) __attribute__((no_instrument_function)) void run() { NAME::attempt(); }
