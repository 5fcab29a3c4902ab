// Writes a JSON document, then parses, reads and prints it again and again. Usage: json ROUNDS
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>

static std::string make_document(int orders) {
    std::string text = "[";
    unsigned state = 1;
    for (int id = 0; id < orders; id++) {
        state = state * 1664525U + 1013904223U;
        char order[256];
        std::snprintf(order, sizeof order,
                      R"(%s{"id":%d,"customer":"name \"%u\"","price":%u.%02u,"paid":%s,"tags":["a%u",null,[%u]]})",
                      id > 0 ? "," : "", id, state % 5000, (state >> 8) % 1000, (state >> 4) % 100,
                      (state & 64) != 0 ? "true" : "false", (state >> 12) % 700, state >> 16);
        text += order;
    }
    return text + "]";
}

static double paid_total(const nlohmann::json &orders) {
    double total = 0;
    for (const auto &order : orders) {
        if (order["paid"].get<bool>()) total += order["price"].get<double>();
    }
    return total;
}

int main(int argc, char **argv) {
    const std::string text = make_document(5000);
    double total = 0;
    size_t bytes = 0;
    for (int rounds = argc > 1 ? std::atoi(argv[1]) : 1; rounds > 0; rounds--) {
        const auto orders = nlohmann::json::parse(text);
        total += paid_total(orders);
        bytes += orders.dump().size();
    }
    std::printf("%.2f %zu\n", total, bytes);
}
