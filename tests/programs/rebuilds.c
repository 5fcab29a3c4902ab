// One of a hundred inserts rebuilds an index, whose time is all in the writes that it makes.

#include <unistd.h>

static void write_bytes(void) { usleep(10000); }

static void rebuild_index(void) {
    for (int page = 0; page < 40; page++) write_bytes();
}

static void update_index(int row) {
    if (row == 60) rebuild_index();
}

static void insert(int row) { update_index(row); }

int main(void) {
    for (int row = 0; row < 100; row++) insert(row);
    return 0;
}
