// Kernels for the emulator's own tests. Those from `trap` on are meant to fault.
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
typedef unsigned long long u64;
struct __align__(16) Pack { float v[4]; };

template <class X> __device__ __forceinline__ X warp_sum(X x) {
    for (int step = 16; step; step /= 2) x += __shfl_xor_sync(~0u, x, step);
    return x;
}

KERNEL axpy(float a, const float4* __restrict__ x, float4* y, long long n) {
    for (long long i = I; i < n; i += gridDim.x * blockDim.x) {
        float4 u = x[i], v = y[i];
        y[i] = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
    }
}
KERNEL __launch_bounds__(256) total(const double* x, double* sum) {
    __shared__ double partial[8];
    double value = warp_sum(x[I]);
    if (T % 32 == 0) partial[T / 32] = value;
    __syncthreads();
    if (T >= 32) goto done;
    double block_sum = warp_sum(T < 8 ? partial[T] : 0.0);
    if (T == 0) atomicAdd(sum, block_sum);
    done:;
}
KERNEL reverse(int* x, int barrier) {
    extern __shared__ __align__(16) int tile[];
    tile[T] = x[I];
    if (barrier) __syncthreads();
    x[I] = tile[blockDim.x - 1 - T];
}
KERNEL shuffles(long long* out) {
    long long x = (long long)T << 33;
    out[T] = __shfl_sync(~0u, x, 3, 8);
    out[64 + T] = __shfl_down_sync(~0u, x, 2, 16);
    out[128 + T] = __shfl_up_sync(~0u, x, 1);
    out[192 + T] = T % 32 < 16 ? __shfl_xor_sync(0xFFFF, x, 1) : __shfl_xor_sync(0xFFFF0000, x, 2);
    __syncwarp();
    out[256 + T] = __syncthreads_or(T == 40) + 2 * __syncthreads_or(0);
}
KERNEL atomics(u64* wide, int* narrow) {
    atomicAdd(wide, 1ull << 32);
    atomicMax(wide + 1, (u64)I << 32);
    atomicMin(narrow, -(int)I);
    if (atomicCAS(narrow + 1, 0, 7) == 0) atomicAdd(narrow + 2, 1);
    atomicExch(narrow + 3, 5);
}
KERNEL indices(unsigned* out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + T;
    unsigned i = block * blockDim.x * blockDim.y * blockDim.z + thread;
    out[i] = i;
}
KERNEL maths(float* x, double* y, unsigned* bits) {
    bits[T] = __umulhi(__float_as_uint(x[T]), 0x9E3779B9u);
    x[T] = expf(x[T]) + tanh(x[T]) + rsqrtf(x[T]) + fmaxf(x[T], 1.0f);
    y[T] = log1p(y[T]) + pow(y[T], 1.5) + min(y[T], 1.0);
}
KERNEL stale_shared(int* out) {
    __shared__ int cell[2];
    out[blockIdx.x] = cell[T];
    __syncthreads();
    cell[out[blockIdx.x] & 1] = cell[0] = 5;
}
KERNEL hungry(double* x) {
    double v[48];
    #pragma unroll
    for (int i = 0; i < 48; ++i) v[i] = x[i];
    __syncthreads();
    #pragma unroll
    for (int i = 0; i < 48; ++i) x[i] = v[47 - i];
}
KERNEL trap(int* x, int i) { if (T == i) __trap(); }
KERNEL store(int* x, int i) { x[i] = -1; }
KERNEL load(int* x, int i) { x[0] = x[i]; }
KERNEL load_vector(int* x, int i) { *(int4*)x = *(int4*)(x + i); }
KERNEL store_pack(int* x, int i) { Pack p = {}; *(Pack*)(x + i) = p; }
KERNEL index_shared(int* x, int i) { __shared__ int s[4]; s[i] = T; __syncthreads(); *x = s[0]; }
KERNEL early_exit(int* x, int i) { if (T == i) return; __syncthreads(); }
KERNEL two_barriers(int* x, int i) {
    if (T < i) __syncthreads();
    else __syncthreads();
}
KERNEL half_warp(int* x, int i) { if (T < i) *x = __shfl_sync(~0u, i, 0); __syncthreads(); }
