// The loop of the sort kernels. A block takes one tile of samples and some kept neurons, and gathers
// their kept inputs into shared memory, a slab at a time. Each thread keeps a small grid of outputs in registers.
#pragma once

#include "device.cuh"

namespace lipnets::cuda {

constexpr int kSlab = 32;  // inputs; one bit each in `mark`

// With one side, the distance is |x - w|. With two, it is max(side[0] - w, w - side[1]), which may be
// negative: for (upper, lower) the farthest that a box reaches from w, for (lower, upper) the nearest.
struct Samples {
  const float* side[2];
};

template <int Sides>
struct Metric {
  static constexpr int kSides = Sides;

  static DEVICE float subtract(float first, float second, float w) {
    return Sides == 1 ? first - w : fmaxf(first - w, w - second);
  }

  static DEVICE float distance(float difference) { return Sides == 1 ? fabsf(difference) : difference; }

  // Appends a bit to `hits`: whether the distance is above the floor. Denormals are kept, so the sign of a
  // difference is exact. Shifting it in beats compare and select.
  static DEVICE void compare(float difference, float floor, unsigned& hits) {
    hits = __funnelshift_l(__float_as_uint(floor - distance(difference)), hits, 1);
  }
};

template <int Sides, int Columns>
class Sweep : public Metric<Sides> {
  static constexpr int kDown = 8, kAcross = kThreads / kDown;  // the block's threads, as samples by neurons
  static constexpr int kRows = kTile / kDown;                  // a thread's samples

 public:
  static constexpr int kNeurons = kAcross * Columns;  // of a block
  static constexpr int kOutputs = kRows * Columns;    // of a thread

  DEVICE Sweep(const Layer& layer, const Samples& x) : layer_(layer), memory_(shared<Memory>()) {
    // Consecutive blocks read nearly the same weights, which then come from the L2 cache.
    const int tiles = count_tiles(layer), t = threadIdx.x;
    tile_ = nth_tile(layer, blockIdx.x % tiles);
    first_neuron_ = blockIdx.x / tiles * kNeurons;
    // In Z-order neighbouring lanes read the same addresses, for samples and for neurons alike.
    across_ = (t & 1) | (t >> 1 & 6) | (t >> 2 & 8);
    down_ = (t >> 1 & 1) | (t >> 3 & 2) | (t >> 4 & 4);
    // Absent samples and neurons read real ones, and their results are dropped.
    if (t < kFirstWeight) {
      const float* side = t < kTile ? x.side[0] : x.side[1];
      memory_.source[t] = side + Offset(tile_.first + min(t % kTile, tile_.rows - 1)) * layer.in.size;
    } else if (t < kLines) {
      const int neuron = kept_index(layer.out, tile_, first_neuron_ + t - kFirstWeight);
      memory_.source[t] = layer.w + Offset(max(neuron, 0)) * layer.in.size;
    }
    __syncthreads();
  }

  DEVICE const Layer& layer() const { return layer_; }

  DEVICE int slabs() const { return ceil_div(layer_.in.kept, kSlab); }

  // Calls `visit(slab)` with each slab in shared memory. Absent inputs have a distance of 0.
  template <class Visit>
  DEVICE void run(Visit visit) const {
    constexpr int kLoads = kLines / kWarps;
    const int first = threadIdx.x / kWarp * kLoads;
    int input = kept_index(layer_.in, tile_, lane());
#pragma unroll 1
    for (int slab = 0; slab < slabs(); ++slab) {
      float values[kLoads] = {};
      if (input >= 0) EACH(i, kLoads) values[i] = __ldg(memory_.source[first + i] + input);
      input = kept_index(layer_.in, tile_, (slab + 1) * kSlab + lane());
      __syncthreads();
      EACH(i, kLoads) memory_.slab[first + i][lane()] = values[i];
      __syncthreads();
      visit(slab);
    }
  }

  // Calls `use(d)` along the slab, where `d[n * Width + i]` is output n's difference at the i-th of Width inputs.
  template <int Width, class Use>
  DEVICE void scan(Use use) const {
#pragma unroll 1
    for (int at = 0; at < kSlab; at += Width) {
      Pack<Width> x[kRows][Sides], w[Columns];
      EACH(row, kRows) EACH(side, Sides) x[row][side] = read<Width>(side * kTile + row * kDown + down_, at);
      EACH(column, Columns) w[column] = read<Width>(kFirstWeight + column * kAcross + across_, at);
      float d[kOutputs * Width];
      EACH(n, kOutputs) EACH(i, Width) {
        const auto& ends = x[n / Columns];
        d[n * Width + i] = this->subtract(ends[0].at[i], ends[Sides - 1].at[i], w[n % Columns].at[i]);
      }
      use(d);
    }
  }

  // Raises each output's maximum by the slab's distances.
  DEVICE void raise(float (&largest)[kOutputs]) const {
    scan<4>([&](const auto& d) {
      EACH(i, 4) EACH(n, kOutputs) largest[n] = fmaxf(largest[n], this->distance(d[n * 4 + i]));
    });
  }

  // One bit for each of the slab's distances that is above the output's floor, the first input's highest.
  DEVICE void mark(const float (&floors)[kOutputs], unsigned (&hits)[kOutputs]) const {
    EACH(n, kOutputs) hits[n] = 0;
    scan<4>([&](const auto& d) { EACH(i, 4) EACH(n, kOutputs) this->compare(d[n * 4 + i], floors[n], hits[n]); });
  }

  // Output n's difference at one input of the slab.
  DEVICE float difference(int n, int at) const {
    const int row = sample_of(n);
    return this->subtract(memory_.slab[row][at], memory_.slab[(Sides - 1) * kTile + row][at],
                          memory_.slab[kFirstWeight + neuron_of(n)][at]);
  }

  DEVICE int input(int position) const { return kept_index(layer_.in, tile_, position); }

  // Calls `write(n, offset in y, poison)` for each of the thread's outputs that exists.
  template <class Write>
  DEVICE void store(Write write) const {
    EACH(column, Columns) {
      const int neuron = kept_index(layer_.out, tile_, first_neuron_ + neuron_of(column));
      EACH(row, kRows) {
        const int n = row * Columns + column, sample = tile_.first + sample_of(n);
        if (neuron < 0 || sample_of(n) >= tile_.rows) continue;
        write(n, Offset(sample) * layer_.out.size + neuron, poison_of(layer_, sample, neuron));
      }
    }
  }

 private:
  static constexpr int kFirstWeight = Sides * kTile, kLines = kFirstWeight + kNeurons;
  static_assert(kLines <= kThreads && kLines % kWarps == 0);

  struct Memory {
    alignas(16) float slab[kLines][kSlab + 4];  // the padding puts neighbouring lines in different banks
    const float* source[kLines];
  };

  template <int Width>
  DEVICE Pack<Width> read(int line, int at) const {
    return load<Width>(&memory_.slab[line][at]);
  }

  DEVICE int sample_of(int n) const { return n / Columns * kDown + down_; }
  DEVICE int neuron_of(int n) const { return n % Columns * kAcross + across_; }

  const Layer layer_;
  Memory& memory_;
  Tile tile_;
  int first_neuron_, down_, across_;
};

}  // namespace lipnets::cuda
