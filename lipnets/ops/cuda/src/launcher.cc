// The one XLA handler of the `cuda` back end: it launches a kernel by name. It needs no CUDA toolkit to build,
// since it opens the driver when it runs, and __init__.py hands it the compiled kernels.
#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

using Handle = void*;  // a context, module, function or stream
constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;  // of CUdevice_attribute

// From cuda.h. Each returns 0 or an error's number.
struct Driver {
  int (*get_error_name)(int, const char**);
  int (*stream_get_context)(Handle, Handle*);
  int (*push_context)(Handle);
  int (*pop_context)(Handle*);
  int (*context_get_device)(int*);
  int (*device_get_attribute)(int*, int, int);
  int (*load_module)(Handle*, const void*);
  int (*module_get_function)(Handle*, Handle, const char*);
  int (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**);
} driver;

struct Module {
  Handle handle = nullptr;
  std::map<std::string, Handle> functions;
};

std::mutex mutex;                   // each device has a thread
std::map<int, std::string> images;  // by compute capability, such as 86
std::map<Handle, Module> modules;   // by context

// The kernel in the current context. The first call there loads the module.
int find_function(Handle context, const std::string& name, Handle& function) {
  const std::lock_guard lock(mutex);
  Module& module = modules[context];
  if (!module.handle) {
    int device, major, minor;
    Handle loaded;
    if (int error = driver.context_get_device(&device)) return error;
    if (int error = driver.device_get_attribute(&major, kCapabilityMajor, device)) return error;
    if (int error = driver.device_get_attribute(&minor, kCapabilityMinor, device)) return error;
    if (int error = driver.load_module(&loaded, images[10 * major + minor].c_str())) return error;
    module.handle = loaded;
  }
  if (!module.functions.count(name)) {
    if (int error = driver.module_get_function(&function, module.handle, name.c_str())) return error;
    module.functions[name] = function;
  }
  function = module.functions[name];
  return 0;
}

int queue(Handle stream, const std::string& name, unsigned blocks, unsigned threads, void** parameters) {
  Handle context, function;
  if (int error = driver.stream_get_context(stream, &context)) return error;
  if (int error = driver.push_context(context)) return error;
  int error = find_function(context, name, function);
  // Without blocks, the kernel is only loaded.
  if (!error && blocks) error = driver.launch(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, nullptr);
  const int popped = driver.pop_context(&context);
  return error ? error : popped;
}

// Only the first `operands` arguments go to the kernel. The others are the first values of results.
ffi::Error launch(Handle stream, ffi::RemainingArgs arguments, ffi::RemainingRets results, std::string_view kernel,
                  int32_t blocks, int32_t threads, int32_t operands, ffi::Span<const int32_t> sizes) {
  std::vector<void*> arrays, parameters = {const_cast<int32_t*>(sizes.begin())};
  const auto add = [&](const ffi::AnyBuffer& array) {
    arrays.push_back(array.element_count() ? array.untyped_data() : nullptr);
  };
  for (int i = 0; i < operands; ++i) add(arguments.get<ffi::AnyBuffer>(i).value());
  for (size_t i = 0; i < results.size(); ++i) add(*results.get<ffi::AnyBuffer>(i).value());
  for (void*& array : arrays) parameters.push_back(&array);

  const std::string name(kernel);
  const int error = queue(stream, name, blocks, threads, parameters.data());
  if (!error) return ffi::Error::Success();
  const char* text = nullptr;
  driver.get_error_name(error, &text);
  return ffi::Error::Internal("lipnets CUDA kernel " + name + ": " + (text ? text : std::to_string(error)));
}

}  // namespace

#pragma GCC visibility push(default)

// Raised together with INTERFACE_VERSION in ffi.py, so that a stale build is not used.
extern "C" int lipnets_interface_version() { return 1; }

// Returns null, or the text of an error.
extern "C" const char* lipnets_cuda_open_driver(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  const auto find = [&](auto& function, const char* name) {
    return function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, name));
  };
  const bool found =
      library && find(driver.get_error_name, "cuGetErrorName") && find(driver.stream_get_context, "cuStreamGetCtx") &&
      find(driver.push_context, "cuCtxPushCurrent_v2") && find(driver.pop_context, "cuCtxPopCurrent_v2") &&
      find(driver.context_get_device, "cuCtxGetDevice") && find(driver.device_get_attribute, "cuDeviceGetAttribute") &&
      find(driver.load_module, "cuModuleLoadData") && find(driver.module_get_function, "cuModuleGetFunction") &&
      find(driver.launch, "cuLaunchKernel");
  return found ? nullptr : dlerror();
}

// Machine code or PTX. Devices load it at their next launch.
extern "C" void lipnets_cuda_set_image(int capability, const char* image, size_t bytes) {
  const std::lock_guard lock(mutex);
  images[capability].assign(image, bytes);
  modules.clear();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(lipnets_cuda_launch, launch,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<Handle>>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("kernel")
                                  .Attr<int32_t>("blocks")
                                  .Attr<int32_t>("threads")
                                  .Attr<int32_t>("operands")
                                  .Attr<ffi::Span<const int32_t>>("sizes"));

#pragma GCC visibility pop
