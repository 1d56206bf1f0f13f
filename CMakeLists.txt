cmake_minimum_required(VERSION 3.22)

file(STRINGS include/embq/status.h version_lines REGEX "#define EMBQ_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version_lines}")
list(JOIN version . version)
project(embq VERSION ${version} LANGUAGES C)

set(EMBQ_CUDA AUTO CACHE STRING "ON, OFF, AUTO (if nvcc is found), or SIMULATED for tests")
set(EMBQ_MPI AUTO CACHE STRING "ON, OFF, or AUTO (if MPI is found): the MPI transport")
option(EMBQ_DOWNLOAD "Get jansson and xxHash with apt, into the build folder, if they are missing" ON)
option(EMBQ_TESTS "Build the tests, which need Criterion" OFF)
option(EMBQ_WERROR "Make warnings errors" OFF)
option(EMBQ_SANITIZE "Build host code with ASan and UBSan" OFF)
option(EMBQ_EMULATE_AVX512 "For tests: run the AVX-512 kernels on AVX2" OFF)
option(EMBQ_COVERAGE "Count the lines that simulated kernels run" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
include(scripts/cmake/dependencies.cmake)
include(scripts/cmake/toolkit.cmake)
include(scripts/cmake/flags.cmake)

add_subdirectory(host)
if(EMBQ_BACKEND STREQUAL SIMULATED)
  add_subdirectory(tests/cudasim)
endif()
add_subdirectory(cuda)

foreach(kind SHARED STATIC)
  string(TOLOWER embq_${kind} library)
  add_library(${library} ${kind} $<TARGET_OBJECTS:embq_host> $<TARGET_OBJECTS:embq_cuda>)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME embq LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE embq_flags embq_jansson embq_cuda_runtime Threads::Threads m)
endforeach()
set(export_map ${PROJECT_SOURCE_DIR}/scripts/cmake/exports.map)
set_target_properties(embq_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${export_map})
# nodelete: the pool's threads sleep inside the library, so it must outlive a dlclose.
target_link_options(embq_shared PRIVATE
  LINKER:--version-script=${export_map},--no-undefined,-z,nodelete)

add_library(embq::embq ALIAS embq_shared)

add_subdirectory(host/cli)
add_subdirectory(host/mpi)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(perf)
endif()
if(EMBQ_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(NOT EMBQ_BACKEND STREQUAL SIMULATED)
  include(scripts/cmake/install.cmake)
endif()
