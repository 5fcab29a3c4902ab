// Unwinds from inside stubs. Link it with shapes.s, and compile it with -fnon-call-exceptions.
//   step    single-steps each shape, and walks the stack at every instruction
//   throw   throws from the handler of a fault in an instruction that has moved
//   fault   lets that fault end the program
#include <dlfcn.h>
#include <ucontext.h>
#include <unwind.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <string_view>

using Shape = int (*)(int);
extern "C" const Shape shapes[];

namespace {

constexpr greg_t trap_flag = 0x100;
uintptr_t outer_return_address;
volatile int steps, steps_in_stubs, short_walks;

_Unwind_Reason_Code visit(_Unwind_Context *frame, void *found) {
    if (_Unwind_GetIP(frame) == outer_return_address) *static_cast<bool *>(found) = true;
    return _URC_NO_REASON;
}

void on_step(int, siginfo_t *, void *context) {
    greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    const auto *code = reinterpret_cast<const unsigned char *>(registers[REG_RIP]);
    // A hook's slow path blocks signals, and a trap would then be fatal.
    if (code[0] == 0x0f && code[1] == 0x05) registers[REG_EFL] &= ~trap_flag;
    bool found = false;
    _Unwind_Backtrace(visit, &found);
    Dl_info module;
    steps = steps + 1;
    if (dladdr(code, &module) == 0) steps_in_stubs = steps_in_stubs + 1;
    if (!found) short_walks = short_walks + 1;
}

// The handler of this signal sets or clears the flag, so that no instruction here upsets the unwind data.
void on_toggle(int signal, siginfo_t *, void *context) {
    greg_t &flags = static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_EFL];
    flags = signal == SIGUSR1 ? flags | trap_flag : flags & ~trap_flag;
}

void on_fault(int, siginfo_t *, void *) { throw 7; }

void handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction action = {};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    sigaction(signal, &action, nullptr);
}

[[gnu::noinline]] void step_through(Shape shape, int argument) {
    outer_return_address = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
    (void)raise(SIGUSR1);
    shape(argument);
    (void)raise(SIGUSR2);
    asm volatile("");
}

}  // namespace

extern "C" [[gnu::noinline]] int shape_load(const volatile int *address) { return *address + 1; }

extern "C" [[gnu::noinline]] int shape_catch(const volatile int *address) {
    try {
        return *address + 1;
    } catch (int thrown) {
        return thrown;
    }
}

int main(int, char **argv) {
    const std::string_view mode = argv[1];
    const int *volatile nowhere = nullptr;
    if (mode == "step") {
        handle(SIGTRAP, on_step);
        handle(SIGUSR1, on_toggle);
        handle(SIGUSR2, on_toggle);
        for (int round = 0; round < 8; round++) {
            for (const Shape *shape = shapes; *shape; shape++) step_through(*shape, round % 4);
        }
        std::printf("%d %d %d\n", steps, steps_in_stubs, short_walks);
        return 0;
    }
    if (mode == "throw") handle(SIGSEGV, on_fault);
    try {
        shape_load(nowhere);
    } catch (int thrown) {
        std::printf("caught %d, and %d\n", thrown, shape_catch(nowhere));
    }
    return 0;
}
