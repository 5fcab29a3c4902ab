/* Calls each function of shapes.s with 0 to 3, and prints the results. */
#include <stdio.h>

typedef int (*Shape)(int);
extern const Shape shapes[], refused[];

int main(void) {
    const Shape *const lists[] = {shapes, refused};
    for (int list = 0; list < 2; list++) {
        for (const Shape *shape = lists[list]; *shape; shape++) {
            for (int i = 0; i < 4; i++) printf("%d%c", (*shape)(i), i < 3 ? ' ' : '\n');
        }
    }
    return 0;
}
