// Runs the kernels' tasks on a thread pool that belongs to somebody else.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <new>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "kernels.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace lipnets {

// High powers underflow all the time, and denormals take a hundred cycles each.
class FlushDenormals {
 public:
#if defined(__SSE2__)
  FlushDenormals() : before_(_mm_getcsr()) { _mm_setcsr(0x9fc0); }  // also: round to nearest, no traps
  ~FlushDenormals() { _mm_setcsr(unsigned(before_)); }
#elif defined(__aarch64__)
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(before_));
    asm volatile("msr fpcr, %0" : : "r"(uint64_t{1} << 24) : "memory");
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(before_) : "memory"); }
#endif

 private:
  [[maybe_unused]] uint64_t before_ = 0;
};

constexpr std::size_t kHugePage = 1 << 21;

// Asks Linux to back the memory with huge pages, as NumPy does for its arrays. Fresh memory then takes one
// fault in place of 512, and reads at random miss the caches less.
inline void advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) {
#if defined(MADV_HUGEPAGE)
  if (std::align(kHugePage, kHugePage, start, bytes))
    madvise(start, bytes - bytes % kHugePage, MADV_HUGEPAGE);
#endif
}

// The calling thread works too, and waits only for tasks that a running thread has already taken. So it
// cannot deadlock when every thread of the pool is itself a caller, as under pmap.
class PoolWorkers final : public Workers {
 public:
  using Schedule = std::function<void(std::function<void()>)>;

  // `huge`: the call is long enough to pay for clearing huge pages.
  PoolWorkers(int count, Schedule schedule, bool huge = false)
      : count_(count), huge_(huge), schedule_(std::move(schedule)) {}

  int count() const override { return count_; }

  void run(Index tasks, void (*task)(const void*, Index, int), const void* context) override {
    const int workers = int(std::min<Index>(count_, tasks));
    // Each worker starts on a run of its own, whose tasks share data with each other and with its last call.
    // A helper may start after this call has returned. It then finds no task, and touches nothing else.
    const auto work = [=, runs = std::make_shared<std::vector<Run>>(workers)](int worker) {
      [[maybe_unused]] const FlushDenormals flush;
      const auto first = [=](int run) { return tasks * run / workers; };
      for (int n = 0; n < workers; ++n) {
        const int run = (worker + n) % workers;
        for (Index i; (i = first(run) + (*runs)[run].taken++) < first(run + 1); ++(*runs)[run].done)
          task(context, i, worker);
      }
      for (int run = 0; worker == 0 && run < workers; ++run)
        while ((*runs)[run].done < first(run + 1) - first(run)) std::this_thread::yield();
    };
    try {
      for (int worker = 1; worker < workers; ++worker) schedule_([=] { work(worker); });
    } catch (const std::bad_alloc&) {
      // Helpers that were scheduled are using `context`, so carry on with them.
    }
    work(0);
  }

  void* allocate(std::size_t bytes) override {
    if (!huge_) return new_block(bytes);
    if (!std::align(std::size_t(kCacheLine), bytes, rest_, rest_bytes_)) {
      const std::size_t size = (bytes / kHugePage + 2) * kHugePage;
      rest_ = new_block(rest_bytes_ = size + kHugePage);
      advise_huge_pages(std::align(kHugePage, size, rest_, rest_bytes_), size);
    }
    rest_bytes_ -= bytes;
    return std::exchange(rest_, static_cast<char*>(rest_) + bytes);
  }

 private:
  struct alignas(64) Run {
    std::atomic<Index> taken{0}, done{0};
  };

  static constexpr std::align_val_t kCacheLine{64};
  struct Free {
    void operator()(void* block) const { ::operator delete(block, kCacheLine); }
  };
  using Block = std::unique_ptr<void, Free>;

  void* new_block(std::size_t bytes) {
    blocks_.push_back(Block(::operator new(bytes, kCacheLine)));
    return blocks_.back().get();
  }

  int count_;
  bool huge_;
  Schedule schedule_;
  std::vector<Block> blocks_;
  void* rest_ = nullptr;  // of the last huge block
  std::size_t rest_bytes_ = 0;
};

// The kernels of an instruction set, or null if this build or this processor lacks it.
inline const Kernels* find_kernels(std::string_view name) {
#if defined(LIPNETS_X86)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (name == "avx512" && avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    return &kAvx512;
  if (name == "avx2" && avx2) return &kAvx2;
#endif
  return name == "baseline" ? &kBaseline : nullptr;
}

}  // namespace lipnets
