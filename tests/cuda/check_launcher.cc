// Drives the launcher from several threads against a driver that only checks what it is given, for the sanitizers.
// It prints the number of launches. Link it with -rdynamic, so that the launcher finds this driver.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "launcher.cc"

#define CHECK(condition) ((condition) ? void() : (std::fprintf(stderr, "failed: %s\n", #condition), std::abort()))

namespace {

constexpr int kDevices = 4, kRounds = 300, kCalls = 9;  // a first launch makes so many calls to the driver
char contexts[kDevices];                                // each also stands for its device's stream
std::atomic<int> launches;
thread_local std::vector<char*> current;
thread_local std::vector<void*> expected;  // the arrays that the kernel should get
thread_local int calls_until_failure = -1;

int outcome() { return calls_until_failure-- == 0 ? 700 : 0; }

std::string image_of(int device) { return std::string(100, 'a' + device); }

void set_images() {
  for (int i = 0; i < kDevices; ++i) lipnets_cuda_set_image(80 + i, image_of(i).data(), image_of(i).size());
}

// Every third array is empty, and the last argument is the first value of a result.
ffi::Error launch_with(int device, const std::string& kernel, int operands, int results) {
  const int count = operands + 1 + results;
  std::vector<float> values(count);
  std::vector<int64_t> lengths(count);
  std::vector<XLA_FFI_Buffer> buffers(count);
  std::vector<void*> pointers;
  expected.clear();
  for (int i = 0; i < count; ++i) {
    lengths[i] = i % 3 != 2;
    buffers[i] = {XLA_FFI_Buffer_STRUCT_SIZE, nullptr, XLA_FFI_DataType_F32, &values[i], 1, &lengths[i]};
    pointers.push_back(&buffers[i]);
    if (i != operands) expected.push_back(lengths[i] ? &values[i] : nullptr);
  }
  std::vector<XLA_FFI_ArgType> argument_types(operands + 1, XLA_FFI_ArgType_BUFFER);
  std::vector<XLA_FFI_RetType> result_types(results, XLA_FFI_RetType_BUFFER);
  const XLA_FFI_Args given = {XLA_FFI_Args_STRUCT_SIZE, nullptr, operands + 1, argument_types.data(), pointers.data()};
  const XLA_FFI_Rets made = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, results, result_types.data(), &pointers[operands + 1]};
  const std::vector<int32_t> sizes(9, device);
  const std::vector<char> name(kernel.begin(), kernel.end());  // XLA promises no terminator
  return launch(contexts + device, {&given, 0}, {&made, 0}, {name.data(), name.size()}, 5, 128, operands, sizes);
}

}  // namespace

extern "C" {

int cuGetErrorName(int, const char**) { return 1; }  // as for a number that it does not know
int cuStreamGetCtx(char* stream, char** context) { return *context = stream, outcome(); }
int cuCtxPushCurrent_v2(char* context) { return outcome() ? 700 : (current.push_back(context), 0); }
int cuCtxPopCurrent_v2(char** context) { return *context = current.back(), current.pop_back(), outcome(); }
int cuCtxGetDevice(int* device) { return *device = current.back() - contexts, outcome(); }
int cuDeviceGetAttribute(int* value, int which, int device) { return *value = which == 75 ? 8 : device, outcome(); }

int cuModuleLoadData(char** module, const char* image) {
  CHECK(image == image_of(current.back() - contexts));
  return *module = current.back(), outcome();
}

int cuModuleGetFunction(char** function, char* module, const char* name) {
  CHECK(std::string(name).size() == 7);
  return *function = module, outcome();
}

int cuLaunchKernel(char* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, char* stream,
                   void** parameters, void**) {
  CHECK(function == current.back() && stream == function);
  CHECK(static_cast<int32_t*>(parameters[0])[8] == stream - contexts);
  for (size_t i = 0; i < expected.size(); ++i) CHECK(*static_cast<void**>(parameters[i + 1]) == expected[i]);
  return ++launches, outcome();
}

}  // extern "C"

int main() {
  CHECK(lipnets_cuda_open_driver("libabsent.so"));
  CHECK(!lipnets_cuda_open_driver(nullptr));

  // Each call to the driver fails in turn. That is reported, no context stays pushed, and the next launch works.
  for (int call = 0; call < kCalls; ++call) {
    set_images();
    calls_until_failure = call;
    CHECK(launch_with(0, "kernel0", 3, 1).message() == "lipnets CUDA kernel kernel0: 700");
    CHECK(current.empty() && launch_with(0, "kernel0", 3, 1).success());
  }

  launches = 0;
  std::vector<std::thread> threads;
  for (int device = 0; device < kDevices; ++device) {
    threads.emplace_back([device] {
      for (int i = 0; i < kRounds; ++i) {
        CHECK(launch_with(device, "kernel" + std::to_string(i % 10), i % 13, 1 + i % 4).success());
        if (i % 100 == 99) set_images();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::printf("%d\n", launches.load());
}
