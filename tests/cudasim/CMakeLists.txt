file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cudasim STATIC ${sources})
target_include_directories(cudasim SYSTEM PRIVATE ${EMBQ_CUDA_INCLUDE_DIR})
target_link_libraries(cudasim PRIVATE embq_flags Threads::Threads INTERFACE stdc++ ${CMAKE_DL_LIBS})
foreach(library IN ITEMS "nccl;2" "cublas;13")
  list(POP_FRONT library name major)
  add_library(cudasim_${name} SHARED stand_ins/${name}.c)
  set_target_properties(cudasim_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${major})
  target_link_libraries(cudasim_${name} PRIVATE embq_flags)
  add_dependencies(cudasim cudasim_${name})
  string(TOUPPER CUDASIM_${name}_PATH path)
  target_compile_definitions(cudasim PRIVATE ${path}="$<TARGET_SONAME_FILE:cudasim_${name}>")
endforeach()
# Fibers jump between stacks, which a shadow stack would forbid.
target_compile_options(cudasim PRIVATE -fcf-protection=none)

set(flags -include ${CMAKE_CURRENT_SOURCE_DIR}/device_code.h -Wno-unknown-pragmas
  -fno-strict-aliasing -fno-exceptions)
if(EMBQ_COVERAGE)
  list(APPEND flags -O0 --coverage)
  target_link_options(cudasim INTERFACE --coverage)
else()
  # ThreadSanitizer's calls report every load and store, and hooks.cpp receives them.
  list(APPEND flags -O1 -fsanitize=thread,undefined,float-cast-overflow -fno-sanitize-recover=all
    -fno-sanitize=pointer-overflow,null --param=tsan-instrument-func-entry-exit=0)
  target_link_options(cudasim INTERFACE -fsanitize=undefined)
endif()
set(CUDASIM_KERNEL_FLAGS ${flags} PARENT_SCOPE)
