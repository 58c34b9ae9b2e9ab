/* A stand-in for the CUDA driver: every call succeeds and no kernel runs.
 * It lets the real ct.launch infer a signature and look for a cubin. It proves nothing about a GPU.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int succeed(void) { return 0; }
static int give_handle(void **handle) { *handle = (void *)64; return 0; }
static int give_zero(int *value) { *value = 0; return 0; }
static int give_one(int *value) { *value = 1; return 0; }
static int version(int *value) { *value = 13050; return 0; }
static int second_handle(void *first, void **handle) { return give_handle(handle); }
static int second_zero(void *first, int *value) { return give_zero(value); }

static int device_attribute(int *value, int attribute) {
    *value = attribute == 75 ? 9 : attribute == 76 ? 0 : 65535; /* compute capability 9.0 */
    return 0;
}

static int pointer_attribute(void *value, int attribute) {
    return attribute == 1 ? give_handle(value) : give_zero(value); /* 1 is the context */
}

static int launch(void) {
    FILE *log = fopen(getenv("DOUBLE_LAUNCH_LOG"), "a");
    fputs("launch\n", log);
    return fclose(log);
}

/* CuPy looks these up by name. */
int cuModuleLoadData(void **module) { return give_handle(module); }
int cuModuleGetFunction(void **function) { return give_handle(function); }
static int shared_limit = 48 << 10;
int cuFuncGetAttribute(int *value, int attribute) { return *value = shared_limit, attribute != 8; }
int cuFuncSetAttribute(void *f, int attribute, int value) { return shared_limit = value, attribute != 8; }
int cuGetErrorName(int error, const char **text) { return *text = "CUDA_ERROR_INVALID_VALUE", 0; }
int cuGetErrorString(int error, const char **text) { return *text = "invalid argument", 0; }

/* It logs the first four bytes of the first parameters, which must then be that long. */
int cuLaunchKernel(void *function, int gx, int gy, int gz, int bx, int by, int bz, int shared,
                   void *stream, void **parameters) {
    FILE *log = fopen(getenv("DOUBLE_LAUNCH_LOG"), "a");
    fprintf(log, "%d %d %d %d %d %d %d %ld", gx, gy, gz, bx, by, bz, shared, (long)stream);
    for (int i = 0; parameters && i < 5; i++) fprintf(log, " %u", *(unsigned *)parameters[i]);
    fputc('\n', log);
    return fclose(log) || shared > shared_limit;
}

int cuGetProcAddress_v2(const char *name, void **function, int wanted, uint64_t flags, int *status) {
    static const struct { const char *name; void *function; } known[] = {
        {"cuDriverGetVersion", version}, {"cuDeviceGetAttribute", device_attribute},
        {"cuDeviceGetCount", give_one}, {"cuDeviceGet", give_zero}, {"cuCtxGetDevice", give_zero},
        {"cuCtxGetCurrent", give_handle}, {"cuDevicePrimaryCtxRetain", give_handle},
        {"cuLibraryLoadData", give_handle}, {"cuLibraryGetKernel", give_handle},
        {"cuKernelGetFunction", give_handle}, {"cuKernelGetAttribute", give_zero},
        {"cuStreamGetCtx", second_handle}, {"cuCtxGetId", second_handle},
        {"cuStreamIsCapturing", second_zero}, {"cuPointerGetAttribute", pointer_attribute},
        {"cuLaunchKernel", launch}, {"cuLaunchKernelEx", launch},
    };
    *function = succeed;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(name, known[i].name)) *function = known[i].function;
    if (status) *status = 0;
    return 0;
}
