// What the driver and a translated module know about each other.
#pragma once
#pragma GCC visibility push(default)

namespace emulator {

struct Dim3 {
  unsigned x, y, z;
};

struct Kernel {
  const char* name;
  void (*call)(const char* arguments);
  int argument_bytes;
  int launch_bound, registers, shared_bytes, local_bytes;  // As the real cubin has them.
  bool synchronises;
};

struct Constant {
  const char* name;
  void* address;
  unsigned long bytes;
};

struct Module {
  int architecture;
  const Kernel* kernels;    // Ends with a null name.
  void* (*touch_shared)();  // Makes the loader allocate the module's __shared__ variables.
  const Constant* constants;  // Ends with a null name.
};

// The state of the running GPU thread. One runs at a time in the whole process.
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
extern void* dynamic_shared;

// Waits for the block. Returns the number of threads whose predicate holds.
int sync_block(bool predicate, int line);
// Waits for the lanes in `mask`. Returns the value that lane `source` offered.
unsigned long long sync_warp(unsigned mask, unsigned long long value, int source, int line);
[[noreturn]] void trap(int line);
// Reads four channels of a texture object.
void fetch(unsigned long long texture, int dimensions, const float* at, float* channels);

}  // namespace emulator

#pragma GCC visibility pop
