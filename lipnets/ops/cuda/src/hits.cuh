// How the Lp kernels skip. An input's range over a tile bounds all 32 distances to a weight at once, and the pair
// is a hit if that bound is above a cutoff. A warp tests a chunk of weights, lists the hits in shared memory,
// and then works through the list eight at a time, so that no lane idles however the hits fall.
#pragma once

#include "device.cuh"

namespace lipnets::cuda {

constexpr int kLpThreads = 512, kLpWarps = kLpThreads / kWarp;  // of a dense layer, as LP_THREADS in launches.py
constexpr int kChunk = 256, kHeld = kChunk / kWarp;             // weights of a warp, and of a lane
constexpr int kSparseHeld = 4;                                  // since a common fan-in is 128
constexpr int kShare = 8;                                       // a lane's samples; four lanes share a hit
constexpr int kAbreast = kWarp * kShare / kTile;                // hits that a warp takes at once

using Share = float[kShare];

struct alignas(8) Hit {
  int row;  // the input in the forward pass, the neuron in the backward pass
  float w;
};

// A block's lists take 32 KB. One byte more would halve the L1 cache of a T4.
using HitList = Hit[kChunk];

// A range is (high, low). That of a dropped input is (-inf, inf), which no cutoff lets through.
DEVICE float reach(const Pack<2>& range, float w) { return fmaxf(range.at[0] - w, w - range.at[1]); }

// Reads a lane's share from rows of kTile samples. Neighbouring hits take their halves in opposite order:
// they then use different banks, and the first step of `fold` needs no selection.
class Rows {
 public:
  DEVICE explicit Rows(const float* first) : halves_{first + lane() % 8 * 4, first + (lane() % 8 ^ 4) * 4} {}

  DEVICE void read(int row, Share& share) const {
    EACH(half, 2) {
      const Pack<4> pack = load<4>(halves_[half] + Offset(row) * kTile);
      EACH(i, 4) share[4 * half + i] = pack.at[i];
    }
  }

 private:
  const float* halves_[2];
};

// The sample that `fold` gives to this lane.
DEVICE int own_sample() { return lane() % 8 * 4 + lane() / 8; }

// Combines each sample's values over the lanes that hold it, in a fixed order.
template <class Combine>
DEVICE float fold(const Share& share, Combine combine) {
  float values[4];
  EACH(i, 4) values[i] = combine(share[i], __shfl_xor_sync(kAllLanes, share[4 + i], 4));
  EACH(step, 2) {
    const int half = 2 >> step;
    const bool upper = lane() & 8 * half;
    EACH(i, half) {
      const float kept = upper ? values[half + i] : values[i], sent = upper ? values[i] : values[half + i];
      values[i] = combine(kept, __shfl_xor_sync(kAllLanes, sent, 8 * half));
    }
  }
  return values[0];
}

DEVICE float fold_sum(const Share& share) {
  return fold(share, [](float a, float b) { return a + b; });
}

// Undoes `fold`: from a value for each lane's own sample to the values of its share.
DEVICE void spread(float value, Share& share) {
  EACH(i, kShare) share[i] = __shfl_sync(kAllLanes, value, (lane() % 8 ^ (i & 4)) + i % 4 * 8);
}

// One weight of a chunk. Its two steps are in assembly: C++ makes a branch of each, at twice the instructions.
struct Candidate {
  static constexpr unsigned kMiss = 1;
  int row;
  float w, bound, cutoff;
  unsigned slot = kMiss;  // its address in shared memory

  // The warp's hits go to the address `end`, in the order of their lanes.
  DEVICE void append(unsigned& end) {
    asm volatile(
        "{\n .reg .pred %%hit;\n .reg .b32 %%hits, %%before;\n"
        " setp.gt.f32 %%hit, %2, %3;\n"
        " vote.sync.ballot.b32 %%hits, %%hit, -1;\n"
        " and.b32 %%before, %%hits, %4;\n"
        " popc.b32 %%before, %%before;\n"
        " @%%hit mad.lo.u32 %0, %%before, 8, %1;\n"
        " @%%hit st.shared.v2.b32 [%0], {%5, %6};\n"
        " popc.b32 %%hits, %%hits;\n"
        " mad.lo.u32 %1, %%hits, 8, %1;\n }"
        : "+r"(slot), "+r"(end)
        : "f"(bound), "f"(cutoff), "r"((1u << lane()) - 1), "r"(row), "r"(__float_as_uint(w))
        : "memory");
  }

  // For a hit, subtracts what now stands in the list in place of its weight.
  DEVICE void subtract_from(float& sum) const {
    asm volatile(
        "{\n .reg .pred %%hit;\n .reg .f32 %%term;\n"
        " setp.ne.u32 %%hit, %1, %2;\n"
        " @%%hit ld.shared.f32 %%term, [%1+4];\n"
        " @%%hit sub.rn.f32 %0, %0, %%term;\n }"
        : "+f"(sum)
        : "r"(slot), "n"(kMiss)
        : "memory");
  }
};

// Lists the hits of a chunk, of which this lane holds every 32nd weight, and returns their number.
// Its last round is filled up with `blank`, a row of zeros.
template <int Held>
DEVICE int list_hits(HitList& list, Candidate (&held)[Held], int blank) {
  const unsigned start = __cvta_generic_to_shared(list);
  unsigned end = start;
  EACH(i, Held) held[i].append(end);
  const int count = (end - start) / sizeof(Hit);
  if (lane() < (-count & (kAbreast - 1))) list[count + lane()] = {blank, 0};
  __syncwarp();
  return count;
}

// Calls `visit(entry)` with this lane's entry of each round of hits.
template <class Visit>
DEVICE void visit_hits(HitList& list, int count, Visit visit) {
  Hit* entry = list + lane() / 4;
#pragma unroll 1
  for (int left = count; left > 0; left -= kAbreast, entry += kAbreast) visit(*entry);
  __syncwarp();
}

}  // namespace lipnets::cuda
