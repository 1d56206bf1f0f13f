# embq_flags: how all of the project's code is compiled.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
foreach(language C CXX CUDA)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# A project that includes this one may have no build type.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-O2>)
endif()
set(CMAKE_C_FLAGS_CHECKED "-O1 -g1")
set(CMAKE_CXX_FLAGS_CHECKED "-O2 -g1")

add_library(embq_flags INTERFACE)
target_include_directories(embq_flags INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(embq_flags INTERFACE $<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
target_compile_definitions(embq_flags INTERFACE
  EMBQ_VERSION_TEXT="${PROJECT_VERSION}" EMBQ_MAJOR_TEXT="${PROJECT_VERSION_MAJOR}")

# Every backend must give the same bits, so the compilers may not fuse a multiply and an add.
set(host_flags -ffp-contract=off -Wall -Wextra -Wshadow)
# The last two let C programs link the kernels without the C++ library.
set(nvcc_flags --fmad=false --threads=0 -lineinfo -Xfatbin=-compress-all
  -Xcompiler=-Wall,-ffp-contract=off,-fno-exceptions,-fno-threadsafe-statics)
if(EMBQ_WERROR)
  list(APPEND host_flags -Werror)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()
target_compile_options(embq_flags INTERFACE
  "$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

if(EMBQ_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  target_compile_options(embq_flags INTERFACE "$<$<COMPILE_LANGUAGE:C>:${sanitizers}>")
  target_link_options(embq_flags INTERFACE ${sanitizers})
endif()

if(EMBQ_FUZZ)
  target_compile_options(embq_flags INTERFACE -fsanitize=fuzzer-no-link)
endif()

if(EMBQ_SANITIZE_THREADS)
  target_compile_options(embq_flags INTERFACE -fsanitize=thread)
  target_link_options(embq_flags INTERFACE -fsanitize=thread)
endif()

# Adds .cu files to a target, for nvcc or for the simulator.
function(embq_add_kernels target)
  target_sources(${target} PRIVATE ${ARGN})
  if(EMBQ_BACKEND STREQUAL SIMULATED)
    set_source_files_properties(${ARGN} PROPERTIES
      LANGUAGE CXX COMPILE_OPTIONS "${CUDASIM_KERNEL_FLAGS}")
  endif()
endfunction()
