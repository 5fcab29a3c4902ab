// Waits for a std::mutex and a condition variable. It is a library for locks_host.c.
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace bank {
std::timed_mutex ledger;
std::mutex accounts;
std::condition_variable changed;
} // namespace bank

extern "C" int run() {
    const std::chrono::milliseconds patience(5);
    const std::lock_guard<std::timed_mutex> held(bank::ledger);
    bool got_it = true;
    std::thread([&] { got_it = bank::ledger.try_lock_for(patience); }).join();
    std::unique_lock<std::mutex> lock(bank::accounts);
    return got_it || bank::changed.wait_for(lock, patience, [] { return false; }) ? 1 : 0;
}
