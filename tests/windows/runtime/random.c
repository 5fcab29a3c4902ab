/* bcryptprimitives.dll, which Rust's standard library needs and wine 8 lacks. */
unsigned char SystemFunction036(void *buffer, unsigned long size);

__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) { return SystemFunction036(buffer, size); }
