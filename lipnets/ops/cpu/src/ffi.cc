// The XLA FFI handlers of the `cpu` back end. ffi.py describes their operands, and makes their shapes agree.
#include "xla/ffi/api/ffi.h"

#include <cstring>

#include "workers.h"

namespace lipnets {
namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Matrix = ffi::BufferR2<ffi::F32>;
using Ints = ffi::Buffer<ffi::S32>;
using IntMatrix = ffi::BufferR2<ffi::S32>;
template <class T> using Out = ffi::Result<T>;

constexpr double kPairsPerThread = 1 << 18;     // less work than this is done before a thread wakes up
constexpr double kPairsPerInput = 8;            // what transposing it costs
constexpr double kPairsForHugePages = 1 << 26;  // some 10 ms of work, against 0.1 ms to clear a page

// An empty array stands for an absent one.
template <class Buffer> auto* data(const Buffer& buffer) {
  return buffer.element_count() ? buffer.typed_data() : nullptr;
}

// XLA's memory for a result is often fresh from the system.
template <class Buffer> auto* result(Out<Buffer>& buffer) {
  advise_huge_pages(buffer->untyped_data(), buffer->size_bytes());
  return data(*buffer);
}

// A dense handler is the sparse one without its `index`.
template <class... Listed> Layer make_layer(const Matrix& x, const Matrix& w, const Listed&... index) {
  Layer layer = {};
  layer.batch = x.dimensions()[0], layer.d_in = x.dimensions()[1], layer.group_size = kTile;
  layer.w = data(w), layer.d_out = w.dimensions()[0], layer.fan_in = w.dimensions()[1];
  ((layer.index = data(index)), ...);
  return layer;
}

Layer masked(Layer layer, const IntMatrix& keep_in, const IntMatrix& keep_out, int64_t group_size) {
  layer.group_size = group_size;
  layer.keep_in = data(keep_in), layer.kept_in = keep_in.dimensions()[1];
  layer.keep_out = data(keep_out), layer.kept_out = keep_out.dimensions()[1];
  return layer;
}

// Callers pad a batch with copies of its last row. This leaves those out, and `repeat_last` fills them in.
Layer without_padding(Layer layer, std::initializer_list<const float*> inputs) {
  const auto repeats = [&](const float* x) {
    const float* const last = x + (layer.batch - 1) * layer.d_in;
    return !std::memcmp(last - layer.d_in, last, layer.d_in * sizeof(float));
  };
  while (layer.batch > 1 && std::all_of(inputs.begin(), inputs.end(), repeats)) --layer.batch;
  return layer;
}

void repeat_last(const Layer& computed, Index batch, float* y) {
  for (Index row = computed.batch; row < batch; ++row)
    std::copy_n(y + (row - 1) * computed.d_out, computed.d_out, y + row * computed.d_out);
}

constexpr Index kLpWords = -1;  // stands for as many as the Lp distance of this layer saves

// Calls `use(kernels, workers)`, after checking that `saved` has `words` for each tile and neuron.
template <class Use> ffi::Error run(ffi::ThreadPool pool, std::string_view isa, const Layer& layer,
                                    Index saved, Index words, Use use) {
  const Kernels* kernels = find_kernels(isa);
  if (!kernels) return ffi::Error::InvalidArgument("lipnets: this processor lacks " + std::string(isa));
  if (layer.d_in > kMostInputs) return ffi::Error::InvalidArgument("lipnets: a layer has over 2^28 inputs");
  const Operations& operations = layer.index ? kernels->sparse : kernels->dense;
  const Index tiles = kernels->count_tiles(layer);
  if (saved != tiles * layer.d_out * (words == kLpWords ? operations.lp_saved_words(layer) : words))
    return ffi::Error::InvalidArgument("lipnets: wrong residual size");
  const double pairs = double(tiles) * kTile * (layer.fan_in * layer.d_out + kPairsPerInput * layer.d_in);
  const int threads = int(std::max(1.0, std::min(double(pool.num_threads()), pairs / kPairsPerThread)));
  try {
    PoolWorkers workers(
        threads, [&](std::function<void()> work) { pool.Schedule(std::move(work)); },
        pairs >= kPairsForHugePages);
    use(operations, workers);
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "lipnets: out of memory. Use a smaller batch."};
  }
  return ffi::Error::Success();
}

template <class... Listed> struct Handlers {
  static ffi::Error lp_forward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w,
                               Listed... index, Floats p, IntMatrix keep_in, IntMatrix keep_out,
                               Out<Floats> y, Out<Ints> saved, int64_t group_size) {
    const Layer layer = masked(make_layer(x, w, index...), keep_in, keep_out, group_size);
    return run(pool, isa, layer, saved->element_count(), kLpWords, [&](auto& kernels, auto& workers) {
      kernels.lp_forward(workers, layer, data(x), *data(p), result(y), result(saved));
    });
  }

  static ffi::Error lp_backward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w,
                                Listed... index, Floats p, IntMatrix keep_in, IntMatrix keep_out, Ints saved,
                                Floats g, Out<Floats> dx, Out<Floats> dw, int64_t group_size) {
    const Layer layer = masked(make_layer(x, w, index...), keep_in, keep_out, group_size);
    return run(pool, isa, layer, saved.element_count(), kLpWords, [&](auto& kernels, auto& workers) {
      kernels.lp_backward(workers, layer, data(x), *data(p), data(saved), {data(g), result(dx), result(dw)});
    });
  }

  static ffi::Error sort_forward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w,
                                 Listed... index, Floats c, Out<Floats> y, Out<Ints> saved) {
    const Layer layer = make_layer(x, w, index...);
    const int k = int(c.element_count());
    return run(pool, isa, layer, saved->element_count(), data(*saved) ? k * kTile : 0,
               [&](auto& kernels, auto& workers) {
                 const Layer needed = data(*saved) ? layer : without_padding(layer, {data(x)});
                 kernels.sort_forward(workers, needed, data(x), data(c), k, result(y), result(saved));
                 repeat_last(needed, layer.batch, data(*y));
               });
  }

  static ffi::Error sort_backward(ffi::ThreadPool pool, std::string_view isa, Matrix x, Matrix w,
                                  Listed... index, Floats c, Ints saved, Floats g, Out<Floats> dx,
                                  Out<Floats> dw) {
    const Layer layer = make_layer(x, w, index...);
    const int k = int(c.element_count());
    return run(pool, isa, layer, saved.element_count(), k * kTile, [&](auto& kernels, auto& workers) {
      kernels.sort_backward(workers, layer, data(c), k, data(saved), {data(g), result(dx), result(dw)});
    });
  }

  static ffi::Error sort_bounds(ffi::ThreadPool pool, std::string_view isa, Matrix lower, Matrix upper,
                                Matrix w, Listed... index, Floats c, Out<Floats> y_lower,
                                Out<Floats> y_upper) {
    const Layer layer = make_layer(lower, w, index...);
    return run(pool, isa, layer, 0, 0, [&](auto& kernels, auto& workers) {
      const Layer needed = without_padding(layer, {data(lower), data(upper)});
      kernels.sort_bounds(workers, needed, data(lower), data(upper), data(c), int(c.element_count()),
                          result(y_lower), result(y_upper));
      for (float* y : {data(*y_lower), data(*y_upper)}) repeat_last(needed, layer.batch, y);
    });
  }
};

auto bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<std::string_view>("isa").Arg<Matrix>(); }

}  // namespace
}  // namespace lipnets

#pragma GCC visibility push(default)

using namespace lipnets;

// Raised together with INTERFACE_VERSION in ffi.py, so that a stale build is not used.
extern "C" int lipnets_interface_version() { return 1; }
extern "C" int lipnets_cpu_supports(const char* isa) { return find_kernels(isa) != nullptr; }

// `WEIGHTS` binds w, and `index` if there is one.
#define LP_OPERANDS Arg<Floats>().Arg<IntMatrix>().Arg<IntMatrix>()
#define DEFINE_HANDLERS(PREFIX, HANDLERS, WEIGHTS)                                                    \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(                                                                      \
      PREFIX##lp_forward, HANDLERS::lp_forward,                                                       \
      bind().WEIGHTS.LP_OPERANDS.Ret<Floats>().Ret<Ints>().Attr<int64_t>("group_size"));              \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(                                                                      \
      PREFIX##lp_backward, HANDLERS::lp_backward,                                                     \
      bind().WEIGHTS.LP_OPERANDS.Arg<Ints>().Arg<Floats>().Ret<Floats>().Ret<Floats>().Attr<int64_t>( \
          "group_size"));                                                                             \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(PREFIX##sort_forward, HANDLERS::sort_forward,                         \
                                bind().WEIGHTS.Arg<Floats>().Ret<Floats>().Ret<Ints>());              \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(                                                                      \
      PREFIX##sort_backward, HANDLERS::sort_backward,                                                 \
      bind().WEIGHTS.Arg<Floats>().Arg<Ints>().Arg<Floats>().Ret<Floats>().Ret<Floats>());            \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(PREFIX##sort_bounds, HANDLERS::sort_bounds,                           \
                                bind().Arg<Matrix>().WEIGHTS.Arg<Floats>().Ret<Floats>().Ret<Floats>())

DEFINE_HANDLERS(lipnets_cpu_, Handlers<>, Arg<Matrix>());
DEFINE_HANDLERS(lipnets_cpu_sparse_, Handlers<IntMatrix>, Arg<Matrix>().Arg<IntMatrix>());

#pragma GCC visibility pop
