// Streams, containers, threads and exceptions that the standard library throws.
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>

static std::string describe(int first) {
    std::map<std::string, int> seen;
    for (int i = first; i < first + 20; i++) {
        std::ostringstream text;
        text << (i % 2 ? "x" : "") << i / 3.0;
        try {
            seen[std::to_string(std::stoi(text.str()))]++;
        } catch (const std::invalid_argument &error) {
            seen[error.what()]++;
        }
    }
    std::string result;
    for (const auto &[key, count] : seen) result += key + "=" + std::to_string(count) + " ";
    return result;
}

int main() {
    std::string other;
    std::thread thread([&] { other = describe(100); });
    const std::string own = describe(0);
    thread.join();
    std::cout << own << '\n' << other << '\n';
}
