// The interface between the glue (ffi.cc) and the kernels, which are compiled once per instruction set.
// Nothing here has a body: the linker could otherwise pick an AVX-512 copy for everyone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lipnets {

using Index = std::ptrdiff_t;

constexpr int kTile = 32;                     // samples that are computed together, one to a SIMD lane
constexpr int kLpSavedWords = 2 * kTile + 2;  // per tile and neuron; cpu/__init__.py allocates them
constexpr int kPlacesInWord = 8;  // a sparse neuron saves one more word for this many places in its list

constexpr Index kMostInputs = Index(1) << 28;  // of a layer, so that 32 bits can address a tile

// Threads and memory for one call.
class Workers {
 public:
  virtual int count() const = 0;
  // Calls `task(context, i, worker)` for each i below `tasks`, with denormals flushed, and waits for all.
  virtual void run(Index tasks, void (*task)(const void*, Index, int), const void* context) = 0;
  // Aligned to a cache line, not cleared, and freed when the call ends. Not for use inside a task.
  virtual void* allocate(std::size_t bytes) = 0;

 protected:
  ~Workers() = default;
};

// All sizes are positive and all arrays row-major.
struct Layer {
  Index batch, d_in, d_out;
  const float* w;        // [d_out, fan_in]
  Index fan_in;          // d_in, if the layer is dense
  const int32_t* index;  // as w, and clamped to [0, d_in) when read; null if the layer is dense
  Index group_size;
  const int32_t* keep_in;  // [groups, kept_in], or null for all
  Index kept_in;
  const int32_t* keep_out;  // [groups, kept_out], or null for all
  Index kept_out;
};

struct Gradients {
  const float* g;  // [batch, d_out]
  float* dx;       // [batch, d_in], or null
  float* dw;       // [d_out, fan_in], or null
};

struct Operations {
  Index (*lp_saved_words)(const Layer&);
  // `saved` is [tiles, d_out, lp_saved_words].
  void (*lp_forward)(Workers&, const Layer&, const float* x, float p, float* y, int32_t* saved);
  void (*lp_backward)(Workers&, const Layer&, const float* x, float p, const int32_t* saved,
                      const Gradients&);
  // `winners` is [tiles, d_out, k, kTile], or null when no backward pass follows.
  void (*sort_forward)(Workers&, const Layer&, const float* x, const float* c, int k, float* y,
                       int32_t* winners);
  void (*sort_backward)(Workers&, const Layer&, const float* c, int k, const int32_t* winners,
                        const Gradients&);
  void (*sort_bounds)(Workers&, const Layer&, const float* lower, const float* upper, const float* c, int k,
                      float* y_lower, float* y_upper);
};

struct Kernels {
  Index (*count_tiles)(const Layer&);
  Operations dense, sparse;
};

extern const Kernels kBaseline, kAvx2, kAvx512;

}  // namespace lipnets
