"""Float32 `exp`, `log` and `tanh` without calls or branches, so that loops over them vectorise.

The polynomials are weighted minimax fits on the reduced ranges. They keep within OpenCL's ULP
limits over all floats whether or not the compiler contracts their multiply-adds.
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

LOG = """\
$contract
bool tiny = a < 1.17549435e-38f;
// a = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
$u32 moved = bits_f32(tiny ? a * 8388608.0f : a) + 0x004afb0du;
float n = (float)(($i32)(moved >> 23) - (tiny ? 150 : 127));
float f = f32_from_bits((moved & 0x007fffffu) + 0x3f3504f3u) - 1.0f;
float bend = f * -0.07632276f + 0.12760857f;
bend = bend * f - 0.13160636f;
bend = bend * f + 0.14201882f;
bend = bend * f - 0.16623327f;
bend = bend * f + 0.2000122f;
bend = bend * f - 0.25000823f;
bend = bend * f + 0.3333333f;
float result = n * 0.693145752f + (f + (f * f * (f * bend - 0.5f) + n * 1.42860677e-6f));
result = a < INFINITY ? result : a;
result = a == 0 ? -INFINITY : result;
return a < 0 ? NAN : result;"""

INLINE = {"exp_f32": EXP, "log_f32": LOG, "tanh_f32": TANH}
