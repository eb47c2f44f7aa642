// Devices, their primary contexts, and each thread's stack of current contexts.
#include <pthread.h>

#include <vector>

#include "driver.h"

using namespace emulator;

namespace {

// Neither runs the other's cubins, which exposes a kernel cache that ignores the architecture.
Context contexts[] = {{.architecture = 86, .max_shared = 99 * 1024},
                      {.architecture = 75, .max_shared = 64 * 1024}};
bool initialised, forked;
thread_local std::vector<Context*> stack;

void require_initialised() {
  require(!forked, CUDA_ERROR_NOT_INITIALIZED, "CUDA does not survive a fork");
  require(initialised, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
}

Context& context_of(CUdevice device) {
  require_initialised();
  require(size_t(device) < std::size(contexts), CUDA_ERROR_INVALID_DEVICE, "no device ", device);
  return contexts[device];
}

Context* resolve(CUcontext handle) {
  for (Context& context : contexts)
    if (handle == CUcontext(&context)) return &context;
  throw Error{CUDA_ERROR_INVALID_CONTEXT, "unknown context"};
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  const Context& context = context_of(device);
  switch (attribute) {
#define CASE(name, value) \
  case CU_DEVICE_ATTRIBUTE_##name: return value
    CASE(COMPUTE_CAPABILITY_MAJOR, context.architecture / 10);
    CASE(COMPUTE_CAPABILITY_MINOR, context.architecture % 10);
    CASE(MULTIPROCESSOR_COUNT, 2);  // Few, so that small inputs go round grid-stride loops.
    CASE(WARP_SIZE, WARP);
    CASE(MAX_THREADS_PER_BLOCK, MAX_THREADS);
    CASE(MAX_THREADS_PER_MULTIPROCESSOR, context.architecture == 86 ? 1536 : 1024);
    CASE(MAX_BLOCKS_PER_MULTIPROCESSOR, 16);
    CASE(MAX_BLOCK_DIM_X, MAX_BLOCK.x);
    CASE(MAX_BLOCK_DIM_Y, MAX_BLOCK.y);
    CASE(MAX_BLOCK_DIM_Z, MAX_BLOCK.z);
    CASE(MAX_GRID_DIM_X, MAX_GRID.x);
    CASE(MAX_GRID_DIM_Y, MAX_GRID.y);
    CASE(MAX_GRID_DIM_Z, MAX_GRID.z);
    CASE(MAX_REGISTERS_PER_BLOCK, MAX_REGISTERS);
    CASE(MAX_REGISTERS_PER_MULTIPROCESSOR, MAX_REGISTERS);
    CASE(MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED);
    CASE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, context.max_shared);
    CASE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, context.max_shared);
    CASE(TOTAL_CONSTANT_MEMORY, 64 * 1024);
    CASE(L2_CACHE_SIZE, 4 << 20);
    CASE(UNIFIED_ADDRESSING, 1);
    CASE(PCI_BUS_ID, device + 1);
#undef CASE
    default: return 0;  // Which says of a feature that it is absent.
  }
}

}  // namespace

int emulator::ordinal(const Context& context) { return &context - contexts; }

Context& emulator::current() {
  require_initialised();
  require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  Context& context = *stack.back();
  require(context.references, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released");
  if (context.fault) throw *context.fault;
  return context;
}

size_t emulator::memory_size() {
  static const char* mebibytes = getenv("CUDA_EMULATOR_MEMORY_MIB");
  static const size_t size = size_t(mebibytes ? atol(mebibytes) : 1024) << 20;
  return size;
}

CUresult cuInit(unsigned) {
  return api([&] {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    require(!visible || (*visible && *visible != '-'), CUDA_ERROR_NO_DEVICE,
            "no CUDA-capable device is detected");
    if (!initialised) pthread_atfork(nullptr, nullptr, [] { forked = true; });
    initialised = true;
    require_initialised();
  });
}

CUresult cuDriverGetVersion(int* version) {
  return api([&] { *version = CUDA_VERSION; });
}

CUresult cuDeviceGetCount(int* count) {
  return api([&] {
    require_initialised();
    *count = std::size(contexts);
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return api([&] { *device = &context_of(ordinal) - contexts; });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return api([&] { snprintf(name, size, "CPU-emulated sm_%d", context_of(device).architecture); });
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  return api([&] {
    snprintf(id, size, "0000:%02x:00.0", attribute_of(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID));
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return api([&] { *value = attribute_of(device, attribute); });
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
  return api([&] {
    *major = attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    *minor = attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  });
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice device) {
  return api([&] {
    context_of(device);
    *size = memory_size();
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice, CUdevice) {
  return api([&] { *can = false; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return api([&] {
    ++context_of(device).references;
    *handle = CUcontext(&context_of(device));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return api([&] {
    require(context_of(device).references, CUDA_ERROR_INVALID_CONTEXT, "released too often");
    --context_of(device).references;
  });
}

// pycuda calls this from a context's destructor, even for a primary context, and counts on it to
// pop. CUDA documents no such thing for a primary context, so here the context stays current.
CUresult cuCtxDetach(CUcontext) { return CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext handle) {
  return api([&] { stack.push_back(resolve(handle)); });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return api([&] {
    require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no context to pop");
    if (handle) *handle = CUcontext(stack.back());
    stack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return api([&] {
    Context* context = handle ? resolve(handle) : nullptr;
    if (!stack.empty()) stack.pop_back();
    if (context) stack.push_back(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return api([&] { *handle = stack.empty() ? nullptr : CUcontext(stack.back()); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return api([&] { *device = &current() - contexts; });
}
