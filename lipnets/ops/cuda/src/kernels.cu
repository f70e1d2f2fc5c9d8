// The kernels that launches.py launches. Each takes the sizes, then its operands, then its results.
// An array that is absent or not wanted is null. NVRTC compiles this file, so it has no standard headers.
#include "lp_backward.cuh"
#include "sort.cuh"
#include "sparse_sweep.cuh"

using namespace lipnets::cuda;

#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)

KERNEL(kLpThreads, 1)
lp_values(Sizes n, const float* x, const float* ranges, const float* w, const float* p, const int* keep_out,
          const float* poison, float* y, float* scales, float* factors, float* cutoffs) {
  if (!is_finite(p)) return;
  lp_forward<false>(make_layer(n, w, poison, nullptr, keep_out), {x, ranges}, *p, y, scales, factors, cutoffs);
}

KERNEL(kLpThreads, 1)
lp_gradients(Sizes n, const float* x, const float* ranges, const float* w, const float* p, const float* scales,
             const float* pulls, const float* cutoffs, float* dx, float* dw) {
  lp_backward(make_layer(n, w), n.splits, n.copies, {x, ranges}, *p, {scales, pulls, cutoffs}, dx, dw);
}

// `winners` is [ranks, batch, d_out].
KERNEL(kThreads, 3)
max_values(Sizes n, const float* x, const float* w, const float* p, const int* keep_in, const int* keep_out,
           const float* poison, float* y, int* winners) {
  if (!is_finite(p)) maximum(MaxSweep<1>(make_layer(n, w, poison, keep_in, keep_out), {{x}}), y, winners);
}

KERNEL(kThreads, 3) top_values(Sizes n, const float* x, const float* w, const float* c, const float* poison, float* y) {
  weighted_top<false>(TopSweep<1, false>(make_layer(n, w, poison), {{x}}), c, n.ranks, y, nullptr);
}

KERNEL(kThreads, 3)
named_values(Sizes n, const float* x, const float* w, const float* c, const float* poison, float* y, int* winners) {
  weighted_top<true>(TopSweep<1, true>(make_layer(n, w, poison), {{x}}), c, n.ranks, y, winners);
}

// One side of the bounds each: see `Samples`.
KERNEL(kThreads, 3)
max_reach(Sizes n, const float* a, const float* b, const float* w, const float*, const float* poison, float* y) {
  maximum(MaxSweep<2>(make_layer(n, w, poison), {{a, b}}), y, nullptr);
}

KERNEL(kThreads, 3)
top_reach(Sizes n, const float* a, const float* b, const float* w, const float* c, const float* poison, float* y) {
  weighted_top<false>(TopSweep<2, false>(make_layer(n, w, poison), {{a, b}}), c, n.ranks, y, nullptr);
}

KERNEL(kThreads, 3)
named_reach(Sizes n, const float* a, const float* b, const float* w, const float* c, const float* poison, float* y) {
  weighted_top<true>(TopSweep<2, true>(make_layer(n, w, poison), {{a, b}}), c, n.ranks, y, nullptr);
}

// These two serve sparse layers too. `n.d_in` is the length of a row of their result.
KERNEL(kThreads, 3)
scatter_dx(Sizes n, const float* p, const float* c, const int* winners, const float* g, const int* index, float* dx) {
  if (!is_finite(p)) scatter(make_sparse_layer(n, nullptr, index), c, n.ranks, winners, g, dx, false);
}

KERNEL(kThreads, 3) scatter_dw(Sizes n, const float* p, const float* c, const int* winners, const float* g, float* dw) {
  if (!is_finite(p)) scatter(make_layer(n, nullptr), c, n.ranks, winners, g, dw, true);
}

// The same for sparse layers, whose samples always come in tiles. They wait for scattered rows, so they get
// fewer registers, and more warps take turns.
#define SPARSE_KERNEL KERNEL(kThreads, 5)

SPARSE_KERNEL
sparse_lp_values(Sizes n, const float* x, const float* ranges, const float* w, const int* index, const float* p,
                 const int* keep_out, const float* poison, float* y, float* scales, float* factors, float* cutoffs) {
  if (!is_finite(p)) return;
  lp_forward<true>(make_sparse_layer(n, w, index, poison, keep_out), {x, ranges}, *p, y, scales, factors, cutoffs);
}

KERNEL(kThreads, 4)
sparse_lp_gradients(Sizes n, const float* x, const float* ranges, const int* starts, const int* neurons, const float* w,
                    const float* p, const float* scales, const float* pulls, const float* cutoffs, float* dx,
                    float* dw) {
  const Readers readers = {starts, neurons, w};
  sparse_lp_backward(make_layer(n, nullptr), n.copies, {x, ranges}, readers, *p, {scales, pulls, cutoffs}, dx, dw);
}

SPARSE_KERNEL
sparse_max_values(Sizes n, const float* x, const float* ranges, const float* w, const int* index, const float* p,
                  const int* keep_out, const float* poison, float* y, int* winners) {
  if (is_finite(p)) return;
  maximum(SparseSweep<1>(make_sparse_layer(n, w, index, poison, keep_out), {{x}}, ranges), y, winners);
}

SPARSE_KERNEL
sparse_top_values(Sizes n, const float* x, const float* w, const int* index, const float* c, const float* poison,
                  float* y) {
  weighted_top<false>(SparseSweep<1>(make_sparse_layer(n, w, index, poison), {{x}}), c, n.ranks, y, nullptr);
}

SPARSE_KERNEL
sparse_named_values(Sizes n, const float* x, const float* w, const int* index, const float* c, const float* poison,
                    float* y, int* winners) {
  weighted_top<true>(SparseSweep<1>(make_sparse_layer(n, w, index, poison), {{x}}), c, n.ranks, y, winners);
}

SPARSE_KERNEL
sparse_max_reach(Sizes n, const float* a, const float* b, const float* w, const int* index, const float*,
                 const float* poison, float* y) {
  maximum(SparseSweep<2>(make_sparse_layer(n, w, index, poison), {{a, b}}), y, nullptr);
}

SPARSE_KERNEL
sparse_top_reach(Sizes n, const float* a, const float* b, const float* w, const int* index, const float* c,
                 const float* poison, float* y) {
  weighted_top<false>(SparseSweep<2>(make_sparse_layer(n, w, index, poison), {{a, b}}), c, n.ranks, y, nullptr);
}

SPARSE_KERNEL
sparse_named_reach(Sizes n, const float* a, const float* b, const float* w, const int* index, const float* c,
                   const float* poison, float* y) {
  weighted_top<true>(SparseSweep<2>(make_sparse_layer(n, w, index, poison), {{a, b}}), c, n.ranks, y, nullptr);
}
