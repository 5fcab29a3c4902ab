/* Preloaded, it makes a program one that could install a signal handler. */
#include <signal.h>

void handle_interrupts(void (*handler)(int)) { signal(SIGINT, handler); }
