// Works, pauses recording for a while, and works again. With an argument, it makes many slow calls instead.
#include <tracer.h>
#include <unistd.h>

static void before(void) { usleep(50000); }
static void after(void) { usleep(50000); }
static void slow(void) { usleep(30000); }

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        for (int count = 0; count < 24; count++) {
            slow();
            usleep(count == 11 ? 300000 : 15000);
        }
        return 0;
    }
    before();
    tracer_pause();
    usleep(100000);
    tracer_resume();
    after();
    return 0;
}
