// Barriers, shuffles and atomics.
#pragma once

#define EMULATOR_LINE int line = __builtin_LINE()

inline void __syncthreads(EMULATOR_LINE) { emulator::sync_block(false, line); }
inline int __syncthreads_count(int p, EMULATOR_LINE) { return emulator::sync_block(p, line); }
inline int __syncthreads_or(int p, EMULATOR_LINE) { return emulator::sync_block(p, line) != 0; }
inline int __syncthreads_and(int p, EMULATOR_LINE) { return emulator::sync_block(!p, line) == 0; }
inline void __syncwarp(unsigned mask = ~0u, EMULATOR_LINE) {
  emulator::sync_warp(mask, 0, 0, line);
}
inline void __threadfence() {}
inline void __threadfence_block() {}

namespace emulator {

inline int lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

template <class T> T shuffle(unsigned mask, T value, int source, int line) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = sync_warp(mask, bits, source, line);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace emulator

// A warp splits into segments of `width` lanes, and `offset` is a lane's place in its own. Unary
// plus promotes narrow integers, as CUDA's overloads do.
#define EMULATOR_SHUFFLE(name, source)                                            \
  template <class T>                                                              \
  auto name(unsigned mask, T value, int n, int width = warpSize, EMULATOR_LINE) { \
    int lane = emulator::lane(), offset = lane % width;                           \
    n &= warpSize - 1;                                                            \
    return emulator::shuffle(mask, +value, source, line);                         \
  }
EMULATOR_SHUFFLE(__shfl_sync, lane - offset + n % width)
EMULATOR_SHUFFLE(__shfl_up_sync, n <= offset ? lane - n : lane)
EMULATOR_SHUFFLE(__shfl_down_sync, offset + n < width ? lane + n : lane)
EMULATOR_SHUFFLE(__shfl_xor_sync, (lane ^ n) < lane - offset + width ? lane ^ n : lane)

// Threads switch only at barriers, so plain code is atomic. NVRTC has already checked the types.
#define EMULATOR_ATOMIC(name, result)                              \
  template <class T> T name(T* address, emulator::Like<T> value) { \
    T old = *address;                                              \
    *address = result;                                             \
    return old;                                                    \
  }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicAnd, (old & value))
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicExch, value)

template <class T> T atomicCAS(T* address, emulator::Like<T> expected, emulator::Like<T> value) {
  return atomicExch(address, *address == expected ? value : *address);
}
