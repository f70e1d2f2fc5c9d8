// Reads one kernel out of a PTX module, and runs it: block after block, and each warp until a barrier stops it.
#pragma once

#include <map>
#include <sstream>
#include <utility>

#include "instructions.h"

namespace emulation {

inline std::vector<std::string> split(std::string text, const char* separators) {
  for (char& c : text) c = std::strchr(separators, c) ? ' ' : c;
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

class Kernel {
 public:
  Kernel(const std::string& module, const std::string& name) {
    const size_t start = module.find(".entry " + name + "(");
    require(start != std::string::npos, "no such kernel");
    const std::string body = module.substr(start, module.find("\n}", start) - start);
    std::istringstream before(module.substr(0, start)), lines(body);
    // Shared memory that several kernels use is declared outside them, and each of them gets its own.
    for (std::string line; std::getline(before, line);) {
      if (line.rfind(".shared", 0) == 0 && body.find(split(line, "[];").end()[-2]) != std::string::npos) read(line);
    }
    for (std::string line; std::getline(lines, line);) read(line.substr(0, line.find("//")));
    for (auto& [pc, label] : branches_) code_[pc].target = labels_.at(label);
  }

  void launch(unsigned blocks, unsigned threads, void** arguments, Block block, bool backwards) const {
    require(blocks > 0 && threads > 0 && threads <= max_threads_ && threads % kLanes == 0, "invalid configuration");
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const auto [offset, bytes] = parameters_[i];
      block.parameters.resize(offset + bytes);
      std::memcpy(&block.parameters[offset], arguments[i], bytes);
    }
    block.reads.resize(shared_bytes_ / 4), block.writes.resize(shared_bytes_ / 4);
    thread_local std::vector<Warp> warps(1024 / kLanes);  // their registers take long to allocate
    const unsigned count = threads / kLanes;
    const auto nth = [&](unsigned i, unsigned of) { return backwards ? of - 1 - i : i; };
    for (unsigned i = 0; i < count; ++i) prepare(warps[i], block, i);
    for (unsigned b = 0; b < blocks; ++b) {
      block.index = nth(b, blocks);
      block.shared.assign(shared_bytes_, char(0xff));  // a NaN, and a negative integer
      for (unsigned i = 0; i < count; ++i) {
        warps[i].paths = {{0, kAll}};
        LANES(lane) warps[i].registers[kBlockIndex].as<uint32_t>()[lane] = block.index;
      }
      for (unsigned waiting = count; waiting; ++block.phase) {
        waiting = 0;
        for (unsigned i = 0; i < count; ++i) waiting += run(warps[nth(i, count)]);
        require(waiting % count == 0, "some warps miss a barrier");
      }
    }
  }

 private:
  static constexpr int kThreadIndex = 0, kBlockIndex = 1;

  struct Constant {
    int index;
    uint64_t bits;
    bool wide;
  };

  void read(const std::string& line) {
    std::vector<std::string> words = split(line, ",;{}");
    if (words.empty()) return;
    if (words[0] == ".maxntid") max_threads_ = std::stoi(words[1]);
    if (words[0] == ".param" || words[0] == ".shared") declare(words[0] == ".shared", split(words.back(), "[]"));
    if (words[0].back() == ':') labels_[words[0].substr(0, words[0].size() - 1)] = code_.size();
    if (words[0][0] == '.' || line.find(';') == std::string::npos) return;

    Instruction instruction;
    if (words[0][0] == '@') {
      instruction.negated = words[0][1] == '!';
      instruction.guard = place(words[0].substr(1 + instruction.negated), false);
      words.erase(words.begin());
    }
    const Opcode op = {split(words[0], ".")};
    if (op.has("bra")) {
      instruction.flow = Instruction::kBranch, branches_[code_.size()] = words[1];
    } else if (op.has("ret")) {
      instruction.flow = Instruction::kReturn;
    } else if (op.has("bar")) {
      instruction.flow = op.has("warp") ? Instruction::kWholeWarp : Instruction::kBarrier;
      instruction.run = [](Warp& warp, const Instruction&) { warp.last_fence = warp.syncs; };
    } else {
      if (op.has("sync")) instruction.flow = Instruction::kWholeWarp;
      instruction.special = op.has("approx");
      instruction.run = meaning(op);
      if (!instruction.run) throw std::runtime_error("not emulated: " + line);
      for (size_t i = 1; i < words.size(); ++i) {
        const bool address = words[i][0] == '[';
        const auto parts = split(words[i], "[]+|");  // after | comes a shuffle's predicate, which nothing reads
        if (address && parts.size() > 1) instruction.offset = std::stoll(parts[1]);
        if (address) instruction.short_address = parts[0][0] == '%' && parts[0].rfind("%rd", 0) != 0;
        const bool count = i == 3 && (op.has("shl") || op.has("shr")), addend = i == 4 && op.has("wide");
        const bool wide = op.parts.back().find("64") != std::string::npos;
        instruction.operands.push_back(place(parts[0], address || addend || (wide && !count)));
      }
    }
    code_.push_back(std::move(instruction));
  }

  // A parameter or an array in shared memory: a name, and a size unless it is a pointer.
  void declare(bool shared, const std::vector<std::string>& parts) {
    const size_t bytes = parts.size() > 1 ? std::stoul(parts[1]) : 8;
    size_t& end = shared ? shared_bytes_ : parameter_bytes_;
    addresses_[parts[0]] = end;
    if (!shared) parameters_.push_back({end, bytes});
    end += (bytes + 15) / 16 * 16;
  }

  // Constants get registers too.
  int place(const std::string& word, bool wide) {
    const bool constant = word[0] != '%';
    const auto [entry, fresh] = registers_.emplace(constant && wide ? word + ":64" : word, registers_.size());
    if (!fresh) return entry->second;
    require(constant || word.find('.') == std::string::npos, "a special register is not emulated");
    if (constant) {
      const uint64_t bits = addresses_.count(word)     ? addresses_[word]
                            : word.rfind("0f", 0) == 0 ? std::stoull(word.substr(2), nullptr, 16)
                                                       : std::stoull(word, nullptr, 0);
      constants_.push_back({entry->second, bits, wide});
    }
    return entry->second;
  }

  void prepare(Warp& warp, Block& block, int index) const {
    warp.block = &block, warp.index = index, warp.syncs = warp.last_fence = 0;
    if (warp.registers.size() < registers_.size()) warp.registers.resize(registers_.size());
    LANES(lane) warp.registers[kThreadIndex].as<uint32_t>()[lane] = index * kLanes + lane;
    for (const Constant& constant : constants_) LANES(lane) {
      Register& to = warp.registers[constant.index];
      if (constant.wide) to.as<uint64_t>()[lane] = constant.bits;
      else to.as<uint32_t>()[lane] = constant.bits;
    }
  }

  // Returns true at a barrier, and false at the end. Of lanes that have branched apart the hindmost go first.
  bool run(Warp& warp) const {
    auto& paths = warp.paths;
    Counts& counts = warp.block->counts;
    while (!paths.empty()) {
      const auto path = std::find_if(paths.begin(), paths.end(), [&](const Warp::Path& each) {
        return each.lanes == kAll || code_[each.pc].flow < Instruction::kWholeWarp;
      });
      require(path != paths.end(), "some lanes miss an instruction of the whole warp");
      const Instruction& instruction = code_[path->pc++];
      ++counts.instructions, counts.special += instruction.special;
      warp.active = path->lanes;
      if (instruction.guard >= 0) {
        warp.active &= lanes_with(warp.registers[instruction.guard].as<Bit>()) ^ (instruction.negated ? kAll : 0);
      }
      warp.syncs += instruction.flow >= Instruction::kWholeWarp;
      if (instruction.run) {
        instruction.run(warp, instruction);
        if (instruction.flow == Instruction::kBarrier) return true;
        if (paths.size() == 1) continue;
      } else {
        path->lanes &= ~warp.active;
        if (instruction.flow == Instruction::kBranch) paths.push_back({instruction.target, warp.active});
      }
      std::sort(paths.begin(), paths.end(), [](auto& a, auto& b) { return a.pc < b.pc; });
      for (size_t i = paths.size(); i--;) {
        if (i > 0 && paths[i - 1].pc == paths[i].pc) paths[i - 1].lanes |= std::exchange(paths[i].lanes, 0);
        if (!paths[i].lanes) paths.erase(paths.begin() + i);
      }
    }
    return false;
  }

  std::vector<Instruction> code_;
  std::vector<Constant> constants_;
  std::vector<std::pair<size_t, size_t>> parameters_;
  std::map<std::string, int> registers_ = {{"%tid.x", kThreadIndex}, {"%ctaid.x", kBlockIndex}}, labels_;
  std::map<std::string, size_t> addresses_;
  std::map<int, std::string> branches_;
  size_t parameter_bytes_ = 0, shared_bytes_ = 0, max_threads_ = 1024;
};

}  // namespace emulation
