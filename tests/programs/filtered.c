/* Usage: filtered WORK CALL... Installs a seccomp filter that kills the process if the shim's code makes any system
 * call but those numbered, and then does the work. The program's own calls are all allowed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tracer.h>
#include <ucontext.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define LOAD(offset) (struct sock_filter) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define RETURN(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)
#define SKIP(test, value, if_so, if_not) (struct sock_filter) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, if_so, if_not)

static volatile int sink;
static uintptr_t shim_start, shim_end;
static ucontext_t caller, coroutine;
static char coroutine_stack[1 << 16];

static int find_shim(struct dl_phdr_info *module, size_t size, void *unused) {
    (void)size, (void)unused;
    for (int i = 0; strstr(module->dlpi_name, "libtracer") && i < module->dlpi_phnum; i++)
        if (module->dlpi_phdr[i].p_type == PT_LOAD && module->dlpi_phdr[i].p_flags & PF_X) {
            shim_start = module->dlpi_addr + module->dlpi_phdr[i].p_vaddr;
            shim_end = shim_start + module->dlpi_phdr[i].p_memsz;
        }
    return 0;
}

static void install_filter(int count, char **numbers, int by_bare_calls) {
    struct sock_filter steps[128], *next = steps;
    dl_iterate_phdr(find_shim, NULL);
    if (!shim_start || count > 50) exit(2);
    *next++ = LOAD(offsetof(struct seccomp_data, nr));
    for (int i = 0; i < count; i++) {
        *next++ = SKIP(BPF_JEQ, strtoul(numbers[i], NULL, 10), 0, 1);
        *next++ = RETURN(SECCOMP_RET_ALLOW);
    }
    /* The low half of the address is enough: all libraries lie within a few megabytes. */
    *next++ = LOAD(offsetof(struct seccomp_data, instruction_pointer));
    *next++ = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_SUB | BPF_K, (uint32_t)shim_start);
    *next++ = SKIP(BPF_JGE, shim_end - shim_start, 1, 0);
    *next++ = RETURN(SECCOMP_RET_KILL_PROCESS);
    *next++ = RETURN(SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {next - steps, steps};
    if (by_bare_calls ? syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) : prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) exit(2);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)) exit(2);
}

NOINLINE static void leaf(void) { sink++; }
NOINLINE static void on_signal(int number) { sink += number; }
NOINLINE static void *worker(void *unused) { pthread_setname_np(pthread_self(), "worker"); return unused; }
NOINLINE static void yielder(void) { swapcontext(&coroutine, &caller); }

NOINLINE static void calls(void) {
    jmp_buf back;
    for (int i = 0; i < 100000; i++) leaf();
    if (!setjmp(back)) longjmp(back, 1);
    signal(SIGABRT, on_signal);
    raise(SIGABRT);
    tracer_pause();
    leaf();
    tracer_resume();
    tracer_mark("mark", 1);
}

NOINLINE static void threads(void) {
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, worker, NULL) != 0) exit(2);
        pthread_join(thread, NULL);
    }
}

NOINLINE static void coroutines(void) {
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = coroutine_stack, .ss_size = sizeof coroutine_stack};
    makecontext(&coroutine, yielder, 0);
    swapcontext(&caller, &coroutine);
}

NOINLINE static void child(void) {
    int status;
    if (fork() == 0) leaf(), exit(0);
    if (wait(&status) < 0 || WIFSIGNALED(status)) _exit(128 + SIGSYS);
}

NOINLINE static void plugin(void) {
    void *handle = dlopen("./plugin.so", RTLD_NOW);
    if (!handle) exit(2);
    dlclose(handle);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    install_filter(argc - 2, argv + 2, !strcmp(argv[1], "bare"));
    calls();
    if (!strcmp(argv[1], "threads")) threads();
    if (!strcmp(argv[1], "coroutines")) coroutines();
    if (!strcmp(argv[1], "child")) child();
    if (!strcmp(argv[1], "plugin")) plugin();
    return 0;
}
