// The CUDA C++ language for g++. No standard header is included, as they would take longer to
// compile than most modules do.
#pragma once
#include "abi.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// To g++ it would promise that other threads leave the memory alone during a barrier.
#define __restrict__
// This gathers a module's shared memory into one segment, which the driver can find and poison.
#define __shared__ thread_local
// NVRTC lets a jump skip an initialisation. g++ allows that only of a computed goto.
#define goto goto*&&

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;
constexpr int warpSize = 32;

extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);
#define __trap() emulator::trap(__LINE__)

namespace emulator {

template <class T> struct Identity {
  using type = T;
};
// A parameter that converts to T instead of taking part in deducing it.
template <class T> using Like = typename Identity<T>::type;

// Arguments are packed like the members of a struct, with no padding at the end.
template <class T> constexpr int place(int& end) {
  int start = (end + alignof(T) - 1) / alignof(T) * alignof(T);
  end = start + sizeof(T);
  return start;
}

template <class... T> constexpr int argument_bytes(void (*)(T...)) {
  int end = 0;
  (place<T>(end), ...);
  return end;
}

template <class... T> struct Invocation {
  [[gnu::always_inline]] Invocation(void (*kernel)(T...), T... arguments) { kernel(arguments...); }
};

template <class... T>
[[gnu::always_inline]] inline void unpack(void (*kernel)(T...), const char* arguments) {
  int end = 0;
  // Braces evaluate from left to right, which a function call does not promise.
  Invocation<T...>{kernel, *(const T*)(arguments + place<T>(end))...};
}

template <auto kernel> void call(const char* arguments) { unpack(kernel, arguments); }

inline void* touch_shared() {
  __shared__ char byte;
  return &byte;
}

}  // namespace emulator

#define EMULATOR_VECTORS(name, T)                                               \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(long, long)
EMULATOR_VECTORS(ulong, unsigned long)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

template <class T> T __ldg(const T* address) { return *address; }

#include "arithmetic.h"
#include "cooperation.h"
#include "textures.h"
