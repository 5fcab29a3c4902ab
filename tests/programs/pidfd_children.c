/* Starts a child with an empty environment by each of glibc 2.39's functions that give a pidfd. */
#include <stddef.h>
#include <sys/wait.h>

typedef int spawn(int *pidfd, const char *program, const void *actions, const void *attributes, char *const *arguments,
                  char *const *environment);

/* The glibc that this is linked against may be older than the one that it runs under. */
__attribute__((weak)) spawn pidfd_spawn, pidfd_spawnp;

int main(void) {
    char *arguments[] = {"true", NULL}, *environment[] = {NULL};
    int pidfd, status;
    if (pidfd_spawn(&pidfd, "/bin/true", NULL, NULL, arguments, environment) || wait(&status) < 0 || status) return 1;
    if (pidfd_spawnp(&pidfd, "true", NULL, NULL, arguments, environment) || wait(&status) < 0 || status) return 1;
    return pidfd_spawn(&pidfd, "/absent", NULL, NULL, arguments, environment) == 0;
}
