// Functions whose names, read as patterns, would match each other, and long ones that a table shortens.
#include <map>
#include <string>

using Index = std::map<std::string, std::string>;

void copy(char * /*from*/) {}
void copy(const char * /*from*/) {}
void copy(char * /*from*/, char * /*to*/) {}

template <class... Columns> struct Table {
    virtual ~Table() = default;
    void scan(Index * /*index*/) {}
};

template <class Visitor> void visit(Index * /*index*/, Visitor visitor) { visitor(1); }

void load(Index *index) {
    struct Guard {
        void release() {}
        void reset(char * /*text*/) {}
        void reset(int /*size*/) {}
    };
    Guard().release();
    Guard().reset(nullptr);
    Guard().reset(1);
    visit(index, [](auto) {});
    visit(index, [](auto) {});
}

template <class... Columns> void use() {
    auto *table = new Table<Columns...>;
    table->scan(nullptr);
    delete table;
}

int main() {
    char text[] = "";
    copy(text);
    copy("");
    copy(text, text);
    load(nullptr);
    use<Index, int>();
    use<Index, long>();
    use<Index, int, long>();
}
