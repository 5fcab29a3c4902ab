// Uses all of tracer.h but the fiber calls, and prints what the two snapshots returned.
#include <stdio.h>
#include <tracer.h>

void leaf() {}

void request() {
    tracer::Span span("parse");
    tracer_mark("id", 7);
    tracer_flow_end(7);
    leaf();
}

void unseen() {
    leaf();
    tracer_resume();
    leaf();
}

int main() {
    tracer_flow_begin(7);
    request();
    tracer_pause();
    unseen();
    tracer_span_begin("save");
    leaf();
    tracer_span_end("save");
    int first = tracer_snapshot("copy");
    printf("%d %d\n", first, tracer_snapshot("copy"));
}
