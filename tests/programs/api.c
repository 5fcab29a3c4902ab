/* Uses tracer.h, as C or as C++. Prints what two snapshots to one path returned, and errno. */
#include <errno.h>
#include <stdio.h>
#include <tracer.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }
NOINLINE static void unseen(void) { leaf(); }
NOINLINE static void resumes(void) { tracer_resume(); leaf(); }
NOINLINE static void forgets(void) { tracer_span_begin("left open"); leaf(); }

NOINLINE static void handle(int id) {
    tracer_mark("request", 7000000000ULL + (unsigned)id);
#ifdef __cplusplus
    tracer::Span span("parse");
    leaf();
#else
    tracer_span_begin("parse");
    leaf();
    tracer_span_end("parse");
#endif
}

int main(void) {
    errno = EDOM;
    for (int id = 0; id < 3; id++) handle(id);
    int first = tracer_snapshot("early"), second = tracer_snapshot("early");
    tracer_pause();
    unseen();
    resumes();
    forgets();
    leaf();
    printf("%d %d %d\n", first, second, errno == EDOM);
    return 0;
}
