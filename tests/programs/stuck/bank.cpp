// Two threads take two locks in opposite orders, a third waits for work, and the main thread joins the first.
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <pthread.h>
#include <thread>

namespace bank {
std::mutex accounts, ledger, queue;
std::condition_variable has_work;
std::atomic<int> holders;

__attribute__((noinline)) void transfer(const char *name, std::mutex &first, std::mutex &second) {
    pthread_setname_np(pthread_self(), name);
    std::lock_guard<std::mutex> outer(first);
    holders++;
    while (holders < 2) std::this_thread::yield();
    std::lock_guard<std::mutex> inner(second);
}

__attribute__((noinline)) void serve() {
    pthread_setname_np(pthread_self(), "idle");
    std::unique_lock<std::mutex> guard(queue);
    has_work.wait(guard, [] { return false; });
}
} // namespace bank

int main() {
    std::thread pay([] { bank::transfer("pay", bank::accounts, bank::ledger); });
    std::thread audit([] { bank::transfer("audit", bank::ledger, bank::accounts); });
    std::thread idle(bank::serve);
    std::puts("ready");
    std::fflush(stdout);
    pay.join();
}
