// What all kernels share: the few hardware instructions that C++ cannot spell, and the tiling of a batch.
#pragma once

#define DEVICE __device__ __forceinline__
// Arrays stay in registers only while all their indices are constants.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

namespace lipnets::cuda {

using Offset = long long;  // an axis is under 2^30 long, but an array may have more entries

// The first parameter of every kernel, as `Sizes` in tiles.py. Arrays are row-major.
// In a sparse layer `kept_in` is the fan-in.
struct Sizes {
  int batch, group_size, d_in, kept_in, d_out, kept_out, ranks, splits, copies;
};

// Each group's kept indices in rising order, without repeats. An entry outside [0, size) selects nothing.
struct Axis {
  int size, kept;
  const int* keep;  // [groups, kept], or null for all
};

struct Layer {
  int batch, group_size;
  Axis in, out;
  const float* w;       // [out.size, in.size], or in a sparse layer [out.size, in.kept]
  const float* poison;  // [batch + out.size]: NaN for each row of x and of w that is not finite, else 0
  const int* index;     // in a sparse layer the input of each weight, in [0, in.size)
};

DEVICE Layer make_layer(const Sizes& n, const float* w, const float* poison = nullptr, const int* keep_in = nullptr,
                        const int* keep_out = nullptr) {
  return {n.batch, n.group_size, {n.d_in, n.kept_in, keep_in}, {n.d_out, n.kept_out, keep_out}, w, poison};
}

DEVICE Layer make_sparse_layer(const Sizes& n, const float* w, const int* index, const float* poison = nullptr,
                               const int* keep_out = nullptr) {
  Layer layer = make_layer(n, w, poison, nullptr, keep_out);
  layer.index = index;
  return layer;
}

// The block's shared memory.
template <class T>
DEVICE T& shared() {
  __shared__ T storage;
  return storage;
}

// One instruction of the special-function unit each. They serve training at a finite p, never a certificate.
#define APPROXIMATION(name, instruction)                      \
  DEVICE float name(float a) {                                \
    asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(a));     \
    return a;                                                 \
  }
APPROXIMATION(fast_log2, "lg2")
APPROXIMATION(fast_exp2, "ex2")
APPROXIMATION(fast_reciprocal, "rcp")
#undef APPROXIMATION

constexpr int kWarp = 32;
constexpr int kThreads = 128, kWarps = kThreads / kWarp;  // of most blocks, as THREADS in launches.py
constexpr int kTile = 32;  // samples that are computed together; they share their masks
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr float kInfiniteP = 0x1p24f;  // as INFINITE_P in backend.py

// p lives on the device, so the host queues the kernels of both cases, and those of one return at once.
// The sort distance has no p.
DEVICE bool is_finite(const float* p) { return p && !(*p >= kInfiniteP); }

DEVICE int lane() { return threadIdx.x % kWarp; }

DEVICE int ceil_div(int a, int b) { return (a + b - 1) / b; }

DEVICE float infinity() { return __int_as_float(0x7f800000); }

// Neighbouring floats that are read in one instruction.
template <int Width>
struct alignas(4 * Width) Pack {
  float at[Width];
};

template <int Width>
DEVICE Pack<Width> load(const float* from) {
  return *reinterpret_cast<const Pack<Width>*>(from);
}

// Up to kTile consecutive samples of one group.
struct Tile {
  int group, first, rows;
};

DEVICE int count_tiles(const Layer& layer) {
  const int size = layer.group_size;
  return layer.batch / size * ceil_div(size, kTile) + ceil_div(layer.batch % size, kTile);
}

DEVICE Tile nth_tile(const Layer& layer, int n) {
  const int per_group = ceil_div(layer.group_size, kTile), group = n / per_group, skip = n % per_group * kTile;
  const int first = group * layer.group_size + skip;
  return {group, first, min(kTile, min(layer.group_size - skip, layer.batch - first))};
}

// The index at a position among the tile's kept ones, or -1.
DEVICE int kept_index(const Axis& axis, const Tile& tile, int position) {
  if (position >= axis.kept) return -1;
  const int index = axis.keep ? __ldg(axis.keep + Offset(tile.group) * axis.kept + position) : position;
  return unsigned(index) < unsigned(axis.size) ? index : -1;
}

// The sample's and the neuron's, to be added to their output.
DEVICE float poison_of(const Layer& layer, int sample, int neuron) {
  return __ldg(layer.poison + sample) + __ldg(layer.poison + layer.batch + neuron);
}

}  // namespace lipnets::cuda
