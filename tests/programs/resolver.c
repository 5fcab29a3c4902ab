/* A function that an ifunc resolver chooses. The loader runs the resolver, hooks and all, while it relocates the
 * module. With -DMAIN this is the program that calls it, and with -DLIBRARY the function; give both for one file. */
int answer(void);

#ifdef LIBRARY
static int plain(void) { return 42; }
static int (*choose(void))(void) { return plain; }
static int chosen(void) __attribute__((ifunc("choose")));
int answer(void) { return chosen(); }
#endif

#ifdef MAIN
int main(void) { return answer() != 42; }
#endif
