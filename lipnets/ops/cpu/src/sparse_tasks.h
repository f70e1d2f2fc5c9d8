// How the work of a sparse layer is dealt out. A task is one tile and a block of neurons. Its worker
// transposes the tile into memory of its own, where reading a listed input is loading one row of lanes.
#pragma once

#include "tile.h"

namespace lipnets {
namespace {

constexpr Index kLineWords = 16;      // in a cache line of 64 bytes
constexpr Index kChunk = kLineWords;  // neurons whose outputs are transposed together: one line of each row

// One worker's copy of a tile, and of a chunk's lists. It is aligned, so that workers share no cache
// line.
class alignas(64) SparseTile {
 public:
  SparseTile(Workers& workers, const Layer& layer, const float* x, const float* upper = nullptr)
      : layer_(layer),
        ends_{x, upper},
        lanes_{x ? allocate<Lanes>(workers, round_up(layer.d_in, kWidth)) : nullptr,
               upper ? allocate<Lanes>(workers, round_up(layer.d_in, kWidth)) : nullptr},
        zeros_(allocate_zeros(workers, layer.d_in)),
        inputs_(allocate<int32_t>(workers, kChunk * round_up(layer.fan_in, kWidth))),
        places_(count_to(workers, layer.fan_in)) {}

  void pack(Index t) {
    if (t == packed_) return;
    packed_ = t, poison_ = Lanes::all(0);
    for (int end = 0; end < 2 && ends_[end]; ++end) {
      Rows rows(ends_[end], layer_.d_in, rows_of(layer_, t));
      set_aside_bad_rows(rows, layer_.d_in, zeros_, poison_);
      rows_to_lanes(rows, layer_.d_in, lanes_[end]);
    }
  }

  // Neuron o at the tile's points, or at its boxes' nearest (side 0) or farthest points. Valid until the
  // next chunk.
  template <bool Box = false> INLINE Neuron<Box, true> neuron(Index o, int side = 0) {
    const Index size = layer_.fan_in;
    const int32_t* const index = layer_.index + o * size;
    int32_t* const inputs = inputs_ + o % kChunk * round_up(size, kWidth);
    const IntVec last = splat_int(int32_t(layer_.d_in - 1));
    for (Index j = 0; j < size; j += kWidth)
      store(inputs + j, (Vec)min(max((IntVec)load_first(index + j, size - j), IntVec{}), last));
    return {lanes_[side], lanes_[1 - side], layer_.w + o * size, inputs};
  }

  const Lanes* lanes() const { return lanes_[0]; }
  List places() const { return {places_, layer_.fan_in}; }
  const Lanes& poison() const { return poison_; }  // NaN for the samples that were not finite, else 0

 private:
  const Layer& layer_;
  const float* ends_[2];
  Lanes* lanes_[2];
  const float* zeros_;
  int32_t* inputs_;
  const int32_t* places_;
  Index packed_ = -1;
  Lanes poison_ = {};
};

// The rows of a tile lie far apart, and the processor does not foresee a walk down them.
INLINE void prefetch_column(const float* column, Index stride, Span rows) {
  for (Index row = rows.first; row < rows.first + rows.size; ++row) prefetch(column + row * stride);
}

// Equal blocks of whole chunks, at most `wanted` of them. Each block transposes the tile again, which costs
// about one visit for each input. So a block has at least `visits` places for each input.
Index block_size(const Layer& layer, Index wanted, Index visits) {
  const Index blocks = max<Index>(1, min(wanted, layer.d_out * layer.fan_in / (visits * layer.d_in)));
  return round_up(ceil_div(layer.d_out, blocks), kChunk);
}

// Fills the `Sides` matrices y. Each worker has a `make()`, with `start(tile)` and `run(neurons, out)`,
// where `out` is [Sides][kChunk].
template <int Sides, class Make>
void sparse_forward(Workers& workers, const Layer& layer, float* const* y, Make make) {
  auto* passes = per_worker(workers, make);
  const Index tiles = count_tiles(layer),
              wanted = workers.count() > 1 ? ceil_div(4 * workers.count(), tiles) : 1;
  const Index size = block_size(layer, wanted, 8), blocks = ceil_div(layer.d_out, size);
  parallel(workers, tiles * blocks, [&](Index i, int worker) {
    const Index t = i / blocks;
    const Span block = nth_span(i % blocks, size, layer.d_out);
    passes[worker].start(t);
    for (Index chunk = 0; chunk * kChunk < block.size; ++chunk) {
      const Span neurons = nth_span(block.first / kChunk + chunk, kChunk, layer.d_out);
      Lanes out[Sides][kChunk];
      for (int side = 0; side < Sides; ++side)
        prefetch_column(y[side] + neurons.first, layer.d_out, rows_of(layer, t));
      passes[worker].run(neurons, out);
      for (int side = 0; side < Sides; ++side)
        lanes_to_rows(out[side], neurons.size, y[side] + neurons.first, layer.d_out, rows_of(layer, t));
    }
  });
}

// to[i] += parts[0][i] + parts[1][i] + ..., from left to right.
void add_in_order(float* to, Index size, const float* parts, Index count, Index stride) {
  for (Index i = 0; i < size; i += kWidth) {
    Vec sum = load_first(to + i, size - i);
    for (Index part = 0; part < count; ++part) sum += load_first(parts + part * stride + i, size - i);
    store_first(to + i, sum, size - i);
  }
}

constexpr Index kWaveFloats = 1 << 20;  // 4 MB of partial sums stay in the L3 cache
constexpr Index kAddSpan = 1 << 13;     // floats that one task adds up: 32 KB of each part

// Each worker has a `make()`, with `start(tile)` and `run(neurons, g, dx, dw)`, which adds to the tile's dx
// and to the neuron's row of dw. Either may be null.
//
// dx is a sum over neurons and dw one over tiles, so tasks write partial sums, which are then added in order.
// The blocks depend on the shapes alone, so the number of threads changes no bit. It only sets how many tiles
// go in one wave, and so the memory for their sums.
template <class Make>
void sparse_backward(Workers& workers, const Layer& layer, const Gradients& to, Make make) {
  const Index tiles = count_tiles(layer), d_in = layer.d_in, weights = layer.d_out * layer.fan_in;
  const Index size = block_size(layer, ceil_div(64, tiles), 64), blocks = ceil_div(layer.d_out, size);
  const Index wave = min(tiles, round_up(ceil_div(kWaveFloats, weights), workers.count()));
  // The first block of a tile writes to dx itself, and the first tile to dw.
  float* const dx_parts = allocate<float>(workers, to.dx ? wave * (blocks - 1) * kTile * d_in : 0);
  float* const dw_parts = allocate<float>(workers, to.dw ? min(wave, tiles - 1) * weights : 0);
  auto* passes = per_worker(workers, make);
  Lanes** dx_lanes = per_worker(workers, [&] { return to.dx ? allocate<Lanes>(workers, d_in) : nullptr; });

  for (Index first = 0; first < tiles; first += wave) {
    const Index count = min(wave, tiles - first), direct = first == 0;
    parallel(workers, count * blocks, [&](Index i, int worker) {
      const Index slot = i / blocks, b = i % blocks, t = first + slot;
      const Span rows = rows_of(layer, t), block = nth_span(b, size, layer.d_out);
      Lanes* const dx = dx_lanes[worker];
      float* const dw = to.dw && t > 0 ? dw_parts + (slot - direct) * weights : to.dw;
      if (dx) std::memset(dx, 0, d_in * sizeof(Lanes));
      passes[worker].start(t);
      for (Index chunk = 0; chunk * kChunk < block.size; ++chunk) {
        const Span neurons = nth_span(block.first / kChunk + chunk, kChunk, layer.d_out);
        Lanes g[kChunk];
        cotangents_to_lanes(layer, to.g, rows, neurons, g);
        if (dw)
          std::memset(dw + neurons.first * layer.fan_in, 0, neurons.size * layer.fan_in * sizeof(float));
        if (neurons.first + kChunk < layer.d_out)
          prefetch_column(to.g + neurons.first + kChunk, layer.d_out, rows);
        passes[worker].run(neurons, g, dx, dw);
      }
      if (dx && b == 0) lanes_to_rows(dx, d_in, to.dx, d_in, rows);
      if (dx && b > 0)
        lanes_to_rows(dx, d_in, dx_parts + (slot * (blocks - 1) + b - 1) * kTile * d_in, d_in,
                      {0, rows.size});
    });
    const Index dx_tasks = to.dx && blocks > 1 ? count : 0,
                dw_tasks = to.dw && count > direct ? ceil_div(weights, kAddSpan) : 0;
    parallel(workers, dx_tasks + dw_tasks, [&](Index i, int) {
      if (i < dx_tasks) {
        const Span rows = rows_of(layer, first + i);
        add_in_order(to.dx + rows.first * d_in, rows.size * d_in, dx_parts + i * (blocks - 1) * kTile * d_in,
                     blocks - 1, kTile * d_in);
      } else {
        const Span some = nth_span(i - dx_tasks, kAddSpan, weights);
        add_in_order(to.dw + some.first, some.size, dw_parts + some.first, count - direct, weights);
      }
    });
  }
}

}  // namespace
}  // namespace lipnets
