// Checks the CPU kernels against doubles on random layers, without XLA: for sanitizers and emulated machines.
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

#include "workers.h"

using namespace lipnets;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;

std::mt19937 rng(0);
Index below(Index n) { return rng() % n; }

struct Case {
  bool sparse, ties = below(2);
  // Few inputs make a sparse layer's backward pass cut its neurons into blocks.
  Index batch = 1 + below(70), d_in = 1 + below(sparse && below(2) ? 9 : 300), d_out = 1 + below(80),
        group_size = 1 + below(50);
  Index fan_in = sparse ? 1 + below(90) : d_in;
  Floats x = numbers(batch * d_in), w = numbers(d_out * fan_in), g = numbers(batch * d_out);
  std::vector<int32_t> keep_in = indices(groups() * d_in, d_in), keep_out = indices(groups() * d_out, d_out),
                       index = indices(w.size(), d_in);

  Index groups() const { return (batch + group_size - 1) / group_size; }
  Index input(Index o, Index j) const {
    return sparse ? std::clamp<Index>(index[o * fan_in + j], 0, d_in - 1) : j;
  }

  Floats numbers(Index size) const {
    Floats all(size);
    for (float& a : all) a = std::normal_distribution<float>()(rng), a = ties ? std::round(a) : a;
    return all;
  }
  // With repeats, and some out of range.
  std::vector<int32_t> indices(Index count, Index size) const {
    std::vector<int32_t> all(count);
    for (int32_t& i : all) i = int32_t(below(size + 4) - 2);
    return all;
  }
  Layer layer(bool masked) const {
    const int32_t* listed = sparse ? index.data() : nullptr;
    if (!masked) return {batch, d_in, d_out, w.data(), fan_in, listed, kTile, nullptr, 0, nullptr, 0};
    return {batch,      d_in,           d_out, w.data(),        fan_in, listed,
            group_size, keep_in.data(), d_in,  keep_out.data(), d_out};
  }
  std::vector<bool> kept(const int32_t* keep, Index size, Index row) const {
    std::vector<bool> mask(size, !keep);
    for (Index i = 0; keep && i < size; ++i)
      if (const int32_t j = keep[row / group_size * size + i]; 0 <= j && j < size) mask[j] = true;
    return mask;
  }
};

// `neuron(d, slopes)` returns the value at the distances d, and fills in its derivatives.
template <class Neuron> bool matches(const Case& c, const Layer& layer, Neuron neuron, const Floats& y,
                                     const Floats& dx, const Floats& dw, double tolerance) {
  Doubles true_dx(dx.size()), true_dw(dw.size()), dx_size(dx.size());
  bool fine = true;
  for (Index b = 0; b < c.batch; ++b) {
    const auto in = c.kept(layer.keep_in, c.d_in, b), out = c.kept(layer.keep_out, c.d_out, b);
    for (Index o = 0; o < c.d_out; ++o) {
      Doubles d(c.fan_in), slopes(c.fan_in);
      const auto difference = [&](Index j) {
        return c.x[b * c.d_in + c.input(o, j)] - c.w[o * c.fan_in + j];
      };
      for (Index j = 0; j < c.fan_in; ++j) d[j] = in[c.input(o, j)] * out[o] * std::abs(difference(j));
      const double value = neuron(d, slopes);
      fine &= std::abs(y[b * c.d_out + o] - value) <= 3e-6 * value;
      for (Index j = 0; j < c.fan_in; ++j) {
        if (d[j] == 0) continue;
        const double term = std::copysign(slopes[j], difference(j)) * c.g[b * c.d_out + o];
        true_dx[b * c.d_in + c.input(o, j)] += term, true_dw[o * c.fan_in + j] -= term;
        dx_size[b * c.d_in + c.input(o, j)] += std::abs(term);
      }
    }
  }
  // An input that a sparse layer lists very often has a long sum.
  for (size_t i = 0; i < dx.size(); ++i)
    fine &= std::abs(dx[i] - true_dx[i]) <= tolerance * std::max(1.0, dx_size[i] / 50);
  for (size_t i = 0; i < dw.size(); ++i) fine &= std::abs(dw[i] - true_dw[i]) <= tolerance;
  return fine;
}

double weighted_sort(const Floats& weights, const Doubles& d, Doubles& slopes) {
  std::vector<Index> order(d.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Index i, Index j) { return d[i] > d[j]; });
  double sum = 0;
  for (size_t i = 0; i < weights.size(); ++i) sum += (slopes[order[i]] = weights[i]) * d[order[i]];
  return sum;
}

double norm(double p, const Doubles& d, Doubles& slopes) {
  if (std::isinf(p)) return weighted_sort({1}, d, slopes);
  const double largest = *std::max_element(d.begin(), d.end());
  if (largest == 0) return 0;
  double sum = 0;
  for (double a : d) sum += std::pow(a / largest, p);
  const double y = largest * std::pow(sum, 1 / p);
  for (size_t j = 0; j < d.size(); ++j) slopes[j] = std::pow(d[j] / y, p - 1);
  return y;
}

// Returns every result, or nothing if one is wrong.
std::vector<Floats> run(const Kernels& all, const Case& c, float p, int k, int threads, bool verify) {
  const Operations& kernels = c.sparse ? all.sparse : all.dense;
  std::vector<std::thread> pool;
  PoolWorkers workers(
      threads, [&](std::function<void()> work) { pool.emplace_back(std::move(work)); }, threads == 3);
  Floats y(c.g.size()), dx(c.x.size()), dw(c.w.size()), lower(y), upper(y), weights(k);
  const Gradients to{c.g.data(), dx.data(), dw.data()};

  Layer layer = c.layer(c.batch % 3);
  std::vector<int32_t> saved(all.count_tiles(layer) * c.d_out * kernels.lp_saved_words(layer));
  kernels.lp_forward(workers, layer, c.x.data(), p, y.data(), saved.data());
  kernels.lp_backward(workers, layer, c.x.data(), p, saved.data(), to);
  const auto lp = [&](auto& d, auto& slopes) { return norm(p, d, slopes); };
  bool fine = !verify || matches(c, layer, lp, y, dx, dw, 5e-5 + (std::isinf(p) ? 0 : 2e-6 * p));
  const std::vector<Floats> lp_results{y, dx, dw};

  layer = c.layer(false);
  for (int i = 0; i < k; ++i) weights[i] = std::pow(0.7f, float(i));
  std::vector<int32_t> winners(all.count_tiles(layer) * c.d_out * k * kTile);
  kernels.sort_forward(workers, layer, c.x.data(), weights.data(), k, y.data(), winners.data());
  kernels.sort_backward(workers, layer, weights.data(), k, winners.data(), to);
  kernels.sort_bounds(workers, layer, c.x.data(), c.x.data(), weights.data(), k, lower.data(), upper.data());
  const auto sort = [&](auto& d, auto& slopes) { return weighted_sort(weights, d, slopes); };
  fine &= !verify || (matches(c, layer, sort, y, dx, dw, 5e-5) && lower == y && upper == y);

  for (auto& thread : pool) thread.join();
  if (!fine) return {};
  return {lp_results[0], lp_results[1], lp_results[2], y, dx, dw};
}

int main() {
  constexpr int kRanks[] = {1, 4, 10, 13};
  int checked = 0;
  for (float p : {1.f, 2.5f, 5.f, 8.f, 8.5f, 9.f, 13.5f, 20.f, 20.5f, 64.f, 150.5f, 1000.f, INFINITY})
    for (int layer = 0; layer < 8; ++layer) {
      const Case c{layer >= 4};
      const int k = int(std::min<Index>(kRanks[layer % 4], c.fan_in));
      for (const char* isa : {"baseline", "avx2", "avx512"}) {
        const Kernels* kernels = find_kernels(isa);
        if (!kernels) continue;
        const auto alone = run(*kernels, c, p, k, 1, true);
        if (alone.empty() || alone != run(*kernels, c, p, k, 3, false)) {
          std::printf("%s: %s at p = %g, k = %d, %s\n", isa, alone.empty() ? "wrong" : "threads matter", p, k,
                      c.sparse ? "sparse" : "dense");
          return 1;
        }
        Case broken = c;  // must stay inside its buffers
        for (float bad : {NAN, INFINITY, -3e38f, 3e38f})
          broken.x[below(c.x.size())] = broken.w[below(c.w.size())] = bad;
        run(*kernels, broken, p, k, 2, false);
        ++checked;
      }
    }
  std::printf("%d layers agree\n", checked);
}
