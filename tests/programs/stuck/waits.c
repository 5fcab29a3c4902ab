// Gets a named thread stuck in each kind of wait, and says "ready". A line on its input asks whether any call has been
// disturbed. The arguments choose the groups of threads.
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

static atomic_int disturbed;

struct job {
    const char *name;
    void (*wait)(void *);
    void *object;
    atomic_int has_started;
};

static void *run(void *argument) {
    struct job *job = argument;
    void (*wait)(void *) = job->wait;
    void *object = job->object;
    pthread_setname_np(pthread_self(), job->name);
    job->has_started = 1;
    wait(object);
    disturbed++;
    return NULL;
}

static pthread_t start(const char *name, void (*wait)(void *), void *object) {
    struct job job = {name, wait, object, 0};
    pthread_t thread;
    pthread_create(&thread, NULL, run, &job);
    while (!job.has_started) sched_yield();
    return thread;
}

static void make_mutex(pthread_mutex_t *mutex, int type, int robustness, int protocol, int sharing) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setrobust(&attributes, robustness);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutexattr_setpshared(&attributes, sharing);
    pthread_mutex_init(mutex, &attributes);
}

static struct timespec tomorrow(void) { return (struct timespec){.tv_sec = time(NULL) + 86400}; }

INLINE void take(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex); // The line of take.
    disturbed++;
}

KEEP void lock(void *mutex) {
    take(mutex); // The line of lock.
}

// Deadlocks.

struct account {
    long balance[5];
    pthread_mutex_t mutex;
} savings, checking;
pthread_mutex_t twice, joiner_lock;
static pthread_barrier_t both;

KEEP void transfer(void *argument) {
    pthread_mutex_t **mutexes = argument;
    pthread_mutex_lock(mutexes[0]);
    pthread_barrier_wait(&both);
    lock(mutexes[1]);
    disturbed++;
}

static void relock(void *mutex) {
    pthread_mutex_lock(mutex);
    start("bystander", lock, mutex);
    lock(mutex);
}

static void join_while_holding(void *mutex) {
    pthread_mutex_lock(mutex);
    pthread_join(start("joined", lock, mutex), NULL);
}

static void deadlocks(void) {
    static pthread_mutex_t *mutexes[] = {&savings.mutex, &checking.mutex, &savings.mutex};
    pthread_barrier_init(&both, NULL, 2);
    start("deposit", transfer, &mutexes[0]);
    start("withdraw", transfer, &mutexes[1]);
    start("relock", relock, &twice);
    start("joiner", join_while_holding, &joiner_lock);
}

// Locks that the main thread holds, and waits that nobody ends.

pthread_mutex_t plain, recursive, checked, robust, inherits, abandoned, beside_condition;
pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER, being_read = PTHREAD_RWLOCK_INITIALIZER;
pthread_cond_t condition;
pthread_barrier_t barrier;
pthread_once_t once;
sem_t semaphore;
// It looks just like a mutex that the main thread holds.
int lookalike[10];

static void lock_timed(void *mutex) {
    struct timespec deadline = tomorrow();
    pthread_mutex_timedlock(mutex, &deadline);
}

static void *lock_and_end(void *mutex) {
    pthread_mutex_lock(mutex);
    return NULL;
}

static void read_lock(void *rwlock) { pthread_rwlock_rdlock(rwlock); }
static void write_lock(void *rwlock) { pthread_rwlock_wrlock(rwlock); }
static void wait_on_semaphore(void *object) { sem_wait(object); }
static void wait_on_barrier(void *object) { pthread_barrier_wait(object); }
static void wait_on_futex(void *word) { syscall(SYS_futex, word, 128, 2, NULL); }
static void print(void *file) { fputs("never", file); }
static void join(void *thread) { pthread_join(*(pthread_t *)thread, NULL); }

static void wait_on_condition(void *object) {
    pthread_mutex_lock(&beside_condition);
    pthread_cond_wait(object, &beside_condition);
}

static void run_once(void *control);

static void initialize(void) {
    start("once", run_once, &once);
    pause();
}

static void run_once(void *control) { pthread_once(control, initialize); }

static void locks(void) {
    static pthread_t thread;
    make_mutex(&recursive, PTHREAD_MUTEX_RECURSIVE, 0, 0, 0);
    make_mutex(&checked, PTHREAD_MUTEX_ERRORCHECK, 0, 0, 0);
    make_mutex(&robust, PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST, 0, 0);
    make_mutex(&inherits, PTHREAD_MUTEX_NORMAL, 0, PTHREAD_PRIO_INHERIT, 0);
    static pthread_mutex_t *on_heap;
    on_heap = calloc(1, sizeof(pthread_mutex_t));
    pthread_mutex_t *held[] = {&plain, &recursive, &checked, &robust, &inherits, on_heap};
    const char *names[] = {"plain", "recursive", "checked", "robust", "inherits", "heap"};
    for (int i = 0; i < 6; i++) {
        pthread_mutex_lock(held[i]);
        start(names[i], lock, held[i]);
    }
    pthread_mutex_lock(&recursive);
    start("timed", lock_timed, &plain);
    pthread_create(&thread, NULL, lock_and_end, &abandoned);
    pthread_join(thread, NULL);
    start("abandoned", lock, &abandoned);

    pthread_rwlock_wrlock(&written);
    pthread_rwlock_rdlock(&being_read);
    start("reader", read_lock, &written);
    start("writer", write_lock, &written);
    start("after readers", write_lock, &being_read);
    FILE *file = fopen("/dev/null", "w");
    flockfile(file);
    start("stdio", print, file);

    sem_init(&semaphore, 0, 0);
    pthread_barrier_init(&barrier, NULL, 3);
    thread = start("semaphore", wait_on_semaphore, &semaphore);
    start("join", join, &thread);
    start("barrier", wait_on_barrier, &barrier);
    start("initializer", run_once, &once);
    memcpy(lookalike, (int[]){2, 0, getpid(), 1}, 4 * sizeof(int));
    start("futex", wait_on_futex, lookalike);
    for (int i = 0; i < 20; i++) start("pool", wait_on_condition, &condition);
}

// Waits for the kernel. Descriptors have fixed numbers.

enum { EMPTY_PIPE = 50, FULL_PIPE, LISTENER, LOCKED_FILE, SOCKET };
static pid_t child;

KEEP void read_pipe(void *buffer) { disturbed += read(EMPTY_PIPE, buffer, 1) != 0; }
KEEP void write_pipe(void *buffer) { disturbed += write(FULL_PIPE, buffer, 1 << 20) != 0; }
KEEP void receive(void *buffer) { disturbed += recv(SOCKET, buffer, 1, 0) != 0; }
static void accept_one(void *nothing) { accept(LISTENER, nothing, NULL); }
static void lock_file(void *unused) { flock(LOCKED_FILE, LOCK_EX); }
static void wait_for_child(void *status) { waitpid(child, status, 0); }
static void sleep_long(void *unused) { nanosleep(&(struct timespec){.tv_sec = 86400}, NULL); }
static void wait_for_signal(void *unused) { pause(); }

static void poll_two(void *unused) {
    struct pollfd set[] = {{EMPTY_PIPE, POLLIN, 0}, {-1, POLLIN, 0}, {LISTENER, POLLIN, 0}};
    poll(set, 3, 86400000);
}

static void select_one(void *unused) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(LISTENER, &set);
    select(LISTENER + 1, &set, NULL, NULL, NULL);
}

KEEP void wait_for_events(void *unused) {
    struct epoll_event event = {.events = EPOLLIN};
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, LISTENER, &event);
    epoll_ctl(epoll, EPOLL_CTL_ADD, EMPTY_PIPE, &event);
    epoll_wait(epoll, &event, 1, -1);
}

// The parent of a vfork sleeps uninterruptibly.
KEEP void spawn(void *unused) {
    if (vfork() == 0) { // NOLINT(bugprone-unsafe-functions)
        syscall(SYS_pause);
        _exit(0);
    }
    disturbed++;
}

static void kernel(void) {
    static char buffer[1 << 20];
    int ends[2], sharing = MAP_SHARED | MAP_ANONYMOUS;
    pthread_mutex_t *shared = mmap(NULL, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE, sharing, -1, 0);
    make_mutex(shared, PTHREAD_MUTEX_NORMAL, 0, 0, PTHREAD_PROCESS_SHARED);
    if (pipe(ends)) abort();
    child = fork();
    if (child == 0) {
        flock(open("locked", O_CREAT | O_RDWR, 0600), LOCK_EX);
        pthread_mutex_lock(shared);
        if (write(ends[1], "", 1) == 1) pause();
        _exit(0);
    }
    if (read(ends[0], buffer, 1) != 1) abort();
    dup2(ends[0], EMPTY_PIPE);
    if (pipe(ends)) abort();
    dup2(ends[1], FULL_PIPE);
    int file = open("locked", O_RDWR), listener = socket(AF_INET, SOCK_STREAM, 0);
    if (file < 0 || listener < 0) abort();
    dup2(file, LOCKED_FILE);
    dup2(listener, LISTENER);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (bind(LISTENER, (struct sockaddr *)&address, sizeof address) || listen(LISTENER, 1)) abort();
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    dup2(ends[0], SOCKET);
    setsockopt(SOCKET, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 86400}, sizeof(struct timeval));

    start("read", read_pipe, buffer);
    start("write", write_pipe, buffer);
    start("recv", receive, buffer);
    start("accept", accept_one, NULL);
    start("flock", lock_file, NULL);
    start("shared", lock, shared);
    start("child", wait_for_child, NULL);
    start("sleep", sleep_long, NULL);
    start("\033[2Jsignal", wait_for_signal, NULL);
    start("poll", poll_two, NULL);
    start("select", select_one, NULL);
    start("epoll", wait_for_events, NULL);
    start("vfork", spawn, NULL);
}

// Threads that are hard to unwind.

KEEP void spin(void *unused) {
    for (volatile long turns = 0; turns >= 0; turns++) {}
}

KEEP void recurse(void *depth) {
    if (depth) recurse((char *)depth - 1);
    else pause();
    disturbed++;
}

int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        if (!strcmp(words[i], "deadlocks")) deadlocks();
        if (!strcmp(words[i], "locks")) locks();
        if (!strcmp(words[i], "kernel")) kernel();
        if (!strcmp(words[i], "spin")) start("spin", spin, NULL);
        if (!strcmp(words[i], "sleep")) start("sleep", sleep_long, NULL);
        if (!strcmp(words[i], "deep")) start("deep", recurse, (void *)5000);
    }
    puts("ready");
    fflush(stdout);
    char line[16];
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "leave\n")) {
            puts("leaving");
            fflush(stdout);
            pthread_exit(NULL);
        }
        printf("%d disturbed\n", disturbed);
        fflush(stdout);
    }
    _exit(0);
}
