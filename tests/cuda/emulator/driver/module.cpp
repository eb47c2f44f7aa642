// Loading modules, and checking launches against the limits of the device and the kernel.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "driver.h"

using namespace emulator;

namespace {

// Libraries are never closed, because a graph may still hold their kernels.
struct Library {
  Context* context;
  void* handle;
  const Module* module;
  size_t shared_bytes;  // Of all its kernels together.
  std::map<std::string, CUfunction> functions = {};
  // The host sees a constant as device memory, which is copied to the variable for each launch.
  std::map<const Constant*, CUdeviceptr> constants = {};
};

struct Function {
  std::shared_ptr<Library> library;
  const Kernel* kernel;
  int max_dynamic_shared = DEFAULT_SHARED - kernel->shared_bytes;
};

Handles<Library> libraries;
Handles<Function> functions;

// The driver API passes an image without its size.
size_t cubin_size(const void* image) {
  require(!strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG), CUDA_ERROR_INVALID_IMAGE,
          "the image is not a cubin, and only cubins are emulated");
  Elf64_Ehdr elf;
  memcpy(&elf, image, sizeof elf);
  return std::max(elf.e_shoff + elf.e_shnum * elf.e_shentsize,
                  elf.e_phoff + elf.e_phnum * elf.e_phentsize);
}

void* translate(const void* image) {
  const char *records = getenv("CUDA_EMULATOR_RECORDS"), *tool = getenv("CUDA_EMULATOR_TRANSLATE");
  require(records && tool, CUDA_ERROR_NOT_SUPPORTED, "start this program through run.py");
  static int loads = 0;
  std::string path = text(records, "/load-", getpid(), "-", loads++), log;
  size_t size = cubin_size(image);
  std::ofstream(path, std::ios::binary).write(static_cast<const char*>(image), size);

  FILE* output = popen(text(tool, " '", path, "' 2>&1").c_str(), "r");
  require(output, CUDA_ERROR_OUT_OF_MEMORY, "translate.py did not start");
  for (int c; (c = fgetc(output)) != EOF;) log += char(c);
  require(pclose(output) == 0, CUDA_ERROR_INVALID_IMAGE, log);

  void* handle = dlopen(path.c_str(), RTLD_NOW);
  if (!handle) throw Error{CUDA_ERROR_INVALID_IMAGE, dlerror()};
  unlink(path.c_str());
  return handle;
}

// __shared__ variables are the library's thread-local segment; see kernel/language.h.
size_t shared_segment_size(const Module* module) {
  Dl_info library;
  dladdr(module, &library);
  auto base = static_cast<const char*>(library.dli_fbase);
  auto elf = reinterpret_cast<const Elf64_Ehdr*>(base);
  auto segments = reinterpret_cast<const Elf64_Phdr*>(base + elf->e_phoff);
  for (int i = 0; i < elf->e_phnum; ++i)
    if (segments[i].p_type == PT_TLS) return segments[i].p_memsz;
  return 0;
}

int max_threads(const Kernel& kernel) {
  // Warps get registers 256 at a time, from four equal banks.
  int warps = MAX_REGISTERS / 4 / round_up(std::max(kernel.registers, 1) * WARP, 256) * 4;
  return std::min({MAX_THREADS, kernel.launch_bound, warps * WARP});
}

void check_extent(const char* what, Dim3 size, Dim3 limit) {
  bool fits = size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z;
  require(fits, CUDA_ERROR_INVALID_VALUE, "a ", what, " of (", size.x, ", ", size.y, ", ", size.z,
          ") is empty or exceeds (", limit.x, ", ", limit.y, ", ", limit.z, ")");
}

void check_limits(const Function& function, const Launch& launch) {
  const Kernel& kernel = *function.kernel;
  check_extent("grid", launch.grid, MAX_GRID);
  check_extent("block", launch.block, MAX_BLOCK);
  int threads = launch.block.x * launch.block.y * launch.block.z;
  bool out_of_registers = threads <= std::min(MAX_THREADS, kernel.launch_bound);
  require(threads <= max_threads(kernel),
          out_of_registers ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_ERROR_INVALID_VALUE,
          kernel.name, " allows ", max_threads(kernel), " threads per block, not ", threads);
  require(launch.dynamic_shared_bytes <= size_t(function.max_dynamic_shared),
          CUDA_ERROR_INVALID_VALUE, kernel.name, " allows ", function.max_dynamic_shared,
          " bytes of dynamic shared memory, not ", launch.dynamic_shared_bytes);
}

void take_arguments(Launch& launch, void** extra) {
  const void* buffer = nullptr;
  size_t size = 0, expected = launch.kernel->argument_bytes;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<size_t*>(extra[1]);
  }
  require(size == expected, CUDA_ERROR_INVALID_VALUE, launch.kernel->name, " takes ", expected,
          " bytes of arguments, not ", size);
  require(size <= sizeof launch.arguments, CUDA_ERROR_NOT_SUPPORTED, "arguments exceed 4 KiB");
  if (size) memcpy(launch.arguments, buffer, size);
}

void execute(const Library& library, const Launch& launch) {
  void* shared;
  library.module->touch_shared();
  dlinfo(library.handle, RTLD_DI_TLS_DATA, &shared);
  for (auto [constant, address] : library.constants)
    memcpy(constant->address, reinterpret_cast<void*>(address), constant->bytes);
  run_grid(launch, shared, launch.kernel->shared_bytes ? library.shared_bytes : 0);

  for (int at = 0; at + 8 <= launch.kernel->argument_bytes; at += 8) {
    CUdeviceptr word;
    memcpy(&word, launch.arguments + at, sizeof word);
    audit(*library.context, word, launch.kernel->name);
  }
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return api([&] {
    Context& context = current();
    void* library = translate(image);
    auto module = static_cast<const Module*>(dlsym(library, "emulator_module"));
    int built = module->architecture, device = context.architecture;
    require(built / 10 == device / 10 && built <= device, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "a cubin for sm_", built, " does not run on sm_", device);
    libraries.add(handle, std::make_shared<Library>(
                              Library{&context, library, module, shared_segment_size(module)}));
  });
}

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  // pycuda reads back the lengths of the logs, which stay empty.
  for (unsigned i = 0; i < count; ++i)
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
        options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      values[i] = nullptr;
  return cuModuleLoadData(handle, image);
}

CUresult cuModuleUnload(CUmodule handle) {
  return api([&] {
    for (auto& [name, function] : libraries[handle]->functions) functions.remove(function);
    libraries.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module, const char* name) {
  return api([&] {
    auto library = libraries[module];
    const Kernel* kernel = library->module->kernels;
    while (kernel->name && strcmp(kernel->name, name)) ++kernel;
    require(kernel->name, CUDA_ERROR_NOT_FOUND, "the module has no kernel named ", name);
    CUfunction& known = library->functions[name];
    if (!known) functions.add(&known, std::make_shared<Function>(Function{library, kernel}));
    *handle = known;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  return api([&] {
    auto library = libraries[module];
    const Constant* constant = library->module->constants;
    while (constant->name && strcmp(constant->name, name)) ++constant;
    require(constant->name, CUDA_ERROR_NOT_FOUND, "the module has no constant named ", name);
    CUdeviceptr& known = library->constants[constant];
    if (!known) known = allocate_copy(constant->address, constant->bytes);
    if (address) *address = known;
    if (bytes) *bytes = constant->bytes;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return api([&] {
    auto function = functions[handle];
    const Kernel& kernel = *function->kernel;
    *value = std::map<CUfunction_attribute, int>{
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, max_threads(kernel)},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.shared_bytes},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel.local_bytes},
        {CU_FUNC_ATTRIBUTE_NUM_REGS, kernel.registers},
        {CU_FUNC_ATTRIBUTE_PTX_VERSION, function->library->module->architecture},
        {CU_FUNC_ATTRIBUTE_BINARY_VERSION, function->library->module->architecture},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function->max_dynamic_shared},
    }[attribute];
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return api([&] {
    auto function = functions[handle];
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;  // Only a hint.
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED,
            "setting attribute ", attribute, " is not emulated");
    int limit = function->library->context->max_shared - function->kernel->shared_bytes;
    require(0 <= value && value <= limit, CUDA_ERROR_INVALID_VALUE, "the device has ", limit,
            " bytes of shared memory left, not ", value);
    function->max_dynamic_shared = value;
  });
}

// pycuda's prepared calls make this legacy call, then pass the block shape to the launch as well.
CUresult cuFuncSetBlockShape(CUfunction handle, int, int, int) {
  return api([&] { functions[handle]; });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return api([&] {
    auto function = functions[handle];
    require_current(function->library->context, "kernel");
    require(!parameters, CUDA_ERROR_NOT_SUPPORTED, "only arguments packed in `extra` are emulated");
    Launch launch{
        function->kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, {}};
    check_limits(*function, launch);
    take_arguments(launch, extra);
    enqueue(stream, [function, launch] { execute(*function->library, launch); });
  });
}
