// A tile is up to 32 samples of one group, transposed so that each input is one row of SIMD lanes.
// A weight is then a broadcast scalar, and a mask only a list of indices.
//
//    x: [batch, d_in]                     one tile: [d_in] of Lanes, drawn for kWidth = 16
//                                           lane 0 ........ 15 16 ........ 31   a lane is a sample
//   group -+- tile 0 (32 rows) ------->    +------------------+--------------+
//   (one   +- tile 1 (the rest)    input 0 |      part 0      |    part 1    |  a part is one Vec
//    mask)                         input 1 |                  |              |  \  a strip is 128 inputs;
//   group -+- tile 2                 ...   |                  |              |  /  a list names some
//          +- tile 3                       +------------------+--------------+
//                                           `--- a slice: kSlice parts -----'
//
// An inner loop holds a batch of kBatch vectors: a slice for each neuron of a quad, or all parts of a few
// listed inputs. A sparse neuron's list has places, and each place names an input and has a weight.
#pragma once

#include <new>

#include "simd.h"

namespace lipnets {
namespace {

template <class T> T* allocate(Workers& workers, Index count) {
  return static_cast<T*>(workers.allocate(count * sizeof(T)));
}

// One T for each worker, made by `make()`.
template <class Make> auto* per_worker(Workers& workers, Make make) {
  auto* all = allocate<decltype(make())>(workers, workers.count());
  for (int i = 0; i < workers.count(); ++i) new (all + i) auto(make());
  return all;
}

// Calls `task(i, worker)` in parallel. Tasks never add into the same number, so their order cannot matter.
template <class Task> void parallel(Workers& workers, Index tasks, const Task& task) {
  workers.run(
      tasks, [](const void* f, Index i, int worker) { (*static_cast<const Task*>(f))(i, worker); }, &task);
}

void fill(float* to, Index size, float value) {
  for (Index i = 0; i < size; ++i) to[i] = value;
}

void fill_gradients(const Layer& layer, const Gradients& to, float value) {
  if (to.dx) fill(to.dx, layer.batch * layer.d_in, value);
  if (to.dw) fill(to.dw, layer.d_out * layer.fan_in, value);
}

struct Span {
  Index first, size;
};
INLINE Span nth_span(Index i, Index size, Index total) { return {i * size, min(size, total - i * size)}; }

struct List {
  const int32_t* index;
  Index size;
  INLINE List nth(Index i, Index length) const {
    return {index + i * length, min(length, size - i * length)};
  }
};

// The Bits for the vector of places that starts at j. They may lie in an array of words.
INLINE Bits bits_at(const void* all, Index j) {
  Bits bits;
  std::memcpy(&bits, static_cast<const char*>(all) + j / kWidth * sizeof bits, sizeof bits);
  return bits;
}
INLINE void set_bits_at(void* all, Index j, Bits bits) {
  std::memcpy(static_cast<char*>(all) + j / kWidth * sizeof bits, &bits, sizeof bits);
}

// Subtracts consecutive `values` at the places below `size` that `bits` marks. `values` needs room for a
// vector past its end.
INLINE void subtract_listed(float* to, Index size, const void* bits, const float* values) {
  for (Index j = 0; j < size; j += kWidth) {
    const Bits marked = bits_at(bits, j);
    store_first(to + j, load_first(to + j, size - j) - spread(load(values), marked), size - j);
    values += __builtin_popcount(marked);
  }
}

// 0, 1, 2 and so on: the list of everything.
const int32_t* count_to(Workers& workers, Index size) {
  int32_t* all = allocate<int32_t>(workers, size);
  for (Index i = 0; i < size; ++i) all[i] = int32_t(i);
  return all;
}

// Appends `offset + j` for each j below `size` whose bit is set in `test(j)`, which covers a vector of them.
template <class Test> INLINE int32_t* append_where(int32_t* end, Index offset, Index size, Test test) {
  IntVec indices = int32_t(offset) + iota(LaneNumbers{});
  _Pragma("GCC unroll 2") for (Index j = 0; j < size; j += kWidth, indices += kWidth) end =
      append_lanes(end, indices, test(j));
  return end;
}

Index count_tiles(const Layer& layer) {
  return layer.batch / layer.group_size * ceil_div(layer.group_size, kTile) +
         ceil_div(layer.batch % layer.group_size, kTile);
}
Index group_of(const Layer& layer, Index tile) { return tile / ceil_div(layer.group_size, kTile); }
Span rows_of(const Layer& layer, Index tile) {
  const Span group = nth_span(group_of(layer, tile), layer.group_size, layer.batch);
  const Span rows = nth_span(tile % ceil_div(layer.group_size, kTile), kTile, group.size);
  return {group.first + rows.first, rows.size};
}

// Each group's survivors, as a byte per index. An index out of range selects nothing.
class Mask {
 public:
  Mask(Workers& workers, const Layer& layer, const int32_t* keep, Index kept, Index size)
      : layer_(layer), stride_(keep ? size : 0) {
    const Index groups = keep ? ceil_div(layer.batch, layer.group_size) : 1;
    bytes_ = allocate<uint8_t>(workers, groups * size);
    std::memset(bytes_, !keep, groups * size);
    for (Index group = 0; keep && group < groups; ++group)
      for (Index i = group * kept; i < (group + 1) * kept; ++i)
        if (0 <= keep[i] && keep[i] < size) bytes_[group * size + keep[i]] = 1;
  }
  const uint8_t* of_tile(Index tile) const { return bytes_ + group_of(layer_, tile) * stride_; }

 private:
  const Layer& layer_;
  Index stride_;
  uint8_t* bytes_;
};

struct Masks {
  Mask in, out;
  Masks(Workers& workers, const Layer& layer)
      : in(workers, layer, layer.keep_in, layer.kept_in, layer.d_in),
        out(workers, layer, layer.keep_out, layer.kept_out, layer.d_out) {}
};

// Where each lane's numbers start in a matrix. Spare lanes repeat the last row, which widens no range.
struct Rows {
  const float* start[kTile];
  Rows(const float* matrix, Index stride, Span rows) {
    for (Index i = 0; i < kTile; ++i) start[i] = matrix + (rows.first + min(i, rows.size - 1)) * stride;
  }
};

// `to` needs room for `columns` rounded up to the vector width.
void rows_to_lanes(const Rows& rows, Index columns, Lanes* to) {
  for (Index j = 0; j < columns; j += kWidth)
    for (int part = 0; part < kParts; ++part) {
      Vec block[kWidth];
      if (j + kWidth <= columns)
        EACH(i, kWidth) block[i] = load(rows.start[part * kWidth + i] + j);
      else
        EACH(i, kWidth) block[i] = load_first(rows.start[part * kWidth + i] + j, columns - j);
      transpose(block);
      EACH(i, kWidth) to[j + i][part] = block[i];
    }
}

void lanes_to_rows(const Lanes* from, Index columns, float* matrix, Index stride, Span rows) {
  for (Index j = 0; j < columns; j += kWidth)
    for (int part = 0; part * kWidth < rows.size; ++part) {
      float* const corner = matrix + (rows.first + part * kWidth) * stride + j;
      const Index height = rows.size - part * kWidth;
      if (j + kWidth <= columns && height >= kWidth) {
        Vec block[kWidth];
        EACH(i, kWidth) block[i] = from[j + i][part];
        transpose(block);
        EACH(i, kWidth) store(corner + i * stride, block[i]);
        continue;
      }
      Vec block[kWidth];
      EACH(i, kWidth) block[i] = from[min(j + i, columns - 1)][part];
      transpose(block);
      for (Index i = 0; i < min<Index>(kWidth, height); ++i)
        store_first(corner + i * stride, block[i], columns - j);
    }
}

// The cotangents of some neurons, with 0 in the spare lanes.
void cotangents_to_lanes(const Layer& layer, const float* g, Span rows, Span neurons, Lanes* to) {
  rows_to_lanes(Rows(g + neurons.first, layer.d_out, rows), neurons.size, to);
  for (int part = int(rows.size / kWidth); part < kParts; ++part) {
    const IntVec used = iota(LaneNumbers{}) < int32_t(rows.size - part * kWidth);
    for (Index o = 0; o < neurons.size; ++o) to[o][part] = used ? to[o][part] : Vec{};
  }
}

INLINE bool is_finite(const float* row, Index size) {
  IntVec largest = {};  // without its sign, a NaN's bits are above infinity's
  Index j = 0;
  _Pragma("GCC unroll 4") for (; j + kWidth <= size; j += kWidth) largest =
      max(largest, (IntVec)abs(load(row + j)));
  if (j < size) largest = max(largest, (IntVec)abs(load_first(row + j, size - j)));
  return at_least(splat(0x1.fffffep127f), (Vec)largest) == kAllLanes;
}

// The distance of a lane from a weight w is `max(above - w, w - below)`. With above = below = x that is
// |x - w|; with the ends of a box it is the farthest distance or, with the ends swapped, the nearest.
struct Tile {
  Index size;            // inputs, kept or not
  Lanes *above, *below;  // by input
  float *high, *low;     // the extremes of `above` and `below`; -inf and inf for dropped inputs and padding
  int32_t* kept;         // the kept inputs, rising
  Bits* kept_bits;       // the same, as a bit for each lane of each vector
  Index kept_count;
  Lanes poison;  // NaN for the samples that were not finite, else 0

  static Tile with_room(Workers& workers, Index size, Lanes* above = nullptr, Lanes* below = nullptr) {
    const Index padded = round_up(size, kWidth);
    if (!above) above = below = allocate<Lanes>(workers, padded);
    return {size,
            above,
            below,
            allocate<float>(workers, padded),
            allocate<float>(workers, padded),
            allocate<int32_t>(workers, padded),
            allocate<Bits>(workers, padded / kWidth),
            0,
            {}};
  }

  // Fills `high`, `low` and the lists of kept inputs.
  void measure(const Rows& above_rows, const Rows& below_rows, const uint8_t* keep) {
    int32_t* end = kept;
    for (Index j = 0; j < size; j += kWidth) {
      Vec largest = splat(-kInf), smallest = splat(kInf);
      for (int i = 0; i < kTile; ++i) {
        largest = max(largest, load_first(above_rows.start[i] + j, size - j));
        smallest = min(smallest, load_first(below_rows.start[i] + j, size - j));
      }
      float flags[kWidth] = {};
      for (Index i = 0; i < min<Index>(kWidth, size - j); ++i) flags[i] = keep[j + i];
      const Vec used = load(flags);
      store(high + j, used > 0 ? largest : splat(-kInf));
      store(low + j, used > 0 ? smallest : splat(kInf));
      kept_bits[j / kWidth] = at_least(used, splat(1));
      end = append_lanes(end, int32_t(j) + iota(LaneNumbers{}), kept_bits[j / kWidth]);
    }
    kept_count = end - kept;
  }

  // No lane is farther from w than this, at the inputs from j on. Rounding is monotone, so that is exact.
  INLINE Vec bound(Index j, Vec w) const { return max(load(high + j) - w, w - load(low + j)); }
};

// One neuron on one tile. At place j it reads input j, or `input[j]` if it is Listed.
template <bool Box, bool Listed> struct Neuron {
  const Lanes *above, *below;
  const float* w;
  const int32_t* input;

  INLINE Index input_at(Index j) const { return Listed ? input[j] : j; }
  INLINE Vec difference(Index j, int part) const { return above[input_at(j)][part] - w[j]; }
  INLINE Vec distance(Index j, int part) const {
    return Box ? max(difference(j, part), w[j] - below[input_at(j)][part]) : abs(difference(j, part));
  }
  INLINE Vec farther(Vec largest, Index j, int part) const {
    return Box ? max(largest, distance(j, part)) : max_abs(largest, difference(j, part));
  }
};

// Maxima and skipping hide a NaN. So rows that are not finite are replaced by `zeros`, and marked.
void set_aside_bad_rows(Rows& rows, Index size, const float* zeros, Lanes& poison) {
  for (int i = 0; i < kTile; ++i)
    if (!is_finite(rows.start[i], size)) rows.start[i] = zeros, poison[i / kWidth][i % kWidth] = kNan;
}

float* allocate_zeros(Workers& workers, Index size) {
  return static_cast<float*>(std::memset(allocate<float>(workers, size), 0, size * sizeof(float)));
}

const Tile* pack_points(Workers& workers, const Layer& layer, const Masks& masks, const float* x) {
  const float* zeros = allocate_zeros(workers, layer.d_in);
  Tile* tiles = allocate<Tile>(workers, count_tiles(layer));
  for (Index t = 0; t < count_tiles(layer); ++t) tiles[t] = Tile::with_room(workers, layer.d_in);
  parallel(workers, count_tiles(layer), [&](Index t, int) {
    Rows rows(x, layer.d_in, rows_of(layer, t));
    set_aside_bad_rows(rows, layer.d_in, zeros, tiles[t].poison);
    rows_to_lanes(rows, layer.d_in, tiles[t].above);
    tiles[t].measure(rows, rows, masks.in.of_tile(t));
  });
  return tiles;
}

// Two tiles for each 32 boxes: the nearest distances, then the farthest.
const Tile* pack_boxes(Workers& workers, const Layer& layer, const Masks& masks, const float* lower,
                       const float* upper) {
  const float* zeros = allocate_zeros(workers, layer.d_in);
  Tile* tiles = allocate<Tile>(workers, 2 * count_tiles(layer));
  for (Index t = 0; t < count_tiles(layer); ++t) {
    Lanes* lows = allocate<Lanes>(workers, round_up(layer.d_in, kWidth));
    Lanes* highs = allocate<Lanes>(workers, round_up(layer.d_in, kWidth));
    tiles[2 * t] = Tile::with_room(workers, layer.d_in, lows, highs);
    tiles[2 * t + 1] = Tile::with_room(workers, layer.d_in, highs, lows);
  }
  parallel(workers, count_tiles(layer), [&](Index t, int) {
    Tile &nearest = tiles[2 * t], &farthest = tiles[2 * t + 1];
    Rows lows(lower, layer.d_in, rows_of(layer, t)), highs(upper, layer.d_in, rows_of(layer, t));
    set_aside_bad_rows(lows, layer.d_in, zeros, nearest.poison);
    set_aside_bad_rows(highs, layer.d_in, zeros, nearest.poison);
    farthest.poison = nearest.poison;
    rows_to_lanes(lows, layer.d_in, nearest.above);
    rows_to_lanes(highs, layer.d_in, nearest.below);
    nearest.measure(lows, highs, masks.in.of_tile(t));
    farthest.measure(highs, lows, masks.in.of_tile(t));
  });
  return tiles;
}

// The most neurons in a forward task: enough to pay for bringing its tile into the cache.
constexpr Index kForwardNeurons = 256;

// Calls `task(tile, neurons, worker)`. Successive tasks share their weights, which so stay in the cache.
template <class Task>
void for_tiles_and_neurons(Workers& workers, const Layer& layer, Index tiles, const Task& task) {
  const Index blocks_wanted = ceil_div(8 * workers.count(), tiles);
  const Index size = min(kForwardNeurons, round_up(ceil_div(layer.d_out, blocks_wanted), 16));
  parallel(workers, ceil_div(layer.d_out, size) * tiles,
           [&](Index i, int worker) { task(i % tiles, nth_span(i / tiles, size, layer.d_out), worker); });
}

}  // namespace
}  // namespace lipnets
