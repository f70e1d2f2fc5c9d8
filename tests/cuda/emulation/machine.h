// The state of an emulated GPU: registers, and memories that refuse every access that a real GPU leaves undefined.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace emulation {

constexpr int kLanes = 32, kSector = 32;  // a GPU moves memory in sectors of this many bytes
constexpr uint32_t kAll = ~0u;
constexpr int kArrayShift = 40;  // array i starts at (i + 1) << 40, so no overrun reaches another

#define LANES(lane) for (int lane = 0; lane < kLanes; ++lane)

inline void require(bool condition, const char* fault) {
  if (!condition) throw std::runtime_error(fault);
}

// `Counts` in cuda_emulation.py mirrors it.
struct Counts {
  int64_t launches, instructions, special;  // instructions of whole warps; those of the special-function unit
  int64_t launch_bytes, block_bytes;        // each sector once a launch, or once a block, for reading and for writing
};

struct Array {
  char* data;
  size_t bytes;
  bool writable;
  std::vector<uint32_t> last_block[2];  // to read and to write each sector, plus 1; empty unless counting
};

struct alignas(64) Register {
  char bytes[kLanes * 8];
  template <class T>
  T* as() { return reinterpret_cast<T*>(bytes); }
};

// The last access of one kind to a word of shared memory.
struct Access {
  int phase = -1, warp, lane, sync;  // a warp or lane of -1 stands for several
};

struct Block {
  std::vector<Array>& arrays;
  Counts& counts;
  bool counting;
  std::vector<char> parameters, shared = {};
  std::vector<Access> reads = {}, writes = {};
  uint32_t index = 0;
  int phase = 0;  // barriers passed
};

struct Warp {
  struct Path {
    int pc;
    uint32_t lanes;
  };

  Block* block;
  int index;
  std::vector<Register> registers;
  std::vector<Path> paths;  // lanes that have branched apart, by rising pc
  uint32_t active;
  int syncs = 0, last_fence = 0;  // every instruction of the whole warp is a sync; only a barrier orders memory

  char* global(uint64_t address, size_t bytes, bool write) {
    const uint64_t number = (address >> kArrayShift) - 1, offset = address & ((1ull << kArrayShift) - 1);
    require(number < block->arrays.size() && offset + bytes <= block->arrays[number].bytes, "access out of bounds");
    Array& array = block->arrays[number];
    require(array.writable || !write, "write to an operand");
    if (block->counting) {
      uint32_t& last = array.last_block[write][offset / kSector];
      block->counts.launch_bytes += kSector * !last, block->counts.block_bytes += kSector * (last != block->index + 1);
      last = block->index + 1;
    }
    return array.data + offset;
  }

  char* shared(uint64_t address, size_t bytes, bool write, int lane) {
    require(address < block->shared.size() && address + bytes <= block->shared.size(), "access out of bounds");
    for (size_t word = address / 4; !block->counting && word < (address + bytes) / 4; ++word) {
      Access &read = block->reads[word], &written = block->writes[word];
      const auto races = [&](const Access& other, int since) {
        return other.phase == block->phase && (other.warp != index || (other.lane != lane && other.sync >= since));
      };
      require(!races(written, last_fence) && !(write && races(read, syncs)), "race in shared memory");
      Access now = {block->phase, index, lane, syncs};
      if (!write && races(read, syncs)) now.lane = -1, now.warp = read.warp == index ? index : -1;
      (write ? written : read) = now;
    }
    return &block->shared[address];
  }
};

struct Instruction {
  enum Flow { kPlain, kBranch, kReturn, kWholeWarp, kBarrier } flow = kPlain;
  std::function<void(Warp&, const Instruction&)> run;
  std::vector<int> operands;  // registers, in the order of the text; an address is one register and `offset`
  int64_t offset = 0;
  int guard = -1, target = 0;
  bool negated = false, special = false, short_address = false;
};

}  // namespace emulation
