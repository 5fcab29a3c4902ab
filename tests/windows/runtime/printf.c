/* Microsoft's headers define it inline, so ucrtbase.dll does not export it. */
void *__acrt_iob_func(unsigned index);
int __stdio_common_vfprintf(unsigned long long options, void *file, const char *format, void *locale, char *list);
int fflush(void *file);

int printf(const char *format, ...) {
    __builtin_va_list list;
    __builtin_va_start(list, format);
    int written = __stdio_common_vfprintf(0, __acrt_iob_func(1), format, 0, list);
    __builtin_va_end(list);
    fflush(__acrt_iob_func(1));
    return written;
}
