# Finds the CUDA toolkit, and sets EMBQ_BACKEND to REAL, SIMULATED or ABSENT.

if(DEFINED ENV{XDG_CACHE_HOME})
  set(installed_by_scripts $ENV{XDG_CACHE_HOME}/embq/cuda)
else()
  set(installed_by_scripts $ENV{HOME}/.cache/embq/cuda)
endif()

if(CMAKE_CUDA_COMPILER)
  set(EMBQ_NVCC ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(EMBQ_NVCC $ENV{CUDACXX})
else()
  find_program(EMBQ_NVCC nvcc PATHS /usr/local/cuda/bin ${installed_by_scripts}/bin)
endif()

if(NOT EMBQ_CUDA OR (EMBQ_CUDA STREQUAL AUTO AND NOT EMBQ_NVCC))
  set(EMBQ_BACKEND ABSENT)
  message(STATUS "Building for the CPU alone: EMBQ_CUDA is OFF, or there is no nvcc")
  return()
endif()
if(NOT EMBQ_NVCC)
  message(FATAL_ERROR "EMBQ_CUDA is ${EMBQ_CUDA}, but there is no nvcc. scripts/test installs one.")
endif()

# The nvcc on PATH may be a wrapper script, so it is asked where it really lies.
execute_process(COMMAND ${EMBQ_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE settings)
if(NOT settings MATCHES "_HERE_=([^\n]*)")
  message(FATAL_ERROR "${EMBQ_NVCC} does not run. Set CUDACXX to another nvcc, or EMBQ_CUDA to OFF. "
    "It said: ${settings}")
endif()
file(REAL_PATH ${CMAKE_MATCH_1} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
# Headers of another toolkit must not win, so these come before the system's folders.
file(GLOB targets ${toolkit}/targets/*)
find_path(EMBQ_CUDA_INCLUDE_DIR cuda_runtime_api.h
  HINTS ${toolkit} ${targets} PATH_SUFFIXES include REQUIRED)

execute_process(COMMAND ${EMBQ_NVCC} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
set(embq_every_chip "")
foreach(chip 80 86 89 90 100 120)
  if(known MATCHES "sm_${chip}(\n|$)")
    list(APPEND embq_every_chip ${chip}-real)
    set(newest ${chip})
  endif()
endforeach()
# Machine code serves only its own major version. A chip with none, such as sm_110, compiles the
# newest PTX that is no newer than itself.
list(APPEND embq_every_chip 80-virtual ${newest}-virtual)

if(EMBQ_CUDA STREQUAL SIMULATED)
  set(EMBQ_BACKEND SIMULATED)
  enable_language(CXX)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    message(FATAL_ERROR "The simulator needs g++, whose instrumentation it hooks.")
  endif()
  return()
endif()

set(EMBQ_BACKEND REAL)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${embq_every_chip} CACHE STRING "The GPUs to build for")
endif()
set(CMAKE_CUDA_COMPILER ${EMBQ_NVCC})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "embq needs CUDA 12 or later, and ${EMBQ_NVCC} is "
    "${CMAKE_CUDA_COMPILER_VERSION}. Set CUDACXX to another nvcc, or EMBQ_CUDA to OFF.")
endif()
find_library(EMBQ_CUDART cudart_static HINTS ${toolkit} ${targets} PATH_SUFFIXES lib64 lib REQUIRED)
# nvcc's own link line would bring in the C++ library, which nothing here uses.
set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")
