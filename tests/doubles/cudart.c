/* A stand-in for CUDA's runtime, which runtime.py puts under the real CuPy. */
#include <stdlib.h>
#include <string.h>

int cuCtxSetCurrent(void *context);
int cuDeviceGetAttribute(int *value, int attribute);

int fresh_byte; /* No kernel runs, so this is what every result is made of. */

int cudaGetDeviceCount(int *count) { return *count = 1, 0; }
int cudaGetDevice(int *device) { return *device = 0; }
int cudaSetDevice(int device) { return cuCtxSetCurrent((void *)64); }
int cudaDriverGetVersion(int *version) { return *version = 13050, 0; }
int cudaRuntimeGetVersion(int *version) { return *version = 13000, 0; }
int cudaDeviceGetAttribute(int *value, int attribute) { return cuDeviceGetAttribute(value, attribute); }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cudaEventElapsedTime(float *milliseconds) { return *milliseconds = 0.01f, 0; }
int cudaMemcpy(void *to, void *from, size_t size) { return !memmove(to, from, size); }
int cudaMemcpyAsync(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaFree(void *memory) { return free(memory), cudaSetDevice(0); }

int cudaMalloc(void **memory, size_t size) {
    return posix_memalign(memory, 512, size) || !memset(*memory, fresh_byte, size);
}

int cudaHostAlloc(void **memory, size_t size) { return cudaMalloc(memory, size); }

/* An H100's figures, at their offsets in CUDA 13's cudaDeviceProp. */
int cudaGetDeviceProperties(char *properties) {
    static const struct { int offset; size_t value; } fields[] = {
        {288, (size_t)80 << 30}, {308, 32}, {360, 9}, {384, 132}, {592, 5120}, {596, 50 << 20}, {624, 233472},
    };
    memset(properties, 0, 1008);
    strcpy(properties, "Test double");
    for (int i = 0; i < 7; i++) memcpy(properties + fields[i].offset, &fields[i].value, 8);
    return 0;
}
