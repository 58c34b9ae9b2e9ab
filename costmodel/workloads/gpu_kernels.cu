// The bundled CUDA C++ kernels, on row-major float32.

// c = a @ b. A block computes BM by BN of c, and each of its threads TM by TN.
// It takes (BM + BN) * BK floats of dynamic shared memory.
template <int BM, int BN, int BK, int TM, int TN>
__global__ void __launch_bounds__(BM / TM * (BN / TN))
matmul(const float *__restrict__ a, const float *__restrict__ b, float *c, int m, int n, int k) {
    constexpr int ACROSS = BN / TN, DOWN = BM / TM, THREADS = ACROSS * DOWN;
    extern __shared__ float shared[];
    float *left = shared, *right = shared + BM * BK;
    const int top = blockIdx.y * BM, side = blockIdx.x * BN;
    const int y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS;
    float sum[TM][TN] = {};
    for (int front = 0; front < k; front += BK) {
        for (int i = threadIdx.x; i < BM * BK; i += THREADS) {
            const int row = top + i / BK, p = front + i % BK;
            left[i] = row < m && p < k ? a[(long long)row * k + p] : 0;
        }
        for (int i = threadIdx.x; i < BK * BN; i += THREADS) {
            const int p = front + i / BN, column = side + i % BN;
            right[i] = p < k && column < n ? b[(long long)p * n + column] : 0;
        }
        __syncthreads();
        // A thread's columns lie ACROSS apart, so that its neighbours read neighbouring banks.
#pragma unroll 8
        for (int p = 0; p < BK; p++)
#pragma unroll
            for (int i = 0; i < TM; i++)
#pragma unroll
                for (int j = 0; j < TN; j++)
                    sum[i][j] += left[(y + i * DOWN) * BK + p] * right[p * BN + x + j * ACROSS];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < TM; i++)
#pragma unroll
        for (int j = 0; j < TN; j++) {
            const int row = top + y + i * DOWN, column = side + x + j * ACROSS;
            if (row < m && column < n) c[(long long)row * n + column] = sum[i][j];
        }
}

// An m by n image from one with a border, under a 7 by 7 filter. Each thread makes TX by TY pixels.
template <int BX, int BY, int TX, int TY, bool STAGED>
__global__ void __launch_bounds__(BX * BY)
convolution(const float *__restrict__ image, const float *__restrict__ filter, float *out, int m, int n) {
    constexpr int SIDE = 7, WIDTH = BX * TX + SIDE - 1, HEIGHT = BY * TY + SIDE - 1;
    extern __shared__ float shared[];
    const int top = blockIdx.y * BY * TY, side = blockIdx.x * BX * TX, pitch = n + SIDE - 1;
    const float *corner = image + (long long)top * pitch + side;
    if (STAGED) {
        for (int y = threadIdx.y; y < HEIGHT && top + y < m + SIDE - 1; y += BY)
            for (int x = threadIdx.x; x < WIDTH && side + x < pitch; x += BX)
                shared[y * WIDTH + x] = corner[y * pitch + x];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < TY; i++)
#pragma unroll
        for (int j = 0; j < TX; j++) {
            const int y = threadIdx.y * TY + i, x = threadIdx.x + j * BX;
            if (top + y >= m || side + x >= n) continue;
            float sum = 0;
#pragma unroll
            for (int tap = 0; tap < SIDE * SIDE; tap++) {
                const int down = y + tap / SIDE, across = x + tap % SIDE;
                sum += filter[tap] * (STAGED ? shared[down * WIDTH + across] : corner[down * pitch + across]);
            }
            out[(long long)(top + y) * n + side + x] = sum;
        }
}
