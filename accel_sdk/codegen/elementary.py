"""Float32 functions without calls or branches, so that loops over them vectorise.

The polynomials are Taylor's for sine and cosine, and otherwise weighted minimax fits. They keep
within OpenCL's ULP limits whether or not the compiler contracts their multiply-adds.
"""

# With n = round(x / ln 2): `n` in the low bits of `shifted`, and e^(x - n ln 2) - 1 in `rise`.
# Adding 1.5 * 2^23 rounds to an integer, and the first part of ln 2 is exact when scaled by n.
_REDUCE = """\
float shifted = x * 1.44269502f + 12582912.0f, n = shifted - 12582912.0f;
float r = x - n * 0.693145752f;
r = r - n * 1.42860677e-6f;
float rise = r * 0.0013882518f + 0.008366538f;
rise = rise * r + 0.0416672f;
rise = rise * r + 0.16666543f;
rise = rise * r + 0.49999997f;
rise = r * r * rise + r;"""

EXP = f"""\
$contract
float x = a > 89.0f ? 89.0f : a;
x = x < -104.0f ? -104.0f : x;
{_REDUCE}
// Two factors of 2^(n/2), as 2^n itself may overflow or be subnormal.
$u32 both = bits_f32(shifted) + 254, first = both >> 1;
return (rise + 1.0f) * f32_from_bits(first << 23) * f32_from_bits((both - first) << 23);"""

TANH = f"""\
$contract
float x = 2.0f * f32_from_bits(bits_f32(a) & 0x7fffffffu);
x = x > 20.0f ? 20.0f : x;
{_REDUCE}
float scale = f32_from_bits((bits_f32(shifted) + 127) << 23);
float grown = scale * rise + (scale - 1.0f);  // e^x - 1, accurate near 0
return f32_from_bits(bits_f32(grown / (grown + 2.0f)) | (bits_f32(a) & 0x80000000u));"""

EXPM1 = f"""\
$contract
float x = a > 89.0f ? 89.0f : a;
x = x < -20.0f ? -20.0f : x;
{_REDUCE}
float scale = f32_from_bits((bits_f32(shifted) + 126) << 23);  // 2^(n - 1), as 2^n may overflow
return a * a < 1e-20f ? a : 2.0f * (scale * rise + (scale - 0.5f));"""

# The logarithm of `x`, from `moved`, plus `slip`. x = 2^n (1 + f), with f from -0.29 to 0.41.
_LOGARITHM = """\
float f = f32_from_bits((moved & 0x007fffffu) + 0x3f3504f3u) - 1.0f;
float bend = f * -0.07632276f + 0.12760857f;
bend = bend * f - 0.13160636f;
bend = bend * f + 0.14201882f;
bend = bend * f - 0.16623327f;
bend = bend * f + 0.2000122f;
bend = bend * f - 0.25000823f;
bend = bend * f + 0.3333333f;
float result = n * 0.693145752f + (f + (f * f * (f * bend - 0.5f) + slip));
result = x < INFINITY ? result : x;
result = x == 0 ? -INFINITY : result;
result = x < 0 ? NAN : result;"""

LOG = f"""\
$contract
bool tiny = a < 1.17549435e-38f;
$u32 moved = bits_f32(tiny ? a * 8388608.0f : a) + 0x004afb0du;
float x = a, n = (float)(($i32)(moved >> 23) - (tiny ? 150 : 127)), slip = n * 1.42860677e-6f;
{_LOGARITHM}
return result;"""

LOG1P = f"""\
$contract
float x = 1.0f + a, lost = x > 2.0f ? 1.0f - (x - a) : a - (x - 1.0f);
$u32 moved = bits_f32(x) + 0x004afb0du;
float n = (float)(($i32)(moved >> 23) - 127), slip = n * 1.42860677e-6f + lost / x;
{_LOGARITHM}
return a == 0 ? a : result;"""

# The bits of 2 / pi, after a word of zeros.
_WORDS = "0 0xa2f9836e 0x4e441529 0xfc2757d1 0xf534ddc0 0xdb629599 0x3c439041 0xfe5163ab".split()
_WINDOW = "\n".join(
    f"$u32 t{n} = at & 32 ? {_WORDS[n + 1]}u : {_WORDS[n]}u, "
    f"u{n} = at & 32 ? {_WORDS[n + 3]}u : {_WORDS[n + 2]}u;\n"
    f"t{n} = at & 64 ? u{n} : t{n};\n"
    f"t{n} = at & 128 ? {_WORDS[n + 4]}u : t{n};"
    for n in range(4)
)

# Payne and Hanek's reduction, for every argument alike: |a| = (quarter + rest / 2^64) pi / 2.
_SINUSOID = f"""\
$contract
$u32 size = bits_f32(a) & 0x7fffffffu, digits = (size & 0x007fffffu) | 0x00800000u;
$u32 at = (size >> 23) - 120, up = at & 31, down = 31 - up;
{_WINDOW}
$u32 w0 = t0 << up | t1 >> 1 >> down, w1 = t1 << up | t2 >> 1 >> down;
$u32 w2 = t2 << up | t3 >> 1 >> down;
$u64 turns = (($u64)(digits * w0) << 32) + ($u64)digits * w1 + (($u64)digits * w2 >> 32);
$u32 high = ($u32)(turns >> 30), low = ($u32)turns << 2;
float rest = (float)(($i32)high >> 8) * 16777216.0f + (float)($i32)((high & 255) << 16 | low >> 16);
rest = rest * 65536.0f + (float)($i32)(low & 65535);
bool near = size < 0x3f490fdbu;
$u32 quarter = (near ? 0 : (($u32)(turns >> 61) + 1) >> 1) + QUARTERS;
float r = near ? f32_from_bits(size) : rest * 8.51530395e-20f, s = r * r;
float odd = ((s * 2.7557319e-6f - 1.9841270e-4f) * s + 8.3333333e-3f) * s - 0.16666667f;
float even = ((s * -2.7557319e-7f + 2.4801587e-5f) * s - 1.3888889e-3f) * s + 4.1666667e-2f;
float wave = quarter & 1 ? (even * s - 0.5f) * s + 1.0f : odd * s * r + r;
return size < 0x7f800000u ? f32_from_bits(bits_f32(wave) ^ ((FLIP) & 0x80000000u)) : a - a;"""

SIN = _SINUSOID.replace(" + QUARTERS", "").replace("FLIP", "quarter << 30 ^ bits_f32(a)")
COS = _SINUSOID.replace("QUARTERS", "1").replace("FLIP", "quarter << 30")

INLINE = {
    "exp_f32": EXP,
    "expm1_f32": EXPM1,
    "log_f32": LOG,
    "log1p_f32": LOG1P,
    "tanh_f32": TANH,
    "sin_f32": SIN,
    "cos_f32": COS,
}
