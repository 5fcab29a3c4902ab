# find_package(tracer) defines these targets:
#   tracer::tracer   the headers; there is nothing to link
#   tracer::hooks    the headers, and a hook in every function
#   tracer::shared   the headers and the shared library, so that a program traces itself whenever it runs
#   tracer::static   the headers and the static library, for a program that cannot preload
#   tracer::cli      the tracer-cli program

if(CMAKE_VERSION VERSION_LESS 3.13)
  set(tracer_FOUND FALSE)
  set(tracer_NOT_FOUND_MESSAGE "tracer needs CMake 3.13 or later")
  return()
endif()
if(TARGET tracer::tracer)
  return()
endif()

# Links are resolved first: where /lib leads to /usr/lib, the prefix is /usr.
get_filename_component(_tracer_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_tracer_prefix "${_tracer_prefix}/../../.." ABSOLUTE)

add_library(tracer::tracer INTERFACE IMPORTED)
set_target_properties(tracer::tracer PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_tracer_prefix}/include")

add_library(tracer::hooks INTERFACE IMPORTED)
set_target_properties(tracer::hooks PROPERTIES
  INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:C,CXX>:-finstrument-functions>"
  INTERFACE_LINK_LIBRARIES tracer::tracer)

# tracer.h refers to the library only weakly. So --as-needed would drop the shared one, and nothing would be taken
# out of the static one.
add_library(tracer::shared INTERFACE IMPORTED)
set_target_properties(tracer::shared PROPERTIES
  INTERFACE_LINK_DIRECTORIES "${_tracer_prefix}/lib"
  INTERFACE_LINK_LIBRARIES "tracer::tracer;-Wl,--push-state,--no-as-needed,-ltracer,--pop-state")

add_library(tracer::static STATIC IMPORTED)
set_target_properties(tracer::static PROPERTIES
  IMPORTED_LOCATION "${_tracer_prefix}/lib/libtracer.a"
  INTERFACE_LINK_OPTIONS "LINKER:--undefined=tracer_shim_mark"
  INTERFACE_LINK_LIBRARIES "tracer::tracer;-pthread")

add_executable(tracer::cli IMPORTED)
set_target_properties(tracer::cli PROPERTIES IMPORTED_LOCATION "${_tracer_prefix}/bin/tracer-cli")

unset(_tracer_prefix)
