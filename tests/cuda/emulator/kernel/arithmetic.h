// CUDA's math library and numeric intrinsics, on top of the host's libm.
#pragma once

// Declares the double function, its f-suffixed twin, and the float overload.
#define EMULATOR_LIBM(name, doubles, floats, arguments) \
  extern "C" double name doubles;                       \
  extern "C" float name##f floats;                      \
  inline float name floats { return name##f arguments; }
#define EMULATOR_UNARY(name) EMULATOR_LIBM(name, (double x), (float x), (x))
#define EMULATOR_BINARY(name) EMULATOR_LIBM(name, (double x, double y), (float x, float y), (x, y))

// clang-format off
EMULATOR_UNARY(sin)   EMULATOR_UNARY(cos)   EMULATOR_UNARY(tan)    EMULATOR_UNARY(asin)
EMULATOR_UNARY(acos)  EMULATOR_UNARY(atan)  EMULATOR_UNARY(sinh)   EMULATOR_UNARY(cosh)
EMULATOR_UNARY(tanh)  EMULATOR_UNARY(asinh) EMULATOR_UNARY(acosh)  EMULATOR_UNARY(atanh)
EMULATOR_UNARY(exp)   EMULATOR_UNARY(exp2)  EMULATOR_UNARY(exp10)  EMULATOR_UNARY(expm1)
EMULATOR_UNARY(log)   EMULATOR_UNARY(log2)  EMULATOR_UNARY(log10)  EMULATOR_UNARY(log1p)
EMULATOR_UNARY(sqrt)  EMULATOR_UNARY(erf)    EMULATOR_UNARY(erfc)
EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil)  EMULATOR_UNARY(trunc)  EMULATOR_UNARY(round)
EMULATOR_UNARY(rint)  EMULATOR_UNARY(fabs)  EMULATOR_UNARY(tgamma) EMULATOR_UNARY(lgamma)
EMULATOR_UNARY(logb)  EMULATOR_UNARY(nearbyint)
EMULATOR_BINARY(pow)  EMULATOR_BINARY(atan2) EMULATOR_BINARY(hypot) EMULATOR_BINARY(copysign)
EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax)  EMULATOR_BINARY(fdim)  EMULATOR_BINARY(nextafter)
EMULATOR_BINARY(fmod) EMULATOR_BINARY(remainder)
    // clang-format on
    EMULATOR_LIBM(fma, (double x, double y, double z), (float x, float y, float z), (x, y, z))
        EMULATOR_LIBM(ldexp, (double x, int n), (float x, int n), (x, n))
            EMULATOR_LIBM(frexp, (double x, int* n), (float x, int* n), (x, n))
                EMULATOR_LIBM(modf, (double x, double* whole), (float x, float* whole),
                              (x, whole)) extern "C" void sincos(double, double*, double*),
    sincosf(float, float*, float*);
extern "C" double nan(const char*);
extern "C" float nanf(const char*);

// glibc's is several times less accurate than CUDA's.
inline double cbrt(double x) { return __builtin_cbrtl(x); }
inline float cbrtf(float x) { return cbrt(double(x)); }
inline float cbrt(float x) { return cbrtf(x); }
inline double rsqrt(double x) { return 1 / __builtin_sqrtl(x); }
inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }

#define EMULATOR_ROUNDED(name, op)                                 \
  inline float __f##name##_rn(float x, float y) { return x op y; } \
  inline double __d##name##_rn(double x, double y) { return x op y; }
EMULATOR_ROUNDED(add, +)
EMULATOR_ROUNDED(sub, -)
EMULATOR_ROUNDED(mul, *)
EMULATOR_ROUNDED(div, /)
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

// A NaN loses, as in fmin and fmax.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? b : a;
}
template <class A, class B> auto max(A a, B b) -> decltype(a + b) {
  return b > a || a != a ? b : a;
}
template <class T> auto abs(T x) { return x < 0 ? -x : x; }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

// PTX's cvt, with a half-precision number held as its 16 bits.
namespace emulator {
inline void convert(float& to, unsigned short from) { to = __builtin_bit_cast(_Float16, from); }
template <class T> void convert(unsigned short& to, T from) {
  to = __builtin_bit_cast(unsigned short, _Float16(from));
}
}  // namespace emulator
