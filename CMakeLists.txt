cmake_minimum_required(VERSION 3.18)
project(lipnets LANGUAGES NONE)

install(DIRECTORY configs/ DESTINATION lipnets/configs
        FILES_MATCHING PATTERN "*.py" PATTERN "__pycache__" EXCLUDE)

# The kernels are optional: without them lipnets warns when it runs, and uses its plain JAX back end.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No working C++ compiler: installing lipnets without its fast kernels.")
  return()
endif()
enable_language(CXX)
if(WIN32 OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 9)
  message(WARNING "The fast kernels need GCC or Clang, 9 or later, on Linux or macOS: installing without them.")
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE JAXLIB_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
set(XLA_INCLUDE_DIR "${JAXLIB_DIR}/include")

find_package(Threads REQUIRED)

function(add_handlers library source)
  add_library(${library} MODULE ${source})
  set_target_properties(${library} PROPERTIES PREFIX "" SUFFIX ".so")
  target_include_directories(${library} SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
  target_compile_options(${library} PRIVATE -O1) # glue only, and quicker to compile
  target_link_libraries(${library} PRIVATE Threads::Threads)
  install(TARGETS ${library} LIBRARY DESTINATION lipnets/ops)
endfunction()

add_handlers(_cpu_kernels lipnets/ops/cpu/src/ffi.cc)

# One source, once for each instruction set. Only the multiply-adds that it spells out are fused.
function(add_kernels table)
  add_library(${table} OBJECT lipnets/ops/cpu/src/kernels.cc)
  target_compile_definitions(${table} PRIVATE LIPNETS_KERNELS=${table})
  target_compile_options(${table} PRIVATE -O2 -fno-fast-math -ffp-contract=off ${ARGN})
  target_link_libraries(_cpu_kernels PRIVATE ${table})
endfunction()

add_kernels(kBaseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" LIPNETS_X86)
if(LIPNETS_X86)
  target_compile_definitions(_cpu_kernels PRIVATE LIPNETS_X86)
  add_kernels(kAvx2 -mavx2 -mfma)
  add_kernels(kAvx512 -mavx2 -mfma -mavx512f -mavx512dq)
endif()

# Only the launcher of the CUDA kernels is built here. NVRTC compiles them at first use, for the GPU at hand.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_handlers(_cuda_launcher lipnets/ops/cuda/src/launcher.cc)
  target_link_libraries(_cuda_launcher PRIVATE ${CMAKE_DL_LIBS})
endif()
