file(GLOB sources CONFIGURE_DEPENDS *.c bench/*.c models/*.c results/*.c)
list(FILTER sources EXCLUDE REGEX "/(main|gpu|gpu_absent)\\.c$")
add_library(embq_perf STATIC ${sources})
target_link_libraries(embq_perf PUBLIC embq_cli embq_cuda_runtime)
if(EMBQ_BACKEND STREQUAL ABSENT)
  target_sources(embq_perf PRIVATE bench/gpu_absent.c)
else()
  target_sources(embq_perf PRIVATE bench/gpu.c)
  embq_add_kernels(embq_perf bench/gather_gpu.cu)
endif()

# The commit is read at every build, and once now for tools that only read the sources.
set(write_commit ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}
  -DHEADER=${CMAKE_CURRENT_BINARY_DIR}/commit.h -P ${PROJECT_SOURCE_DIR}/scripts/cmake/commit.cmake)
execute_process(COMMAND ${write_commit})
add_custom_target(embq_commit ${write_commit} BYPRODUCTS commit.h)
add_dependencies(embq_perf embq_commit)
target_include_directories(embq_perf PRIVATE ${PROJECT_BINARY_DIR})

add_executable(embq-perf main.c)
target_link_libraries(embq-perf PRIVATE embq_perf)
set_target_properties(embq-perf PROPERTIES LINKER_LANGUAGE C BUILD_RPATH $ORIGIN/../lib)
