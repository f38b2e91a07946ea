cmake_minimum_required(VERSION 3.16)
project(consumer C)

find_package(nvfp4 999 QUIET)
if(nvfp4_FOUND)
  message(FATAL_ERROR "a version from the future was found")
endif()
find_package(nvfp4 0.1 REQUIRED)

add_executable(with_shared main.c)
target_link_libraries(with_shared PRIVATE nvfp4::nvfp4)
add_executable(with_static main.c)
target_link_libraries(with_static PRIVATE nvfp4::static)
