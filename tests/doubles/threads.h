// Runs a CUDA kernel's source with one host thread for each of a block's threads. It is no GPU.
#include <barrier>
#include <thread>
#include <vector>
#define __global__
#define __shared__
#define __launch_bounds__(threads)
#define __syncthreads() meeting->arrive_and_wait()
struct Place { int x, y; };
static thread_local Place threadIdx, blockIdx;
static std::barrier<> *meeting;
float shared[1 << 16];

template <class Kernel> void run_grid(Place grid, Place block, Kernel kernel) {
    std::barrier<> barrier(block.x * block.y);
    meeting = &barrier;
    std::vector<std::jthread> threads;
    for (int t = 0; t < block.x * block.y; t++)
        threads.emplace_back([=] {
            threadIdx = {t % block.x, t / block.x};
            for (int b = 0; b < grid.x * grid.y; b++) {
                blockIdx = {b % grid.x, b / grid.x};
                kernel();
                __syncthreads();
            }
        });
}
