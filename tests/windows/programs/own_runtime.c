/* Unwinds as a statically linked C runtime does: by asking the system itself. With an argument, through a __finally. */
#include <setjmp.h>
#include <stdlib.h>
#include <windows.h>

static jmp_buf buffer;

void cleanup(void) {}
int compare(const void *a, const void *b) { return 0; }
void unwind(void) { RtlUnwind((void *)buffer->Frame, (void *)buffer->Rip, 0, (void *)1); }
void plain(void) { unwind(); }

void guarded(void) {
    __try {
        unwind();
    } __finally {
        cleanup();
    }
}

int main(int count, char **arguments) {
    char two[2] = {0};
    if (!setjmp(buffer)) count > 1 ? guarded() : plain();
    /* The callback is entered below the frames that are gone. */
    qsort(two, 2, 1, compare);
    return 0;
}
