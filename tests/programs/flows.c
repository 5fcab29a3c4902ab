/* Hands jobs to a thread and to a child. Job 2 is slow, so job 3 is queued behind it. Job 9 is never taken up. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tracer.h>
#include <unistd.h>

static int queue[2];

static void submit(uint64_t job) {
    tracer_flow_begin(job);
    if (write(queue[1], &job, sizeof job) != sizeof job) abort();
}

static void compress(void) { usleep(60000); }

static void run_job(uint64_t job) {
    tracer_span_begin("job");
    tracer_flow_end(job);
    if (job == 2) compress();
    tracer_span_end("job");
}

static void serve(int jobs) {
    for (uint64_t job = 0; jobs-- > 0 && read(queue[0], &job, sizeof job) == sizeof job;) run_job(job);
}

static void *worker(void *unused) {
    serve(3);
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pipe(queue) != 0) return 1;
    for (uint64_t job = 1; job <= 3; job++) submit(job);
    if (pthread_create(&thread, NULL, worker, NULL) != 0) return 1;
    pthread_join(thread, NULL);
    if (fork() == 0) {
        serve(1);
        return 0;
    }
    submit(UINT64_MAX);
    wait(NULL);
    submit(9);
    return 0;
}
