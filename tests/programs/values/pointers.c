// Pointers that must not be followed carelessly.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096 };

static const char *volatile sink;

#if __clang__
__attribute__((noinline))
#else
__attribute__((noipa))
#endif
void take(const char *text) {
    sink = text;
}

static char *map(size_t bytes) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void pass_bad_ones(void) {
    char *pages = map((size_t)3 * PAGE);
    memset(pages, 'x', (size_t)2 * PAGE);
    mprotect(pages + (size_t)2 * PAGE, PAGE, PROT_NONE);
    // A read past the end of this file would be a SIGBUS.
    char *empty = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    pages[PAGE + 2] = 0;
    errno = EDOM;
    take(NULL);
    take((char *)0x1234);             // NOLINT(performance-no-int-to-ptr)
    take((char *)0xdeadbeefdeadbeef); // NOLINT(performance-no-int-to-ptr)
    take(pages + (size_t)2 * PAGE);
    take(empty);
    take(pages + (size_t)2 * PAGE - 3);
    take(pages + PAGE - 2);
    take(pages + PAGE + 2 - 256);
    take(pages);
    printf("%p %p %d\n", (void *)(pages + (size_t)2 * PAGE), (void *)empty, errno == EDOM);
}

static atomic_int is_done;

static void *come_and_go(void *page) {
    while (!is_done) {
        mprotect(page, PAGE, PROT_NONE);
        mprotect(page, PAGE, PROT_READ);
    }
    return NULL;
}

static void race(void) {
    char *page = map(PAGE);
    memset(page, 'y', 200);
    pthread_t thread;
    pthread_create(&thread, NULL, come_and_go, page);
    for (int round = 0; round < 50000; round++) take(page);
    is_done = 1;
    pthread_join(thread, NULL);
}

static void kill_on(unsigned number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){4, steps});
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "bad")) pass_bad_ones();
    if (!strcmp(mode, "race")) race();
    if (!strcmp(mode, "forbid")) kill_on(SYS_process_vm_readv);
    if (!strcmp(mode, "allow")) kill_on(SYS_reboot);
    if (count > 2) return execv(arguments[2], arguments + 2);
    take("last");
}
