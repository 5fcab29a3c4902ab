// A tiny server's requests, whose keys are behind two pointers.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <tracer.h>
#include <unistd.h>

#if __clang__
#define PLAIN __attribute__((noinline, used))
#else
#define PLAIN __attribute__((noipa))
#endif

struct object {
    unsigned type : 4;
    int age : 12;
    void *ptr;
};

struct client {
    long id;
    unsigned flags;
    int argc;
    struct object **argv;
    char name[8];
    struct client *next;
    short scores[3];
};

static volatile long sink;

PLAIN void step(void) { sink++; }

PLAIN int lookup(const char *key, long steps) {
    for (long done = 0; done < steps; done++) step();
    if (!strcmp(key, "boom")) abort();
    if (!strcmp(key, "slow")) usleep(200000);
    return (int)strlen(key);
}

PLAIN struct client *call(struct client *c, long steps) {
    tracer_mark("shard", c->id % 2);
    sink = lookup(c->argv[1]->ptr, steps);
    return c;
}

static void serve(long id, const char *key, long steps) {
    struct object command = {1, 0, "GET"}, argument = {2, -3, (void *)key}, *argv[] = {&command, &argument};
    struct client client = {id, 0x11, 2, argv, "12345678", NULL, {7, -8, 9}};
    call(&client, steps);
}

PLAIN long echo(long number, long twice, const char *digits) { return number + twice + (*digits != 0); }

static void call_echo(long number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%020ld", number);
    sink = echo(number, 2 * number, digits);
}

static volatile sig_atomic_t signals;

static void on_alarm(int number) {
    signals++;
    sink = echo(-number, -2L * number, "-0000000000000000014");
}

static void use_files(void) {
    char buffer[100];
    struct stat status;
    int ends[2];
    int fd = open("made", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    sink = write(fd, "hello\n", 6);
    close(fd);
    sink = open("missing", O_RDONLY | O_CLOEXEC);
    perror("missing");
    fd = open("made", O_RDONLY);
    sink = read(fd, buffer, sizeof buffer);
    sink = read(-1, buffer, 1);
    sink = stat("missing", &status);
    FILE *file = fopen("missing", "r");
    if (file) fclose(file);
    sink = system("sleep 0.05; exit 3");
    memset(buffer, '#', sizeof buffer);
    sink = socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    sink = send(ends[0], "hello", 5, MSG_NOSIGNAL);
    sink = recv(ends[1], buffer, 2, MSG_TRUNC);
    sink = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 1) != NULL;
    void *volatile block = malloc(12345);
    free(block);
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "files")) {
        use_files();
    } else if (!strcmp(mode, "signals")) {
        signal(SIGALRM, on_alarm);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
        long calls = 0;
        while (signals < 2000) call_echo(++calls);
        signal(SIGALRM, SIG_IGN);
        printf("%ld\n", calls + signals);
    } else if (!strcmp(mode, "serve")) {
        char line[64];
        for (long id = 0; scanf("%63s", line) == 1; id++) {
            serve(id, line, 1);
            puts("done");
            fflush(stdout);
        }
    } else if (count > 2) {
        serve(0, "first", 1);
        serve(1, mode, atol(arguments[2]));
    } else {
        const char *keys[] = {"user:7", "user:8", "user:7", "<b>\"\x1b[2J\xff", "=1+1"};
        for (long id = 0; id < 5; id++) serve(id, keys[id], id + 1);
    }
}
