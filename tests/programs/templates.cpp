// Two instances of a class template, whose members' names run to hundreds of characters.
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

namespace shop::storage {

struct Order {};
struct Customer {};

template <class Key, class Row> struct Repository {
    using Index = std::map<Key, std::vector<Row>>;
    void insert(const Key * /*key*/, const Index * /*index*/) { usleep(60000); }
    void count(const Key * /*key*/) const { usleep(30000); }
};

} // namespace shop::storage

int main() {
    shop::storage::Repository<std::string, shop::storage::Order> orders;
    shop::storage::Repository<std::string, shop::storage::Customer> customers;
    orders.insert(nullptr, nullptr);
    customers.insert(nullptr, nullptr);
    orders.count(nullptr);
    customers.count(nullptr);
}
