// The way in and out of the driver: symbol look-up, the lock, and error reports.
#include <dlfcn.h>

#include <mutex>

#include "driver.h"

using namespace emulator;

namespace {

std::mutex lock;
thread_local Error last_error;

#define NAME(code) {CUDA_ERROR_##code, "CUDA_ERROR_" #code}
const std::pair<CUresult, const char*> NAMES[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS"},
    NAME(CONTEXT_IS_DESTROYED),
    NAME(ILLEGAL_ADDRESS),
    NAME(ILLEGAL_STATE),
    NAME(INVALID_CONTEXT),
    NAME(INVALID_DEVICE),
    NAME(INVALID_HANDLE),
    NAME(INVALID_IMAGE),
    NAME(INVALID_VALUE),
    NAME(LAUNCH_FAILED),
    NAME(LAUNCH_OUT_OF_RESOURCES),
    NAME(MISALIGNED_ADDRESS),
    NAME(NO_BINARY_FOR_GPU),
    NAME(NO_DEVICE),
    NAME(NOT_FOUND),
    NAME(NOT_INITIALIZED),
    NAME(NOT_READY),
    NAME(NOT_SUPPORTED),
    NAME(OUT_OF_MEMORY),
    NAME(STREAM_CAPTURE_INVALIDATED),
    NAME(STREAM_CAPTURE_UNSUPPORTED),
};

}  // namespace

namespace emulator {

CUresult api(const std::function<void()>& body) {
  std::lock_guard guard(lock);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Error& error) {
    last_error = error;
    return error.code;
  }
}

// The body of every entry point that no file here defines; see run.py.
int unsupported(const char* name) {
  return api([&] { throw Error{CUDA_ERROR_NOT_SUPPORTED, text(name, " is not emulated")}; });
}

}  // namespace emulator

CUresult cuGetErrorName(CUresult code, const char** name) {
  *name = "CUDA_ERROR_UNKNOWN";
  for (auto [known, known_name] : NAMES)
    if (known == code) *name = known_name;
  return CUDA_SUCCESS;
}

// pycuda puts this string in its exceptions, so it carries the whole diagnosis.
CUresult cuGetErrorString(CUresult code, const char** message) {
  if (!code || code != last_error.code) return cuGetErrorName(code, message);
  *message = last_error.message.c_str();
  return CUDA_SUCCESS;
}

// Whatever version is asked for, this gives the one that cuda.h declares under that name.
CUresult cuGetProcAddress(const char* name, void** address, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* result) {
  static void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  for (const char* suffix : {"", "_v2", "_v3", "_v4"})
    if ((*address = dlsym(self, text(name, suffix).c_str()))) break;
  if (result)
    *result = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}
