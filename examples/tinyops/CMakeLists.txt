cmake_minimum_required(VERSION 3.21)
project(tinyops LANGUAGES CXX)

set(TINYOPS_DEVICE cpu CACHE STRING "cpu, cuda, rocm or musa")
set(TINYMATH_DIR "" CACHE PATH "A patched checkout of tinymath")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

add_subdirectory("${TINYMATH_DIR}" tinymath)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_native csrc/module.cpp)
target_link_libraries(_native PRIVATE tinymath)
target_compile_definitions(_native PRIVATE TINYOPS_DEVICE="${TINYOPS_DEVICE}")

if(TINYOPS_DEVICE STREQUAL "cuda")
  enable_language(CUDA) # It takes the architectures from CUDAARCHS.
  target_sources(_native PRIVATE csrc/gpu.cu)
  set_target_properties(_native PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_RUNTIME_LIBRARY Static)
elseif(TINYOPS_DEVICE STREQUAL "rocm")
  enable_language(HIP) # It takes the architectures from HIPARCHS.
  target_sources(_native PRIVATE csrc/gpu.cu)
  set_source_files_properties(csrc/gpu.cu PROPERTIES LANGUAGE HIP)
  set_target_properties(_native PROPERTIES HIP_ARCHITECTURES "${CMAKE_HIP_ARCHITECTURES}")
elseif(TINYOPS_DEVICE STREQUAL "musa")
  separate_arguments(arch_flags UNIX_COMMAND "$ENV{MUSA_ARCH_FLAGS}")
  add_custom_command(
    OUTPUT gpu.o
    COMMAND $ENV{MUSA_HOME}/bin/mcc -x musa -O2 -fPIC ${arch_flags} -I${TINYMATH_DIR}/include
            -MD -MF gpu.d -c ${PROJECT_SOURCE_DIR}/csrc/gpu.cu -o gpu.o
    DEPFILE gpu.d)
  target_sources(_native PRIVATE gpu.o)
  target_link_directories(_native PRIVATE $ENV{MUSA_HOME}/lib)
  target_link_libraries(_native PRIVATE musart)
else()
  target_sources(_native PRIVATE csrc/cpu.cpp)
endif()

install(TARGETS _native LIBRARY DESTINATION tinyops)
