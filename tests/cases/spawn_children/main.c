/* Starts itself with posix_spawn, system and popen, after changing directory. */
#define _GNU_SOURCE
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static int child(void) { leaf(); return 3; }

NOINLINE static void start_all(char *self) {
    pid_t pid = 0;
    int status = 0;
    posix_spawn(&pid, self, NULL, NULL, (char *[]){self, "child", NULL}, environ);
    waitpid(pid, &status, 0);
    setenv("SELF", self, 1);
    int by_system = system("\"$SELF\" child");
    FILE *output = popen("\"$SELF\" child", "r");
    int by_popen = output ? pclose(output) : 0;
    printf("%d %d %d\n", WEXITSTATUS(status), WEXITSTATUS(by_system), WEXITSTATUS(by_popen));
}

int main(int argc, char **argv) {
    char self[PATH_MAX];
    if (argc > 1) return child();
    if (!realpath(argv[0], self) || chdir("/") != 0) return 1;
    start_all(self);
    return 0;
}
