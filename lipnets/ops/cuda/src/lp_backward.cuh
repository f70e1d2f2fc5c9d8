// The gradients of the Lp distance. A block keeps a patch of w and dw in registers, a chunk of neurons by a strip
// of inputs, while the tiles pass by. So w is read once and dw written once, each sum has one writer and a fixed
// order, and each slope is computed once for both gradients.
#pragma once

#include "lp_forward.cuh"

namespace lipnets::cuda {

constexpr int kStrip = kWarp, kColumns = kStrip / kLpWarps;  // inputs of a block, and of a warp

// What the forward pass saved. A pull is a factor times the gradient of its output.
struct Pulls {
  const float *scales, *pulls, *cutoffs;
};

union BackwardMemory {
  HitList lists[kLpWarps];
  float turned[kChunk][kStrip];

  // Each row has its own order, which spreads a column over all banks without padding.
  DEVICE float& patch(int row, int column) { return turned[row][column ^ (row & (kStrip - 1))]; }
};

// One input against its hits in one tile. Returns dx for the own sample, and leaves -dw in place of each weight.
template <class Power>
DEVICE float pull_column(const Power& power, HitList& list, int count, const Share& x, const Rows& scales,
                         const Rows& pulls) {
  Share dx = {};
  visit_hits(list, count, [&](Hit& entry) {
    const Hit hit = entry;
    Share d, scale, pull, slope;
    scales.read(hit.row, scale), pulls.read(hit.row, pull);
    EACH(i, kShare) d[i] = x[i] - hit.w;
    power.slope(d, scale, slope);
    float total = 0;
    EACH(i, kShare) dx[i] = fmaf(slope[i], pull[i], dx[i]), total = fmaf(slope[i], pull[i], total);
    EACH(step, 2) total += __shfl_xor_sync(kAllLanes, total, 1 << step);
    if (lane() % 4 == 0) entry.w = total;
  });
  return fold_sum(dx);
}

// The backward pass over one tile.
class TilePass {
 public:
  DEVICE TilePass(const Layer& layer, const Tiles& tiles, const Pulls& saved, int tile)
      : d_out_(layer.out.size),
        x_(tiles.rows(tile, layer.in.size)),
        scales_(saved.scales + Offset(tile) * (d_out_ + 1) * kTile),
        pulls_(saved.pulls + Offset(tile) * (d_out_ + 1) * kTile) {}

  // One input against a chunk of its weights. Returns dx for the own sample, and adds dw to `sums`.
  template <int Held>
  DEVICE float pull(float p, int input, HitList& list, Candidate (&held)[Held], float (&sums)[Held]) const {
    const int hits = list_hits(list, held, d_out_);
    Share samples;
    x_.read(input, samples);
    float pulled;
    with_power(p, [&](const auto power) { pulled = pull_column(power, list, hits, samples, scales_, pulls_); });
    EACH(i, Held) held[i].subtract_from(sums[i]);
    __syncwarp();
    return pulled;
  }

 private:
  const int d_out_;
  const Rows x_, scales_, pulls_;
};

// `dx` is [splits, tiles, d_in, kTile] and `dw` [copies, d_out, d_in], each to be summed, or null. A block takes one
// strip, every splits-th chunk and every copies-th tile. At p = inf no cutoff was lowered, so both are 0.
DEVICE void lp_backward(const Layer& layer, int splits, int copies, const Tiles& tiles, float p, const Pulls& saved,
                        float* dx, float* dw) {
  BackwardMemory& memory = shared<BackwardMemory>();
  const int d_in = layer.in.size, d_out = layer.out.size, count = count_tiles(layer), warp = threadIdx.x / kWarp;
  const int strips = ceil_div(d_in, kStrip), left = blockIdx.x % strips * kStrip;
  const int split = blockIdx.x / strips % splits, copy = blockIdx.x / strips / splits;

#pragma unroll 1
  for (int first = split * kChunk; first < d_out; first += splits * kChunk) {
    // Memory is read and written along rows, and the patch is turned in shared memory.
    const auto each_entry = [&](auto use) {
#pragma unroll 4
      for (int row = warp; row < kChunk; row += kLpWarps) {
        const bool exists = first + row < d_out && left + lane() < d_in;
        use(memory.patch(row, lane()), exists, Offset(first + row) * d_in + left + lane());
      }
    };
    each_entry([&](float& entry, bool exists, Offset at) { entry = exists ? __ldg(layer.w + at) : 0; });
    __syncthreads();
    float w[kColumns][kHeld], sums[kColumns][kHeld] = {};
    EACH(column, kColumns) EACH(i, kHeld) w[column][i] = memory.patch(i * kWarp + lane(), warp * kColumns + column);

#pragma unroll 1
    for (int tile = copy; tile < count; tile += copies) {
      __syncthreads();  // also keeps the warps on one tile, whose rows then come from the L1 cache
      const TilePass pass(layer, tiles, saved, tile);
      const float* cutoffs = saved.cutoffs + Offset(tile) * whole_chunks(d_out) + first + lane();

      EACH(column, kColumns) {
        const int input = left + warp * kColumns + column;
        const Pack<2> range = load<2>(tiles.range(tile, d_in, input));
        float pulled = 0;
        if (range.at[0] >= range.at[1]) {
          Candidate held[kHeld];
          EACH(i, kHeld) {
            held[i] = {first + lane() + i * kWarp, w[column][i], reach(range, w[column][i]), cutoffs[i * kWarp]};
          }
          pulled = pass.pull(p, input, memory.lists[warp], held, sums[column]);
        }
        if (!dx || input >= d_in) continue;
        float& entry = dx[((Offset(split) * count + tile) * d_in + input) * kTile + own_sample()];
        entry = first < splits * kChunk ? pulled : entry + pulled;
      }
    }

    __syncthreads();
    if (!dw) continue;
    EACH(column, kColumns) EACH(i, kHeld) memory.patch(i * kWarp + lane(), warp * kColumns + column) = sums[column][i];
    __syncthreads();
    each_entry([&](float& entry, bool exists, Offset at) {
      if (exists) dw[Offset(copy) * d_out * d_in + at] = entry;
    });
  }
}

// A sparse layer's connections, sorted by their input.
struct Readers {
  const int* starts;   // [d_in + 1]: where each input's connections begin
  const int* neurons;  // [connections]
  const float* w;      // [connections]
};

// A warp takes one input, all its connections, and every copies-th tile, so here too each sum has one writer.
// `dx` is [tiles, d_in, kTile], or null. `dw` is [copies, connections] in the readers' order, to be summed, or null.
DEVICE void sparse_lp_backward(const Layer& layer, int copies, const Tiles& tiles, const Readers& readers, float p,
                               const Pulls& saved, float* dx, float* dw) {
  const int d_in = layer.in.size, d_out = layer.out.size, count = count_tiles(layer), warp = threadIdx.x / kWarp;
  const int blocks = ceil_div(d_in, kWarps), input = blockIdx.x % blocks * kWarps + warp, copy = blockIdx.x / blocks;
  if (input >= d_in) return;
  const int begin = readers.starts[input], end = readers.starts[input + 1];

#pragma unroll 1
  for (int first = begin; first < max(end, begin + 1); first += kSparseHeld * kWarp) {  // an unread input has a dx too
    const auto exists = [&](int i) { return first + i * kWarp + lane() < end; };
    const Offset own = first + lane();
    int neurons[kSparseHeld] = {};
    float w[kSparseHeld] = {}, sums[kSparseHeld] = {};
    EACH(i, kSparseHeld) {
      if (exists(i)) neurons[i] = readers.neurons[own + i * kWarp], w[i] = readers.w[own + i * kWarp];
    }

#pragma unroll 1
    for (int tile = copy; tile < count; tile += copies) {
      const Pack<2> range = load<2>(tiles.range(tile, d_in, input));
      const float* cutoffs = saved.cutoffs + Offset(tile) * whole_chunks(d_out);
      float pulled = 0;
      if (range.at[0] >= range.at[1]) {
        Candidate held[kSparseHeld];
        EACH(i, kSparseHeld) held[i] = {neurons[i], w[i], reach(range, w[i]), cutoffs[neurons[i]]};
        EACH(i, kSparseHeld) if (!exists(i)) held[i].cutoff = infinity();
        pulled = TilePass(layer, tiles, saved, tile).pull(p, input, shared<HitList[kWarps]>()[warp], held, sums);
      }
      if (!dx) continue;
      float& entry = dx[(Offset(tile) * d_in + input) * kTile + own_sample()];
      entry = first == begin ? pulled : entry + pulled;
    }

    if (dw) EACH(i, kSparseHeld) if (exists(i)) dw[Offset(copy) * d_out * layer.in.kept + own + i * kWarp] = sums[i];
  }
}

}  // namespace lipnets::cuda
