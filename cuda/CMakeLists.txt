add_library(embq_cuda OBJECT)
add_library(embq_cuda_runtime INTERFACE)
target_link_libraries(embq_cuda PRIVATE embq_flags embq_cuda_runtime)
if(EMBQ_BACKEND STREQUAL ABSENT)
  target_sources(embq_cuda PRIVATE absent.c)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c lookup/*.c libraries/*.c)
list(FILTER sources EXCLUDE REGEX "/absent\\.c$")
target_sources(embq_cuda PRIVATE ${sources})
file(GLOB kernels CONFIGURE_DEPENDS kernels/*/*.cu)
embq_add_kernels(embq_cuda ${kernels})

target_include_directories(embq_cuda_runtime SYSTEM INTERFACE ${EMBQ_CUDA_INCLUDE_DIR})
if(EMBQ_BACKEND STREQUAL SIMULATED)
  target_link_libraries(embq_cuda_runtime INTERFACE cudasim)
else()
  # Linked statically, so that one binary also starts on a host with no driver.
  target_link_libraries(embq_cuda_runtime INTERFACE
    ${EMBQ_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
endif()
