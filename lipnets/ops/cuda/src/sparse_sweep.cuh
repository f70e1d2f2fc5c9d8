// The loop of the sort kernels in a sparse layer, with the members of `Sweep`. A warp takes one neuron and one tile.
// Its lanes are the samples, so each connection reads one whole row of the tile.
#pragma once

#include "lp_forward.cuh"
#include "sweep.cuh"

namespace lipnets::cuda {

template <int Sides>
class SparseSweep : public Metric<Sides> {
 public:
  static constexpr int kOutputs = 1;

  // Each side is arranged as `Tiles::x`. `ranges`, if given, tells which inputs are dropped.
  DEVICE SparseSweep(const Layer& layer, const Samples& x, const float* ranges = nullptr)
      : layer_(layer), memory_(shared<Memory[kWarps]>()[threadIdx.x / kWarp]) {
    const auto [index, position] = place_of_warp<true>(layer);
    tile_ = nth_tile(layer, index);
    neuron_ = kept_index(layer.out, tile_, position);
    EACH(side, Sides) x_[side] = Tiles{x.side[side]}.rows(index, layer.in.size) + lane();
    ranges_ = ranges ? Tiles{nullptr, ranges}.range(index, layer.in.size, 0) : nullptr;
  }

  DEVICE const Layer& layer() const { return layer_; }

  DEVICE int slabs() const { return neuron_ < 0 ? 0 : ceil_div(layer_.in.kept, kSlab); }

  // Calls `visit(slab)` with each slab of connections in shared memory. Absent and dropped ones read the row of
  // zeros with a weight of 0, so their distance is 0.
  template <class Visit>
  DEVICE void run(Visit visit) const {
#pragma unroll 1
    for (int slab = 0; slab < slabs(); ++slab) {
      const int column = slab * kSlab + lane();
      const Offset at = Offset(neuron_) * layer_.in.kept + column;
      const Hit blank = {layer_.in.size, 0};
      Hit connection = blank;
      if (column < layer_.in.kept) {
        connection = {__ldg(layer_.index + at), __ldg(layer_.w + at)};
        if (ranges_ && __ldg(ranges_ + 2 * Offset(connection.row)) == -infinity()) connection = blank;
      }
      __syncwarp();
      memory_.slab[lane()] = connection;
      __syncwarp();
      visit(slab);
    }
  }

  DEVICE void raise(float (&largest)[kOutputs]) const {
    scan([&](int, float difference) { largest[0] = fmaxf(largest[0], this->distance(difference)); });
  }

  DEVICE void mark(const float (&floors)[kOutputs], unsigned (&hits)[kOutputs]) const {
    hits[0] = 0;
    scan([&](int at, float difference) {
      memory_.differences[at][lane()] = difference;
      this->compare(difference, floors[0], hits[0]);
    });
  }

  // Only after `mark`. The lanes ask for different connections, so reading x again would not be coalesced.
  DEVICE float difference(int, int at) const { return memory_.differences[at][lane()]; }

  DEVICE int input(int position) const { return position; }

  template <class Write>
  DEVICE void store(Write write) const {
    const int sample = tile_.first + lane();
    if (neuron_ < 0 || lane() >= tile_.rows) return;
    write(0, Offset(sample) * layer_.out.size + neuron_, poison_of(layer_, sample, neuron_));
  }

 private:
  static constexpr int kAhead = 16 / Sides;  // connections whose loads are in flight together

  struct Memory {
    Hit slab[kSlab];
    float differences[kSlab][kWarp];
  };

  template <class Use>
  DEVICE void scan(Use use) const {
#pragma unroll 1
    for (int first = 0; first < kSlab; first += kAhead) {
      float d[kAhead];
      EACH(i, kAhead) {
        const Hit connection = memory_.slab[first + i];
        float ends[Sides];
        EACH(side, Sides) ends[side] = __ldg(x_[side] + Offset(connection.row) * kTile);
        d[i] = this->subtract(ends[0], ends[Sides - 1], connection.w);
      }
      EACH(i, kAhead) use(first + i, d[i]);
    }
  }

  const Layer layer_;
  Memory& memory_;
  const float *x_[Sides], *ranges_;
  Tile tile_;
  int neuron_;
};

}  // namespace lipnets::cuda
