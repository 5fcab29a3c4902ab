// Hands jobs to a worker one at a time, so that each makes a flow, and a wait or two on a condition variable.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <tracer.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t submitted = PTHREAD_COND_INITIALIZER, finished = PTHREAD_COND_INITIALIZER;
static uint64_t pending, jobs;

static void submit(uint64_t job) {
    pthread_mutex_lock(&lock);
    tracer_flow_begin(job);
    pending = job;
    pthread_cond_signal(&submitted);
    while (pending != 0) pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
}

static void run_job(void) {
    pthread_mutex_lock(&lock);
    while (pending == 0) pthread_cond_wait(&submitted, &lock);
    tracer_flow_end(pending);
    pending = 0;
    pthread_cond_signal(&finished);
    pthread_mutex_unlock(&lock);
}

static void *worker(void *unused) {
    for (uint64_t job = 1; job <= jobs; job++) run_job();
    return unused;
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    jobs = strtoull(arguments[1], NULL, 10);
    pthread_t thread;
    if (pthread_create(&thread, NULL, worker, NULL) != 0) return 1;
    for (uint64_t job = 1; job <= jobs; job++) submit(job);
    return pthread_join(thread, NULL);
}
