// What the parts of the driver share. The real cuda.h supplies signatures and versioned names.
#pragma once
#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>

#include "../kernel/abi.h"

namespace emulator {

// Every byte that nothing has written: NaN as a float, -1 as an integer.
constexpr unsigned char POISON = 0xFF;

constexpr int WARP = 32, MAX_THREADS = 1024, MAX_REGISTERS = 65536, DEFAULT_SHARED = 48 * 1024;
constexpr Dim3 MAX_BLOCK{1024, 1024, 64}, MAX_GRID{0x7FFFFFFF, 65535, 65535};

constexpr size_t round_up(size_t n, size_t step) { return (n + step - 1) / step * step; }

// errors.cpp

struct Error {
  CUresult code;
  std::string message;
};

template <class... Parts> std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts> void require(bool holds, CUresult code, const Parts&... message) {
  if (!holds) throw Error{code, text(message...)};
}

// Runs the body of an entry point under the driver's one lock, and turns an Error into its code.
CUresult api(const std::function<void()>& body);

// device.cpp

// A device together with its primary context, the only kind that is emulated.
struct Context {
  int architecture, max_shared;
  int references = 0;
  size_t allocated = 0;
  std::optional<Error> fault = {};  // A failed kernel spoils its context for good.
};

Context& current();
int ordinal(const Context& context);
size_t memory_size();

// Owns the objects behind one kind of handle, and rejects handles that are stale.
template <class T> class Handles {
 public:
  template <class Handle> void add(Handle* handle, std::shared_ptr<T> object) {
    *handle = reinterpret_cast<Handle>(object.get());
    objects[*handle] = object;
  }
  std::shared_ptr<T> operator[](const void* handle) const {
    require(objects.contains(handle), CUDA_ERROR_INVALID_HANDLE, "unknown or destroyed handle");
    return objects.at(handle);
  }
  void remove(const void* handle) { objects.erase((*this)[handle].get()); }

  std::map<const void*, std::shared_ptr<T>> objects;
};

inline void require_current(const Context* owner, const char* what) {
  require(owner == &current(), CUDA_ERROR_INVALID_HANDLE, "the ", what, " is another context's");
}

// stream.cpp

using Work = std::function<void()>;

void enqueue(CUstream stream, Work work);
bool is_capturing(CUstream stream);
void finish(CUstream stream);
void finish(Context& context);

// memory.cpp

// Accessible memory between two guard pages. It ends as near the second as alignment allows.
class Guarded {
 public:
  Guarded(size_t size, size_t alignment);
  Guarded(const Guarded&) = delete;
  ~Guarded();

  char* data;
  const size_t size;

 private:
  char* mapping;
  size_t mapped;
};

// Returns the address as a pointer if the whole range lies in one of the context's allocations.
char* device_range(const Context& context, CUdeviceptr address, size_t size);
// New device memory with these contents.
CUdeviceptr allocate_copy(const void* contents, size_t size);
// If a kernel's argument points into an allocation, checks its owner and the bytes around it.
void audit(const Context& context, CUdeviceptr argument, const char* kernel);

// grid.cpp

struct Launch {
  const Kernel* kernel;
  Dim3 grid, block;
  size_t dynamic_shared_bytes;
  alignas(64) char arguments[4096];
};

void run_grid(const Launch& launch, void* static_shared, size_t static_shared_bytes);

}  // namespace emulator
