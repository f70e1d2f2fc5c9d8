// What each PTX instruction does to the active lanes of a warp. Approximate ones are correctly rounded here.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "machine.h"

namespace emulation {

using Run = decltype(Instruction::run);
using Bit = uint32_t;  // a predicate

template <class T>
T* operand(Warp& warp, const Instruction& instruction, int n) {
  return warp.registers[instruction.operands[n]].as<T>();
}

template <class T, class Value>
void assign(Warp& warp, T* to, Value value) {
  T values[kLanes];
  LANES(lane) values[lane] = value(lane);
  if (warp.active == kAll) return void(std::memcpy(to, values, sizeof values));
  LANES(lane) if (warp.active >> lane & 1) to[lane] = values[lane];
}

inline uint32_t lanes_with(const Bit* predicate) {
  uint32_t lanes = 0;
  LANES(lane) lanes |= (predicate[lane] & 1) << lane;
  return lanes;
}

// The first operand becomes a function of the others.
template <class Result, class A, class B = void, class C = void, class Function>
Run each_lane(Function f) {
  return [f](Warp& warp, const Instruction& instruction) {
    const A* a = operand<A>(warp, instruction, 1);
    const B* b = std::is_void_v<B> ? nullptr : operand<B>(warp, instruction, 2);
    const C* c = std::is_void_v<C> ? nullptr : operand<C>(warp, instruction, 3);
    assign(warp, operand<Result>(warp, instruction, 0), [&](int lane) {
      if constexpr (std::is_void_v<B>) return Result(f(a[lane]));
      else if constexpr (std::is_void_v<C>) return Result(f(a[lane], b[lane]));
      else return Result(f(a[lane], b[lane], c[lane]));
    });
  };
}

// An opcode such as "setp.lt.u32".
struct Opcode {
  std::vector<std::string> parts;
  bool has(const char* part) const { return std::count(parts.begin(), parts.end(), part); }
};

template <class Use>
Run with_type(const std::string& type, Use use) {
  if (type == "f32") return use(float());
  if (type == "s32") return use(int32_t());
  if (type == "s64") return use(int64_t());
  if (type == "u64" || type == "b64") return use(uint64_t());
  if (type == "u32" || type == "b32" || type == "pred") return use(uint32_t());
  return nullptr;
}

inline float flushed(float a) { return std::fabs(a) < 0x1p-126f ? std::copysign(0.f, a) : a; }

#define RULE(part, function, ...) \
  if (op.has(part)) return each_lane<__VA_ARGS__>([](auto a, auto... rest) { \
    [[maybe_unused]] const auto [b, c] = second_and_third(rest..., 0, 0); \
    return function; \
  })

template <class B, class C, class... Rest>
std::pair<B, C> second_and_third(B b, C c, Rest...) { return {b, c}; }

template <class T>
Run comparison(const Opcode& op) {
  RULE("eq", a == b, Bit, T, T);
  RULE("ne", a < b || a > b, Bit, T, T);
  RULE("lt", a < b, Bit, T, T);
  RULE("le", a <= b, Bit, T, T);
  RULE("gt", a > b, Bit, T, T);
  RULE("ge", a >= b, Bit, T, T);
  if constexpr (std::is_same_v<T, float>) {
    RULE("equ", !(a < b || a > b), Bit, T, T);
    RULE("neu", a != b, Bit, T, T);
    RULE("ltu", !(a >= b), Bit, T, T);
    RULE("leu", !(a > b), Bit, T, T);
    RULE("gtu", !(a <= b), Bit, T, T);
    RULE("geu", !(a < b), Bit, T, T);
    RULE("num", a == a && b == b, Bit, T, T);
    RULE("nan", a != a || b != b, Bit, T, T);
  }
  return nullptr;
}

inline Run float_arithmetic(const Opcode& op) {
  using T = float;
  if (op.has("approx") && op.has("ftz")) {
    RULE("lg2", std::log2(flushed(a)), T, T);
    RULE("ex2", flushed(std::exp2(a)), T, T);
    RULE("rcp", flushed(1 / flushed(a)), T, T);
  }
  RULE("abs", std::fabs(a), T, T);
  RULE("neg", -a, T, T);
  RULE("min", a < b || b != b ? a : b, T, T, T);
  RULE("max", a > b || b != b ? a : b, T, T, T);
  RULE("copysign", std::copysign(b, a), T, T, T);
  if (!op.has("rn")) return nullptr;  // without it the driver may fuse or approximate
  RULE("add", a + b, T, T, T);
  RULE("sub", a - b, T, T, T);
  RULE("mul", a * b, T, T, T);
  RULE("div", a / b, T, T, T);
  RULE("rcp", 1 / a, T, T);
  RULE("fma", std::fma(a, b, c), T, T, T, T);
  return nullptr;
}

// Compiled with -fwrapv.
template <class T>
Run integer_arithmetic(const Opcode& op) {
  using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  constexpr uint32_t kBits = 8 * sizeof(T);
  if constexpr (kBits == 32) {
    if (op.has("pred")) RULE("not", ~a & 1, T, T);
    if (op.has("mad")) RULE("wide", Wide(a) * b + c, Wide, T, T, Wide);
    if (op.has("mul")) RULE("wide", Wide(a) * b, Wide, T, T);
    if (op.has("mul")) RULE("hi", Wide(a) * b >> 32, T, T, T);
    if (op.has("l") && op.has("wrap")) RULE("shf", (uint64_t(b) << 32 | uint32_t(a)) << (c & 31) >> 32, T, T, T, T);
    RULE("popc", __builtin_popcount(a), T, T);
    RULE("clz", a ? __builtin_clz(a) : 32, T, T);
  }
  if (op.has("lo")) RULE("mad", a * b + c, T, T, T, T);
  if (op.has("lo")) RULE("mul", a * b, T, T, T);
  RULE("add", a + b, T, T, T);
  RULE("sub", a - b, T, T, T);
  RULE("div", b == 0 || (std::is_signed_v<T> && b == T(-1)) ? -a : a / b, T, T, T);  // idle lanes hold anything
  RULE("rem", b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b, T, T, T);
  RULE("neg", -a, T, T);
  RULE("abs", std::max(a, T(-a)), T, T);
  RULE("min", std::min(a, b), T, T, T);
  RULE("max", std::max(a, b), T, T, T);
  RULE("and", a & b, T, T, T);
  RULE("or", a | b, T, T, T);
  RULE("xor", a ^ b, T, T, T);
  RULE("not", ~a, T, T);
  RULE("shl", b < kBits ? a << b : 0, T, T, uint32_t);
  RULE("shr", b < kBits ? a >> b : a >> (kBits - 1) >> 1, T, T, uint32_t);
  return nullptr;
}

template <class To, class From>
Run conversion(const Opcode& op) {
  if constexpr (!std::is_same_v<From, float>) {
    RULE("cvt", a, To, From);
  } else if constexpr (std::is_same_v<To, float>) {
    RULE("rni", std::nearbyint(a), To, From);
    RULE("rzi", std::trunc(a), To, From);
    RULE("rmi", std::floor(a), To, From);
  } else if constexpr (std::is_same_v<To, int32_t>) {
    RULE("rzi", a == a ? std::clamp<double>(a, INT32_MIN, INT32_MAX) : 0, To, From);
  }
  return nullptr;
}

// A load's operands are its results and then the address; a store's and an atomic sum's the other way round.
template <class T>
Run transfer(const Opcode& op) {
  const int count = op.has("v4") ? 4 : op.has("v2") ? 2 : 1;
  const bool load = op.has("ld"), atomic = op.has("atom"), shared = op.has("shared"), parameter = op.has("param");
  if (!shared && !parameter && !op.has("global")) return nullptr;
  if (atomic && !op.has("add")) return nullptr;
  return [=](Warp& warp, const Instruction& instruction) {
    const int where = load ? count : atomic, first = load ? 0 : where + 1;
    const size_t bytes = count * sizeof(T);
    Register& base = warp.registers[instruction.operands[where]];
    T* values[4];
    for (int i = 0; i < count; ++i) values[i] = operand<T>(warp, instruction, first + i);
    LANES(lane) {
      if (!(warp.active >> lane & 1)) continue;
      const uint64_t address =
          (instruction.short_address ? base.as<uint32_t>()[lane] : base.as<uint64_t>()[lane]) + instruction.offset;
      require(!(address & (bytes - 1)), "misaligned address");
      if (atomic) warp.global(address, bytes, false);
      T* memory = reinterpret_cast<T*>(parameter ? &warp.block->parameters[address]
                                       : shared  ? warp.shared(address, bytes, !load, lane)
                                                 : warp.global(address, bytes, !load));
      for (int i = 0; i < count; ++i) {
        T& value = values[i][lane];
        if (load) value = memory[i];
        else if (atomic) operand<T>(warp, instruction, 0)[lane] = memory[i], memory[i] += value;
        else memory[i] = value;
      }
    }
  };
}

// The first operand of each lane becomes `f(values of the second operand, lane)`. Only whole warps are emulated.
template <class Function>
Run across_lanes(Function f) {
  return [f](Warp& warp, const Instruction& instruction) {
    require(*operand<uint32_t>(warp, instruction, instruction.operands.size() - 1) == kAll, "partial warp");
    const uint32_t *values = operand<uint32_t>(warp, instruction, 1), *others = operand<uint32_t>(warp, instruction, 2);
    const uint32_t votes = lanes_with(values);
    assign(warp, operand<uint32_t>(warp, instruction, 0), [&](int lane) { return f(values, others, votes, lane); });
  };
}

inline Run exchange(const Opcode& op) {
#define EXCHANGE(part, value) \
  if (op.has(part)) return across_lanes([](auto a, auto b, uint32_t votes, int lane) -> uint32_t { value; })
  EXCHANGE("match", uint32_t same = 0; LANES(other) same |= uint32_t(a[other] == a[lane]) << other; return same);
  EXCHANGE("bfly", return a[(lane ^ b[lane]) % kLanes]);
  EXCHANGE("idx", return a[b[lane] % kLanes]);
  EXCHANGE("ballot", return votes);
  EXCHANGE("all", return votes == kAll);
  EXCHANGE("any", return votes != 0);
  return nullptr;
}

// Null for what is not emulated.
inline Run meaning(const Opcode& op) {
  const std::string& name = op.parts[0];
  if (op.has("sat") || (op.has("ftz") && !op.has("approx"))) return nullptr;
  if (name == "shfl" || name == "vote" || name == "match") return exchange(op);
  return with_type(op.parts.back(), [&](auto type) -> Run {
    using T = decltype(type);
    if (name == "ld" || name == "st" || name == "atom") return transfer<T>(op);
    if (name == "setp") return comparison<T>(op);
    if (name == "cvt") return with_type(op.parts.end()[-2], [&](auto to) { return conversion<decltype(to), T>(op); });
    RULE("mov", a, T, T);
    if (op.has("global")) RULE("cvta", a, T, T);
    RULE("selp", c & 1 ? a : b, T, T, T, Bit);
    if constexpr (std::is_same_v<T, float>) return float_arithmetic(op);
    else return integer_arithmetic<T>(op);
  });
}

}  // namespace emulation
