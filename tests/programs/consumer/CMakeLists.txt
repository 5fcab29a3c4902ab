# A project that uses an installed tracer in each way that its CMake package offers.
cmake_minimum_required(VERSION 3.13)
project(consumer C)
find_package(tracer ${VERSION} REQUIRED)

function(program name)
  add_executable(${name} ../linked.c)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

program(headers tracer::tracer)
program(hooks tracer::hooks)
program(shared tracer::shared)
program(static tracer::static)
program(hooks-shared tracer::hooks tracer::shared)
program(hooks-static tracer::hooks tracer::static)

add_custom_target(flamegraph COMMAND tracer::cli flamegraph --weight calls -- $<TARGET_FILE:hooks>)
