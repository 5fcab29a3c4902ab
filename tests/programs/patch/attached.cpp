/* A service that notices any harm from being attached to. It aborts at a wrong result, a changed errno or signal mask,
 * or a sleep that ends early.
 *
 * Arguments: "busy" starts threads that compute, throw, jump and take signals. "churn" starts one that makes threads,
 * forks and loads ./libplugin.so.1. "filter-kills" and "filter-fails" install a seccomp filter. "expect-kills" allows the
 * EINTR that the kernel gives some calls when a tracer dies just as it has stopped them.
 *
 * It answers each line of its input with one line:
 *   request    handles a request          slow      handles one that takes 30 ms
 *   thread     does so on a new thread    fork      does so in a child, which stays, and gives its id
 *   plugin     loads and calls the plugin alive     waits until each busy thread has made progress
 *   state      says whether any code has changed, and counts descriptors
 */
#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#if __clang__
#define TRACED extern "C" __attribute__((noinline))
#else
#define TRACED extern "C" __attribute__((noipa))
#endif
/* Keeps the call before it from being a tail call. */
#define AFTERWARDS() asm volatile("")

namespace {

std::array<std::atomic<uint64_t>, 3> progress;
std::atomic<int> sleepers;
bool expects_kills = false;
/* The loader has a descriptor open for a moment, which must not be counted. */
std::mutex loading;
/* Even untraced, it is not safe to unwind from a signal that has interrupted a context switch or the unwinder. */
thread_local volatile bool can_unwind = false;

void check(bool is_right, const char* what) {
    if (!is_right) {
        (void)fprintf(stderr, "harmed: %s, with errno %d\n", what, errno);
        abort();
    }
}

void set_alarm_blocked(bool is_blocked) {
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(is_blocked ? SIG_BLOCK : SIG_UNBLOCK, &alarm, nullptr);
}

/* Of the program and of the libraries that it has from the start, to the ends of their pages. */
uint64_t hash_code() {
    uint64_t hash = 0;
    auto add = [](dl_phdr_info* module, size_t, void* sum) {
        for (int index = 0; index < module->dlpi_phnum && std::string(module->dlpi_name).find("plugin") == std::string::npos;
             index++) {
            const auto& segment = module->dlpi_phdr[index];
            uintptr_t start = module->dlpi_addr + segment.p_vaddr;
            uintptr_t end = (start + segment.p_memsz + 4095) / 4096 * 4096;
            for (; segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 && start < end; start++) {
                *static_cast<uint64_t*>(sum) = *static_cast<uint64_t*>(sum) * 31 + *reinterpret_cast<uint8_t*>(start);
            }
        }
        return 0;
    };
    dl_iterate_phdr(add, &hash);
    return hash;
}

int count_descriptors() {
    const std::lock_guard<std::mutex> lock(loading);
    DIR* folder = opendir("/proc/self/fd");
    int count = 0;
    while (folder != nullptr && readdir(folder) != nullptr) count++;
    if (folder != nullptr) closedir(folder);
    return count;
}

void install_filter(uint32_t call, uint32_t action) {
    std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
                                      BPF_STMT(BPF_RET, action), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)}};
    sock_fprog program{steps.size(), steps.data()};
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "filter");
}

}  // namespace

TRACED uint64_t mix(uint64_t value) { return (value ^ value >> 7) * 0x9e3779b97f4a7c15; }
TRACED double halve(double value) { return value / 2; }
TRACED uint64_t descend(uint64_t value, int depth) { return depth == 0 ? mix(value) : descend(mix(value), depth - 1) * 3 + 1; }
TRACED void fail(uint64_t value) { throw value; }
TRACED void leap(jmp_buf target) { longjmp(target, 1); }

TRACED uint64_t catch_and_jump(uint64_t value) {
    jmp_buf target;
    if (setjmp(target) == 0) leap(target);
    try {
        fail(value);
    } catch (uint64_t thrown) {
        return mix(thrown);
    }
    return 0;
}

TRACED uint64_t compute() {
    uint64_t value = 1;
    double fraction = 0;
    can_unwind = true;
    for (int step = 0; step < 300; step++) {
        value = descend(value, step % 5);
        fraction = halve(fraction + static_cast<double>(value % 1000));
    }
    can_unwind = false;
    return catch_and_jump(value) + static_cast<uint64_t>(fraction);
}

TRACED void on_alarm(int) {
    std::array<void*, 32> frames{};
    int saved = errno;
    check((!can_unwind || backtrace(frames.data(), frames.size()) > 1) && descend(1, 3) != 0, "a handler");
    errno = saved;
}

thread_local ucontext_t scheduler, coroutine;

TRACED void yield_forever() {
    for (uint64_t value = 1;; value = mix(value)) swapcontext(&coroutine, &scheduler);
}

TRACED void keep_busy(int index, uint64_t expected) {
    std::vector<char> signal_stack(1 << 17);
    std::vector<char> coroutine_stack(1 << 17);
    stack_t alternate{signal_stack.data(), 0, signal_stack.size()};
    if (index == 1) sigaltstack(&alternate, nullptr);
    set_alarm_blocked(false);
    getcontext(&coroutine);
    coroutine.uc_stack = {coroutine_stack.data(), 0, coroutine_stack.size()};
    makecontext(&coroutine, yield_forever, 0);
    for (;; progress.at(index)++) {
        errno = 1000 + index;
        check(compute() == expected && errno == 1000 + index, "a result");
        sigset_t mask;
        pthread_sigmask(SIG_BLOCK, nullptr, &mask);
        check(sigismember(&mask, SIGALRM) == 0 && sigismember(&mask, SIGTERM) == 0, "a signal mask");
        if (index == 1) swapcontext(&scheduler, &coroutine);
    }
}

TRACED void* call_plugin() {
    const std::lock_guard<std::mutex> lock(loading);
    void* plugin = dlopen("./libplugin.so.1", RTLD_NOW);
    check(plugin != nullptr, "dlopen");
    check(reinterpret_cast<int (*)(int)>(dlsym(plugin, "plugin_double"))(21) == 42, "a plugin");
    return plugin;
}

TRACED void churn(uint64_t expected) {
    for (;; progress.back()++) {
        std::thread([=] { check(compute() == expected, "a new thread"); }).join();
        pid_t child = fork();
        if (child == 0) _exit(descend(1, 40) == descend(1, 40) ? 0 : 1);
        int status = 1;
        check(waitpid(child, &status, 0) == child && status == 0, "a child");
        dlclose(call_plugin());
        usleep(1000);
    }
}

TRACED void wait_for_events() {
    epoll_event event{};
    int descriptor = epoll_create1(0);
    sleepers++;
    do {
        epoll_wait(descriptor, &event, 1, 1'000'000'000);
    } while (expects_kills && errno == EINTR);
    AFTERWARDS();
}

TRACED void sleep_for_days() {
    sleepers++;
    sleep(1'000'000);
    AFTERWARDS();
}

TRACED void wait_for_signal() {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    sleepers++;
    do {
        sigwaitinfo(&wanted, nullptr);
    } while (expects_kills && errno == EINTR);
}

TRACED void poll_with_mask() {
    sigset_t all;
    sigfillset(&all);
    sleepers++;
    ppoll(nullptr, 0, nullptr, &all);
}

TRACED void never_wake(void (*wait)()) {
    wait();
    check(false, "a sleep has ended");
}

TRACED void handle(int milliseconds) {
    catch_and_jump(descend(1, 2));
    if (milliseconds > 0) usleep(milliseconds * 1000);
    AFTERWARDS();
}

TRACED bool read_command(std::string& line) { return static_cast<bool>(std::getline(std::cin, line)); }

TRACED pid_t fork_handler() {
    std::array<int, 2> ends{};
    char byte = 0;
    check(pipe(ends.data()) == 0, "pipe");
    pid_t child = fork();
    if (child == 0) {
        handle(0);
        close(ends[1]);
        pause();
    }
    close(ends[1]);
    check(read(ends[0], &byte, 1) == 0, "a child");
    close(ends[0]);
    return child;
}

TRACED void serve(size_t busy_threads) {
    const uint64_t code = hash_code();
    std::cout << "ready\n" << std::flush;
    for (std::string line; read_command(line);) {
        std::string answer = "ok";
        if (line == "request" || line == "slow") handle(line == "slow" ? 30 : 0);
        if (line == "thread") std::thread(handle, 0).join();
        if (line == "fork") answer = std::to_string(fork_handler());
        if (line == "plugin") call_plugin();
        for (size_t index = 0; line == "alive" && index < busy_threads; index++) {
            for (uint64_t before = progress.at(index); progress.at(index) < before + 2;) usleep(200);
        }
        if (line == "state") answer = (hash_code() == code ? "same " : "changed ") + std::to_string(count_descriptors());
        std::cout << answer << '\n' << std::flush;
    }
}

int main(int count, char** words) {
    const std::set<std::string> arguments(words + 1, words + count);
    expects_kills = arguments.count("expect-kills") != 0;
    // Under Yama, this lets a process that is not its parent attach.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (arguments.count("filter-kills") != 0) install_filter(SYS_socketpair, SECCOMP_RET_KILL_PROCESS);
    if (arguments.count("filter-fails") != 0) install_filter(SYS_mount, SECCOMP_RET_ERRNO | EPERM);
    // The first backtrace loads the unwinder, which a handler must not do.
    can_unwind = true;
    on_alarm(0);
    set_alarm_blocked(true);
    for (auto wait : {wait_for_events, sleep_for_days, wait_for_signal, poll_with_mask}) std::thread(never_wake, wait).detach();
    while (sleepers < 4) usleep(1000);

    size_t busy_threads = 0;
    if (arguments.count("busy") != 0) {
        struct sigaction action {};
        action.sa_handler = on_alarm;
        action.sa_flags = SA_ONSTACK | SA_RESTART;
        itimerval often{{0, 700}, {0, 700}};
        check(sigaction(SIGALRM, &action, nullptr) == 0 && setitimer(ITIMER_REAL, &often, nullptr) == 0, "a timer");
        for (; busy_threads < 2; busy_threads++) std::thread(keep_busy, busy_threads, compute()).detach();
    }
    if (arguments.count("churn") != 0) {
        std::thread(churn, compute()).detach();
        busy_threads++;
    }
    serve(busy_threads);
    _exit(0);
}
