cmake_minimum_required(VERSION 3.18)
project(loom LANGUAGES CXX)

add_library(loom STATIC src/compile.cc)
set_target_properties(loom PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(loom PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

# They choose the calls that the compiler writes. None of these libraries is linked.
foreach(switch WITH_CUDA WITH_CUDNN WITH_MKL_CBLAS WITH_MKLDNN)
  option(${switch} "" OFF)
  target_compile_definitions(loom PRIVATE ${switch}=$<BOOL:${${switch}}>)
endforeach()

add_executable(loomopt src/loomopt.cc)
target_link_libraries(loomopt PRIVATE loom)

install(TARGETS loom EXPORT loom DESTINATION lib)
install(TARGETS loomopt)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT loom FILE loomConfig.cmake NAMESPACE loom:: DESTINATION lib/cmake/loom)

enable_testing()
add_subdirectory(tests)
