// Reads through texture objects. driver/texture.cpp does the filtering.
#pragma once

using cudaTextureObject_t = unsigned long long;

namespace emulator {

template <class T> T texel(cudaTextureObject_t texture, int dimensions, float x, float y, float z) {
  static_assert(__is_same(T, float) || __is_same(T, float2) || __is_same(T, float4),
                "only reads that give floats are emulated");
  float at[] = {x, y, z};
  alignas(T) float channels[4];
  fetch(texture, dimensions, at, channels);
  return *(T*)channels;
}

}  // namespace emulator

template <class T> T tex1D(cudaTextureObject_t texture, float x) {
  return emulator::texel<T>(texture, 1, x, 0, 0);
}
template <class T> T tex2D(cudaTextureObject_t texture, float x, float y) {
  return emulator::texel<T>(texture, 2, x, y, 0);
}
template <class T> T tex3D(cudaTextureObject_t texture, float x, float y, float z) {
  return emulator::texel<T>(texture, 3, x, y, z);
}
