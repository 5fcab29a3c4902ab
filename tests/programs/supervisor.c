/* A supervisor. For each line "WHAT N" of its input it does this N times, one after another, and then prints "done":
 *   exit, kill       fork a child that makes a call, and exits or kills itself
 *   contain          the same, with each child the first process of a PID namespace of its own
 *   clone            the same, but the child is made by the system call
 *   lock             fork a child that dies holding a robust mutex, which must then be found abandoned
 *   twin             fork a child without calls into a new PID namespace, where its id is 1
 *   run, abort       run this program anew, in a new folder, to make a call or to crash
 *   plugin           load plugin.so, call it and unload it
 *   call, pause, resume
 * "exec 1" replaces the supervisor with itself. With -DLIBRARY, this is the plugin. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tracer.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define UNTRACED __attribute__((no_instrument_function))

#ifdef LIBRARY
void in_plugin(void) { __asm__ volatile(""); }
#else
NOINLINE static void in_child(void) { __asm__ volatile(""); }
NOINLINE static void in_supervisor(void) { __asm__ volatile(""); }
NOINLINE static void culprit(void) { abort(); }

UNTRACED static void check(int condition) {
    if (!condition) _exit(99);
}

UNTRACED static void reap(long child) {
    int status = 0;
    check(waitpid((pid_t)child, &status, 0) > 0 && !(WIFEXITED(status) && WEXITSTATUS(status)));
}

UNTRACED static void die_with_mutex(void) {
    pthread_mutex_t *mutex = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &robust);
    pid_t child = fork();
    if (child == 0) {
        in_child();
        pthread_mutex_lock(mutex);
        exit(0);
    }
    reap(child);
    check(pthread_mutex_lock(mutex) == EOWNERDEAD);
    pthread_mutex_unlock(mutex);
}

UNTRACED static void run_anew(const char *what) {
    static int runs;
    char folder[32];
    snprintf(folder, sizeof folder, "folder-%d", runs++);
    check(mkdir(folder, 0700) == 0 || errno == EEXIST);
    pid_t child = fork();
    if (child == 0 && chdir(folder) == 0) execl("../program", "program", what, NULL);
    check(child > 0);
    reap(child);
}

UNTRACED static void start_child(const char *what) {
    int is_contained = !strcmp(what, "contain") || !strcmp(what, "twin");
    int own_namespace = open("/proc/self/ns/pid", O_RDONLY);
    check(!is_contained || unshare(CLONE_NEWPID) == 0);
    long child = strcmp(what, "clone") ? fork() : syscall(SYS_clone, SIGCHLD | CLONE_NEWPID, 0, 0, 0, 0);
    if (child == 0) {
        if (strcmp(what, "twin") != 0) in_child();
        if (!strcmp(what, "kill")) raise(SIGKILL);
        _exit(0);
    }
    reap(child);
    check(!is_contained || setns(own_namespace, CLONE_NEWPID) == 0);
    close(own_namespace);
}

UNTRACED static void act(const char *what) {
    if (!strcmp(what, "call")) in_supervisor();
    else if (!strcmp(what, "pause")) tracer_pause();
    else if (!strcmp(what, "resume")) tracer_resume();
    else if (!strcmp(what, "lock")) die_with_mutex();
    else if (!strcmp(what, "run") || !strcmp(what, "abort")) run_anew(what);
    else if (!strcmp(what, "exec")) execl("./program", "program", NULL);
    else if (!strcmp(what, "plugin")) {
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        ((void (*)(void))dlsym(plugin, "in_plugin"))();
        dlclose(plugin);
    } else start_child(what);
}

int main(int argc, char **argv) {
    if (argc == 2) {
        if (!strcmp(argv[1], "abort")) culprit();
        in_child();
        return 0;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        char *count = strchr(line, ' ');
        if (!count) return 2;
        *count = 0;
        for (long n = strtol(count + 1, NULL, 10); n > 0; n--) act(line);
        puts("done");
    }
    return 0;
}
#endif
