// A stand-in for NVIDIA's libcuda, whose devices are XLA's CPU devices and run PTX. It is as strict as the real one
// about contexts. `emulated_launch` lets XLA's CPU runtime call the real launcher.
#include <fenv.h>

#include <list>
#include <mutex>

#include "kernel.h"
#include "xla/ffi/api/c_api.h"

using namespace emulation;

// `Settings` in cuda_emulation.py mirrors it.
struct Settings {
  XLA_FFI_Handler* launcher;
  bool backwards;     // the order of blocks and of warps
  bool counting;      // counts bytes, and does not look for races
  int broken_device;  // plus 1; it refuses every launch
  int loaded[8];      // kernels in each device's last module
  Counts counts;
};
Settings emulation_settings;

namespace {

// A device's handle for its context is its address here, and that for its stream is in `streams`.
char contexts[8], streams[8];

struct Module {
  char* context;
  std::string text;
  std::list<std::pair<Module*, Kernel>> functions = {};
};

std::mutex mutex;
std::list<Module> modules;
thread_local std::vector<char*> current;  // a stack of contexts
thread_local std::vector<Array> arrays;   // of the running handler
thread_local std::string fault;

template <class Call>
int outcome(Call call) try {
  call();
  return 0;
} catch (const std::exception& error) {
  fault = error.what();
  return 1;
}

int current_device() {
  require(!current.empty(), "no current context");
  return current.back() - contexts;
}

}  // namespace

extern "C" {

int cuGetErrorName(int, const char** name) { return *name = fault.c_str(), 0; }
int cuStreamGetCtx(char* stream, char** context) { return *context = contexts + (stream - streams), 0; }
int cuCtxPushCurrent_v2(char* context) { return current.push_back(context), 0; }
int cuCtxGetDevice(int* device) { return outcome([&] { *device = current_device(); }); }

int cuCtxPopCurrent_v2(char** context) {
  return outcome([&] { *context = contexts + current_device(), current.pop_back(); });
}

// Device n has the compute capability 99.n: later than any that NVRTC knows, so it gets PTX.
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return outcome([&] {
    require(attribute == 75 || attribute == 76, "unknown attribute");
    *value = attribute == 75 ? 99 : device;
  });
}

int cuModuleLoadData(Module** module, const char* image) {
  return outcome([&] {
    require(std::strstr(image, ".target"), "invalid image");
    const std::lock_guard lock(mutex);
    emulation_settings.loaded[current_device()] = 0;
    *module = &modules.emplace_back(Module{current.back(), image});
  });
}

int cuModuleGetFunction(void** function, Module* module, const char* name) {
  return outcome([&] {
    *function = &module->functions.emplace_back(module, Kernel(module->text, name));
    emulation_settings.loaded[current_device()] = module->functions.size();
  });
}

int cuLaunchKernel(std::pair<Module*, Kernel>* function, unsigned x, unsigned y, unsigned z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared, char* stream, void** arguments, void**) {
  Counts counts = {1};
  const int error = outcome([&] {
    const int device = current_device();
    require(function->first->context == contexts + device && stream == streams + device, "invalid handle");
    require(y * z * threads_y * threads_z == 1 && !shared, "invalid configuration");
    require(device + 1 != emulation_settings.broken_device, "launch failure");
    const Block block = {arrays, counts, emulation_settings.counting};
    function->second.launch(x, threads, arguments, block, emulation_settings.backwards);
  });
  const std::lock_guard lock(mutex);
  Counts& total = emulation_settings.counts;
  total.launches += counts.launches, total.instructions += counts.instructions, total.special += counts.special;
  total.launch_bytes += counts.launch_bytes, total.block_bytes += counts.block_bytes;
  return error;
}

// Gives the launcher what a GPU's runtime would: a stream, and arrays at the device's addresses.
XLA_FFI_Error* emulated_launch(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) return emulation_settings.launcher(frame);  // only a query for its version
  XLA_FFI_DeviceOrdinal_Get_Args where = {XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr, frame->ctx};
  if (XLA_FFI_Error* error = frame->api->XLA_FFI_DeviceOrdinal_Get(&where)) return error;
  thread_local char* stream;
  stream = streams + where.device_ordinal;
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* { return args->stream = stream, nullptr; };

  const int64_t operands = frame->args.size, count = operands + frame->rets.size;
  std::vector<XLA_FFI_Buffer> buffers(count);
  std::vector<void*> pointers;
  arrays.clear();
  for (int64_t i = 0; i < count; ++i) {
    XLA_FFI_Buffer& buffer = buffers[i];
    buffer = *static_cast<XLA_FFI_Buffer*>(i < operands ? frame->args.args[i] : frame->rets.rets[i - operands]);
    Array array = {static_cast<char*>(buffer.data), 4, i >= operands};
    for (int64_t axis = 0; axis < buffer.rank; ++axis) array.bytes *= buffer.dims[axis];
    const auto same = [&](const Array& other) { return other.data == array.data && other.bytes; };
    if (array.writable && std::none_of(arrays.begin(), arrays.end(), same)) std::fill_n(array.data, array.bytes, 0xff);
    if (emulation_settings.counting) for (auto& blocks : array.last_block) blocks.resize(array.bytes / kSector + 1);
    arrays.push_back(std::move(array));
    buffer.data = reinterpret_cast<void*>((i + 1) << kArrayShift);
    pointers.push_back(&buffer);
  }
  XLA_FFI_CallFrame own = *frame;
  own.api = &api, own.args.args = pointers.data(), own.rets.rets = pointers.data() + operands;

  fenv_t environment;
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);  // XLA's threads flush denormals; a GPU does not
  XLA_FFI_Error* error = emulation_settings.launcher(&own);
  fesetenv(&environment);
  if (!current.empty()) abort();  // the launcher left a context pushed
  return error;
}

}  // extern "C"
