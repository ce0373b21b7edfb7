cmake_minimum_required(VERSION 3.20)
project(tinymath LANGUAGES CXX)

add_library(tinymath STATIC src/reduce.cpp)
target_include_directories(tinymath PUBLIC include)
set_target_properties(tinymath PROPERTIES POSITION_INDEPENDENT_CODE ON)
