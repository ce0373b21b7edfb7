cmake_minimum_required(VERSION 3.18)
project(demo LANGUAGES CXX)

find_package(loom REQUIRED)
add_executable(demo demo.cc)
target_link_libraries(demo PRIVATE loom::loom)
