// Device and pinned memory, copies and fills.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "driver.h"

using namespace emulator;

namespace {

constexpr size_t ALIGNMENT = 256;  // All that cuMemAlloc promises.
// Not POISON, so that storing -1 or copying unwritten memory into a margin still changes it.
constexpr unsigned char MARGIN = 0xFE;

struct Allocation : Guarded {
  Allocation(Context& owner, size_t size) : Guarded(size, ALIGNMENT), owner(owner) {
    memset(front(), MARGIN, back() - front());
    memset(data, POISON, size);
  }

  // Guard pages cannot cover what is left of the first and last pages.
  char* front() const { return data - uintptr_t(data) % getpagesize(); }
  char* back() const { return data + round_up(size, ALIGNMENT); }

  bool margins_intact() const {
    auto intact = [](unsigned char byte) { return byte == MARGIN; };
    return std::all_of(front(), data, intact) && std::all_of(data + size, back(), intact);
  }

  Context& owner;
};

// In falling order of address, so that lower_bound finds the one that starts at or before it.
using Allocations = std::map<uintptr_t, std::unique_ptr<Allocation>, std::greater<>>;
Allocations on_device, pinned;

Allocation* find(const Allocations& allocations, uintptr_t address) {
  auto at = allocations.lower_bound(address);
  bool inside = at != allocations.end() && address - at->first < at->second->size;
  return inside ? at->second.get() : nullptr;
}

char* allocate(Allocations& allocations, size_t size) {
  require(size, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  auto allocation = std::make_unique<Allocation>(current(), size);
  char* data = allocation->data;
  allocations[uintptr_t(data)] = std::move(allocation);
  return data;
}

// Like the real driver's, this waits for the work that might use the memory.
std::unique_ptr<Allocation> release(Allocations& allocations, uintptr_t address) {
  require(allocations.contains(address), CUDA_ERROR_INVALID_VALUE, "not a live allocation");
  finish(allocations[address]->owner);
  return std::move(allocations.extract(address).mapped());
}

char* range(const Allocations& allocations, uintptr_t address, size_t size) {
  char* start = reinterpret_cast<char*>(address);
  if (!size) return start;
  Allocation* allocation = find(allocations, address);
  require(allocation, CUDA_ERROR_INVALID_VALUE, (void*)start, " is not in a live allocation");
  size_t room = allocation->data + allocation->size - start;
  require(size <= room, CUDA_ERROR_INVALID_VALUE, size, " bytes overrun the allocation by ",
          size - room);
  return start;
}

// One end of a copy. It is checked when the copy is queued and again when it runs, because a
// graph can outlive the memory.
struct Range {
  Range(const Allocations& allocations, uintptr_t address, size_t size)
      : allocations(allocations), address(address), size(size) {
    data();
  }
  char* data() const { return range(allocations, address, size); }

  const Allocations& allocations;
  uintptr_t address;
  size_t size;
};

void copy(Range to, Range from, CUstream stream) {
  enqueue(stream, [=] { memmove(to.data(), from.data(), to.size); });
}

void upload(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  Range target(on_device, to, size);
  if (find(pinned, uintptr_t(from))) return copy(target, {pinned, uintptr_t(from), size}, stream);
  // CUDA says only that this "might be synchronous", so it may read pageable memory late too.
  enqueue(stream, [=] { memcpy(target.data(), from, size); });
}

void download(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  Range source(on_device, from, size);
  if (find(pinned, uintptr_t(to))) return copy({pinned, uintptr_t(to), size}, source, stream);
  // A copy to pageable memory is complete when the call returns.
  enqueue(stream, [=] { memcpy(to, source.data(), size); });
  finish(stream);
}

template <class T> CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream = nullptr) {
  return api([&] {
    require(to % sizeof(T) == 0, CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
    device_range(current(), to, count * sizeof(T));
    Range target(on_device, to, count * sizeof(T));
    enqueue(stream, [=] { std::fill_n(reinterpret_cast<T*>(target.data()), count, value); });
  });
}

}  // namespace

Guarded::Guarded(size_t size, size_t alignment) : size(size) {
  // Wide enough to catch an index that is out by a whole block or row.
  constexpr size_t GUARD = 1 << 20;
  size_t accessible = round_up(size, getpagesize());
  mapped = GUARD + accessible + GUARD;
  mapping =
      static_cast<char*>(mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(mapping != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of address space");
  if (accessible && mprotect(mapping + GUARD, accessible, PROT_READ | PROT_WRITE)) {
    munmap(mapping, mapped);
    throw Error{CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory"};
  }
  data = mapping + GUARD + accessible - round_up(size, alignment);
}

Guarded::~Guarded() { munmap(mapping, mapped); }

char* emulator::device_range(const Context& context, CUdeviceptr address, size_t size) {
  char* start = range(on_device, address, size);
  require(!size || &find(on_device, address)->owner == &context, CUDA_ERROR_INVALID_VALUE,
          (void*)start, " is another device's memory");
  return start;
}

void emulator::audit(const Context& context, CUdeviceptr argument, const char* kernel) {
  Allocation* allocation = find(on_device, argument);
  if (!allocation) return;
  require(&allocation->owner == &context, CUDA_ERROR_ILLEGAL_ADDRESS, kernel,
          " was given another device's memory");
  require(allocation->margins_intact(), CUDA_ERROR_ILLEGAL_ADDRESS, kernel,
          " wrote just outside an allocation of ", allocation->size, " bytes");
}

CUdeviceptr emulator::allocate_copy(const void* contents, size_t size) {
  return CUdeviceptr(memcpy(allocate(on_device, size), contents, size));
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return api([&] {
    Allocation* allocation = find(on_device, address);
    require(allocation, CUDA_ERROR_INVALID_VALUE, (void*)address, " is not in a live allocation");
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
      *static_cast<Context**>(value) = &allocation->owner;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
      *static_cast<int*>(value) = ordinal(allocation->owner);
    else
      throw Error{CUDA_ERROR_NOT_SUPPORTED, text("attribute ", attribute, " is not emulated")};
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return api([&] {
    *total = memory_size();
    *free = *total - current().allocated;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return api([&] {
    require(size <= memory_size() - current().allocated, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    *address = CUdeviceptr(allocate(on_device, size));
    current().allocated += size;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return api([&] {
    auto allocation = release(on_device, address);
    allocation->owner.allocated -= allocation->size;
  });
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  return api([&] { *address = size ? allocate(pinned, size) : nullptr; });
}

CUresult cuMemAllocHost(void** address, size_t size) { return cuMemHostAlloc(address, size, 0); }

CUresult cuMemFreeHost(void* address) {
  return api([&] {
    if (address) release(pinned, uintptr_t(address));
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return api([&] { upload(to, from, size, stream); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return api([&] {
    upload(to, from, size, nullptr);
    finish(nullptr);
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return api([&] { download(to, from, size, stream); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return api([&] {
    download(to, from, size, nullptr);
    finish(nullptr);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return api([&] { copy({on_device, to, size}, {on_device, from, size}, stream); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size,
                           CUstream stream) {
  return cuMemcpyDtoDAsync(to, from, size, stream);
}

// Despite their names, the host waits for neither this copy nor these fills.
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoDAsync(to, from, size, nullptr);
}

#define MEMSET(bits, T)                                                                     \
  CUresult cuMemsetD##bits##_v2(CUdeviceptr to, T value, size_t count) {                    \
    return fill(to, value, count);                                                          \
  }                                                                                         \
  CUresult cuMemsetD##bits##Async(CUdeviceptr to, T value, size_t count, CUstream stream) { \
    return fill(to, value, count, stream);                                                  \
  }
MEMSET(8, uint8_t)
MEMSET(16, uint16_t)
MEMSET(32, uint32_t)
