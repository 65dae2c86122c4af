cmake_minimum_required(VERSION 3.18)
project(heat CXX)

find_package(OpenMP REQUIRED)
add_executable(heat heat.cpp)
target_link_libraries(heat PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(heat PRIVATE -foffload=nvptx-none)
# GCC makes the offload image when it links, and OpenMP::OpenMP_CXX gives -fopenmp only to the compiler.
target_link_options(heat PRIVATE -fopenmp -foffload=nvptx-none -no-pie)

enable_testing()
find_program(OFFMAP offmap REQUIRED)
add_test(NAME heat COMMAND ${OFFMAP} run --fail-on-leak --device host -- $<TARGET_FILE:heat>)
set_tests_properties(heat PROPERTIES ENVIRONMENT OMP_TARGET_OFFLOAD=mandatory)
