// libcublas.so.13: matrix products by their documented, column-major meaning.
#include <algorithm>
#include <bit>

#include "driver.h"

using namespace emulator;

namespace {

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };
enum Operation { OP_N, OP_T, OP_C };
constexpr int TF32_TENSOR_OP_MATH = 3, MATH_MODE_MASK = 0xF;

struct Blas {
  Context* context;
  CUstream stream = nullptr;
  bool tf32 = false, has_workspace = false;
};

Handles<Blas> handles;

// A status has no room for the reason, so that goes to stderr.
Status blas_api(const Work& body) {
  CUresult code = api(body);
  if (code == CUDA_SUCCESS) return SUCCESS;
  const char* message;
  cuGetErrorString(code, &message);
  fprintf(stderr, "emulated cuBLAS: %s\n", message);
  if (code == CUDA_ERROR_INVALID_VALUE) return INVALID_VALUE;
  bool unusable = code == CUDA_ERROR_INVALID_HANDLE || code == CUDA_ERROR_INVALID_CONTEXT;
  return unusable ? NOT_INITIALIZED : EXECUTION_FAILED;
}

// A matrix with its operation applied: `rows` and `columns` are those of op(A).
template <class T> struct Matrix {
  const char* name;
  T* data;
  int rows, columns, leading, operation;

  int stored_rows() const { return operation == OP_N ? rows : columns; }
  int stored_columns() const { return operation == OP_N ? columns : rows; }

  T& operator()(size_t row, size_t column) const {
    return data[operation == OP_N ? row + column * leading : column + row * leading];
  }

  void check_shape() const {
    require(OP_N <= operation && operation <= OP_C, CUDA_ERROR_INVALID_VALUE, "bad trans", name);
    require(rows >= 0 && columns >= 0, CUDA_ERROR_INVALID_VALUE, "m, n or k is negative");
    int least = std::max(1, stored_rows());
    require(leading >= least, CUDA_ERROR_INVALID_VALUE, "ld", name, " is ", leading,
            " and must be at least ", least);
  }

  void check_memory(const Context& context) const {
    if (!rows || !columns) return;
    size_t count = size_t(leading) * (stored_columns() - 1) + stored_rows();
    device_range(context, CUdeviceptr(data), count * sizeof(T));
  }
};

// TF32 keeps 10 of float's 23 fraction bits.
float as_input(float x, bool tf32) {
  return tf32 ? std::bit_cast<float>(std::bit_cast<uint32_t>(x) & ~0x1FFFu) : x;
}
double as_input(double x, bool) { return x; }

template <class T> void multiply(const Blas& blas, T alpha, Matrix<const T> a, Matrix<const T> b,
                                 T beta, Matrix<T> c) {
  a.check_memory(*blas.context);
  b.check_memory(*blas.context);
  c.check_memory(*blas.context);
  for (int j = 0; j < c.columns; ++j)
    for (int i = 0; i < c.rows; ++i) {
      T sum = 0;
      for (int p = 0; alpha != 0 && p < a.columns; ++p)
        sum += as_input(a(i, p), blas.tf32) * as_input(b(p, j), blas.tf32);
      c(i, j) = beta == 0 ? alpha * sum : alpha * sum + beta * c(i, j);  // C may hold NaNs.
    }
}

template <class T>
Status gemm(void* handle, T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) {
  return blas_api([&] {
    Blas blas = *handles[handle];
    require_current(blas.context, "cuBLAS handle");
    a.check_shape();
    b.check_shape();
    c.check_shape();
    require(blas.has_workspace || !is_capturing(blas.stream), CUDA_ERROR_NOT_SUPPORTED,
            "with no workspace set, a captured product would allocate memory in the graph");
    enqueue(blas.stream, [=] { multiply(blas, alpha, a, b, beta, c); });
  });
}

}  // namespace

extern "C" {

Status cublasCreate_v2(void** handle) {
  return blas_api([&] { handles.add(handle, std::make_shared<Blas>(Blas{&current()})); });
}

Status cublasDestroy_v2(void* handle) {
  return blas_api([&] { handles.remove(handle); });
}

Status cublasSetStream_v2(void* handle, CUstream stream) {
  return blas_api([&] {
    handles[handle]->stream = stream;
    handles[handle]->has_workspace = false;
  });
}

Status cublasSetWorkspace_v2(void* handle, CUdeviceptr workspace, size_t size) {
  return blas_api([&] {
    require(workspace % 256 == 0, CUDA_ERROR_INVALID_VALUE, "the workspace is misaligned");
    device_range(*handles[handle]->context, workspace, size);
    handles[handle]->has_workspace = true;
  });
}

Status cublasSetMathMode(void* handle, int mode) {
  return blas_api([&] { handles[handle]->tf32 = (mode & MATH_MODE_MASK) == TF32_TENSOR_OP_MATH; });
}

#define GEMM(name, T)                                                                        \
  Status name(void* handle, int transa, int transb, int m, int n, int k, const T* alpha,     \
              const T* a, int lda, const T* b, int ldb, const T* beta, T* c, int ldc) {      \
    return gemm<T>(handle, *alpha, {"a", a, m, k, lda, transa}, {"b", b, k, n, ldb, transb}, \
                   *beta, {"c", c, m, n, ldc, OP_N});                                        \
  }
GEMM(cublasSgemm_v2, float)
GEMM(cublasDgemm_v2, double)

}  // extern "C"
