// Runs a CUDA kernel's source on the host, a block's threads taking turns. It is no GPU.
#include <stdlib.h>
#include <ucontext.h>
#include <utility>
#define __global__
#define __shared__
#define __launch_bounds__(threads)
#define __syncthreads() swapcontext(running, &scheduler)
struct Place { int x, y, z; };
static Place threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler, *running;
static int unfinished;
static void **parameters;
float shared[1 << 16];

static Place place(int i, Place all) { return {i % all.x, i / all.x % all.y, i / all.x / all.y}; }

template <class... Types, size_t... I> void call(void (*kernel)(Types...), std::index_sequence<I...>) {
    kernel(*(Types *)parameters[I]...);
}

template <class... Types> void run_thread(void (*kernel)(Types...)) {
    call(kernel, std::index_sequence_for<Types...>());
    running = 0, unfinished--;
}

static void run_grid(void (*thread)(), const Place *extents, void **given) {
    enum { MOST = 1024, STACK = 1 << 14 };
    static ucontext_t threads[MOST];
    static char stacks[MOST][STACK];
    gridDim = extents[0], blockDim = extents[1], parameters = given;
    const int count = blockDim.x * blockDim.y * blockDim.z;
    for (int b = 0; b < gridDim.x * gridDim.y * gridDim.z; b++) {
        bool has_ended[MOST] = {};
        blockIdx = place(b, gridDim);
        for (int t = 0; t < count; t++) {
            getcontext(threads + t);
            threads[t].uc_stack = {stacks[t], 0, STACK}, threads[t].uc_link = &scheduler;
            makecontext(threads + t, thread, 0);
        }
        for (unfinished = count; unfinished;)
            for (int t = 0; t < count; t++) {
                if (has_ended[t]) continue;
                threadIdx = place(t, blockDim);
                swapcontext(&scheduler, running = threads + t);
                has_ended[t] = !running;
            }
    }
}
