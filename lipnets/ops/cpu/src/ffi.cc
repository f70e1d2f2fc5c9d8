// The XLA FFI handlers of the `cpu` back end. ffi.py describes their operands, and makes their shapes agree.
#include "xla/ffi/api/ffi.h"

#include "workers.h"

namespace lipnets {
namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Matrix = ffi::BufferR2<ffi::F32>;
using Ints = ffi::Buffer<ffi::S32>;
using IntMatrix = ffi::BufferR2<ffi::S32>;
template <class T> using Out = ffi::Result<T>;

constexpr double kPairsPerThread = 1 << 19;  // less work than this is done before a thread wakes up

// An empty array stands for an absent one.
template <class Buffer> auto* data(const Buffer& buffer) {
  return buffer.element_count() ? buffer.typed_data() : nullptr;
}

Layer unmasked(const Matrix& x, const Matrix& w) {
  return {
      x.dimensions()[0], w.dimensions()[1], w.dimensions()[0], w.typed_data(), kTile, nullptr, 0, nullptr, 0};
}

Layer masked(const Matrix& x, const Matrix& w, const IntMatrix& keep_in, const IntMatrix& keep_out,
             int64_t group_size) {
  Layer layer = unmasked(x, w);
  layer.group_size = group_size;
  layer.keep_in = data(keep_in), layer.kept_in = keep_in.dimensions()[1];
  layer.keep_out = data(keep_out), layer.kept_out = keep_out.dimensions()[1];
  return layer;
}

// Calls `use(kernels, workers)`, after checking that `saved` has `words` for each tile and neuron.
template <class Use> ffi::Error run(ffi::ThreadPool pool, std::string_view isa, const Layer& layer,
                                    Index saved, Index words, Use use) {
  const Kernels* kernels = find_kernels(isa);
  if (!kernels) return ffi::Error::InvalidArgument("lipnets: this processor lacks " + std::string(isa));
  const Index tiles = kernels->count_tiles(layer);
  if (saved != tiles * layer.d_out * words)
    return ffi::Error::InvalidArgument("lipnets: wrong residual size");
  const double pairs = double(tiles) * kTile * layer.d_in * layer.d_out;
  const int threads = int(std::max(1.0, std::min(double(pool.num_threads()), pairs / kPairsPerThread)));
  try {
    PoolWorkers workers(threads, [&](std::function<void()> work) { pool.Schedule(std::move(work)); });
    use(*kernels, workers);
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "lipnets: out of memory. Use a smaller batch."};
  }
  return ffi::Error::Success();
}

ffi::Error lp_forward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w, Floats p,
                      IntMatrix keep_in, IntMatrix keep_out, Out<Floats> y, Out<Ints> saved,
                      int64_t group_size) {
  const Layer layer = masked(x, w, keep_in, keep_out, group_size);
  return run(pool, isa, layer, saved->element_count(), kLpSavedWords, [&](auto& kernels, auto& workers) {
    kernels.lp_forward(workers, layer, data(x), *data(p), data(*y), data(*saved));
  });
}

ffi::Error lp_backward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w, Floats p,
                       IntMatrix keep_in, IntMatrix keep_out, Ints saved, Floats g, Out<Floats> dx,
                       Out<Floats> dw, int64_t group_size) {
  const Layer layer = masked(x, w, keep_in, keep_out, group_size);
  return run(pool, isa, layer, saved.element_count(), kLpSavedWords, [&](auto& kernels, auto& workers) {
    kernels.lp_backward(workers, layer, data(x), *data(p), data(saved), {data(g), data(*dx), data(*dw)});
  });
}

ffi::Error sort_forward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w, Floats c,
                        Out<Floats> y, Out<Ints> saved) {
  const Layer layer = unmasked(x, w);
  const int k = int(c.element_count());
  return run(pool, isa, layer, saved->element_count(), data(*saved) ? k * kTile : 0,
             [&](auto& kernels, auto& workers) {
               kernels.sort_forward(workers, layer, data(x), data(c), k, data(*y), data(*saved));
             });
}

ffi::Error sort_backward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w, Floats c, Ints saved,
                         Floats g, Out<Floats> dx, Out<Floats> dw) {
  const Layer layer = unmasked(x, w);
  const int k = int(c.element_count());
  return run(pool, isa, layer, saved.element_count(), k * kTile, [&](auto& kernels, auto& workers) {
    kernels.sort_backward(workers, layer, data(c), k, data(saved), {data(g), data(*dx), data(*dw)});
  });
}

ffi::Error sort_bounds(ffi::ThreadPool pool, std::string_view isa, Matrix lower, Matrix upper, Matrix w,
                       Floats c, Out<Floats> y_lower, Out<Floats> y_upper) {
  const Layer layer = unmasked(lower, w);
  return run(pool, isa, layer, 0, 0, [&](auto& kernels, auto& workers) {
    kernels.sort_bounds(workers, layer, data(lower), data(upper), data(c), int(c.element_count()),
                        data(*y_lower), data(*y_upper));
  });
}

auto bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<std::string_view>("isa"); }
auto bind_lp() { return bind().Arg<Matrix>().Arg<Matrix>().Arg<Floats>().Arg<IntMatrix>().Arg<IntMatrix>(); }
auto bind_sort() { return bind().Arg<Matrix>().Arg<Matrix>().Arg<Floats>(); }

}  // namespace
}  // namespace lipnets

#pragma GCC visibility push(default)

using namespace lipnets;

// Raised together with INTERFACE_VERSION in ffi.py, so that a stale build is not used.
extern "C" int lipnets_interface_version() { return 1; }
extern "C" int lipnets_cpu_supports(const char* isa) { return find_kernels(isa) != nullptr; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(lipnets_cpu_lp_forward, lp_forward,
                              bind_lp().Ret<Floats>().Ret<Ints>().Attr<int64_t>("group_size"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    lipnets_cpu_lp_backward, lp_backward,
    bind_lp().Arg<Ints>().Arg<Floats>().Ret<Floats>().Ret<Floats>().Attr<int64_t>("group_size"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(lipnets_cpu_sort_forward, sort_forward, bind_sort().Ret<Floats>().Ret<Ints>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(lipnets_cpu_sort_backward, sort_backward,
                              bind_sort().Arg<Ints>().Arg<Floats>().Ret<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    lipnets_cpu_sort_bounds, sort_bounds,
    bind().Arg<Matrix>().Arg<Matrix>().Arg<Matrix>().Arg<Floats>().Ret<Floats>().Ret<Floats>());

#pragma GCC visibility pop
