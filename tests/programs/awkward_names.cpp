// Names that are syntax in one format or another, in two processes and three threads, with a jump and a mark.
// Tests rename `renamed` to what no compiler would accept.
#include <csetjmp>
#include <pthread.h>
#include <sys/wait.h>
#include <tracer.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static std::jmp_buf back;

namespace sums {
template <class T> NOINLINE T add(T a, T b) { return a + b; }
} // namespace sums

NOINLINE int two(int a) { return sums::add(a, a); }
NOINLINE int two(int a, int b) { return two(a) + two(b); }
extern "C" NOINLINE void renamed() { two(1, 2); }
NOINLINE void jump() { std::longjmp(back, 1); }

NOINLINE void *worker(void *) {
    pthread_setname_np(pthread_self(), "w\"\\;<\n\xff");
    tracer_span_begin("_Z4spanv");
    renamed();
    tracer_span_end("_Z4spanv");
    tracer_mark("m\"\\;<\n\xfe", 42);
    return nullptr;
}

NOINLINE void child() {
    two(3);
    _exit(0);
}

int main() {
    pthread_t thread;
    pthread_create(&thread, nullptr, worker, nullptr);
    pthread_join(thread, nullptr);
    if (setjmp(back) == 0) jump();
    if (fork() == 0) child();
    wait(nullptr);
    return 0;
}
