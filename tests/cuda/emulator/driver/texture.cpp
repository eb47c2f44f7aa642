// CUDA arrays and texture objects, filtered as the programming guide describes.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "driver.h"

using namespace emulator;

namespace {

struct Array {
  Context* context;
  int dimensions;
  long extents[3], channels, element_bytes;
  std::vector<unsigned char> bytes = {};

  long row_bytes() const { return extents[0] * channels * element_bytes; }

  float at(const long (&index)[3], int channel) const {
    if (channel >= channels) return 0;
    long n = ((index[2] * extents[1] + index[1]) * extents[0] + index[0]) * channels + channel;
    return element_bytes == 1 ? bytes[n] / 255.f : reinterpret_cast<const float*>(bytes.data())[n];
  }
};

struct Texture {
  CUarray array;
  CUDA_TEXTURE_DESC reading;
};

Handles<Array> arrays;
Handles<Texture> textures;

// The texel that a tap reads, or -1 for the border.
long addressed(long tap, long count, CUaddress_mode mode) {
  if (mode == CU_TR_ADDRESS_MODE_BORDER) return 0 <= tap && tap < count ? tap : -1;
  if (mode == CU_TR_ADDRESS_MODE_CLAMP) return std::clamp(tap, 0L, count - 1);
  long period = mode == CU_TR_ADDRESS_MODE_WRAP ? count : 2 * count;
  tap = (tap % period + period) % period;
  return tap < count ? tap : period - 1 - tap;
}

}  // namespace

// A kernel cannot be unwound, so what is undefined on a GPU reads as NaN here.
void emulator::fetch(unsigned long long handle, int dimensions, const float* at, float* channels) {
  std::fill_n(channels, 4, NAN);
  auto texture = textures.objects.find(reinterpret_cast<void*>(handle));
  if (texture == textures.objects.end() || !arrays.objects.contains(texture->second->array)) return;
  const Array& array = *arrays.objects[texture->second->array];
  const CUDA_TEXTURE_DESC& reading = texture->second->reading;
  if (dimensions != array.dimensions) return;

  bool normalized = reading.flags & CU_TRSF_NORMALIZED_COORDINATES;
  bool linear = reading.filterMode == CU_TR_FILTER_MODE_LINEAR;
  long taps[3][2];
  float weights[3];
  for (int axis = 0; axis < dimensions; ++axis) {
    float x = at[axis] * (normalized ? array.extents[axis] : 1) - (linear ? 0.5f : 0);
    if (!(std::abs(x) < 1e18f)) return;
    CUaddress_mode mode = reading.addressMode[axis];
    if (!normalized && mode != CU_TR_ADDRESS_MODE_BORDER) mode = CU_TR_ADDRESS_MODE_CLAMP;
    for (int n : {0, 1}) taps[axis][n] = addressed(long(floorf(x)) + n, array.extents[axis], mode);
    weights[axis] = linear ? roundf((x - floorf(x)) * 256) / 256 : 0;  // 8 fractional bits
  }

  std::fill_n(channels, 4, 0);
  for (int corner = 0; corner < 1 << dimensions; ++corner) {
    long index[3] = {};
    float weight = 1;
    for (int axis = 0; axis < dimensions; ++axis) {
      bool second = corner >> axis & 1;
      index[axis] = taps[axis][second];
      weight *= second ? weights[axis] : 1 - weights[axis];
    }
    bool outside = std::ranges::min(index) < 0;
    for (int c = 0; c < 4 && weight; ++c)
      channels[c] += weight * (outside ? reading.borderColor[c] : array.at(index, c));
  }
}

CUresult cuArray3DCreate(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return api([&] {
    bool bytes = shape->Format == CU_AD_FORMAT_UNSIGNED_INT8;
    require((bytes || shape->Format == CU_AD_FORMAT_FLOAT) && !shape->Flags,
            CUDA_ERROR_NOT_SUPPORTED, "only plain arrays of float and uint8 are emulated");
    long width = shape->Width, height = shape->Height, depth = shape->Depth, n = shape->NumChannels;
    bool fits = depth ? height && std::max({width, height, depth}) <= 16384
                      : width <= 131072 && height <= 65536;
    require(width && fits && (n == 1 || n == 2 || n == 4), CUDA_ERROR_INVALID_VALUE,
            "an array cannot have this shape");
    Array array{&current(), 1 + !!height + !!depth, {width, height ?: 1, depth ?: 1}, n, bytes ? 1 : 4};
    array.bytes.assign(array.row_bytes() * array.extents[1] * array.extents[2], POISON);
    arrays.add(handle, std::make_shared<Array>(std::move(array)));
  });
}

CUresult cuArrayDestroy(CUarray handle) {
  return api([&] { arrays.remove(handle); });
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* copy, CUstream stream) {
  return api([&] {
    require(copy->srcMemoryType == CU_MEMORYTYPE_DEVICE && copy->dstMemoryType == CU_MEMORYTYPE_ARRAY,
            CUDA_ERROR_NOT_SUPPORTED, "only copies from device memory to an array are emulated");
    auto array = arrays[copy->dstArray];
    require_current(array->context, "array");
    bool whole = long(copy->WidthInBytes) == array->row_bytes() &&
                 long(copy->Height) == array->extents[1] && long(copy->Depth) == array->extents[2];
    require(whole && copy->srcPitch == copy->WidthInBytes && copy->srcHeight == copy->Height,
            CUDA_ERROR_NOT_SUPPORTED, "only dense copies to a whole array are emulated");
    enqueue(stream, [array, from = copy->srcDevice] {
      size_t size = array->bytes.size();
      memcpy(array->bytes.data(), device_range(*array->context, from, size), size);
    });
  });
}

CUresult cuTexObjectCreate(CUtexObject* handle, const CUDA_RESOURCE_DESC* resource,
                           const CUDA_TEXTURE_DESC* reading, const CUDA_RESOURCE_VIEW_DESC* view) {
  return api([&] {
    require(resource->resType == CU_RESOURCE_TYPE_ARRAY && !view &&
                !(reading->flags & ~CU_TRSF_NORMALIZED_COORDINATES),
            CUDA_ERROR_NOT_SUPPORTED, "only plain textures over arrays are emulated");
    require_current(arrays[resource->res.array.hArray]->context, "array");
    void* texture;
    textures.add(&texture, std::make_shared<Texture>(resource->res.array.hArray, *reading));
    *handle = CUtexObject(texture);
  });
}

CUresult cuTexObjectDestroy(CUtexObject handle) {
  return api([&] { textures.remove(reinterpret_cast<void*>(handle)); });
}
