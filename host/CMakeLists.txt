file(GLOB sources CONFIGURE_DEPENDS base/*.c format/*.c plan/*.c cpu/*.c meta/*.c runtime/*.c
  runtime/ranks/*.c io/*.c)
if(NOT EMBQ_VECTOR_KERNELS OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER sources EXCLUDE REGEX "/avx[0-9]+\\.c$")
else()
  set_source_files_properties(cpu/dispatch.c PROPERTIES COMPILE_DEFINITIONS EMBQ_HAS_AVX_KERNELS)
endif()
add_library(embq_host OBJECT ${sources})
target_link_libraries(embq_host PRIVATE embq_flags embq_jansson embq_xxhash)

# -O2 would neither vectorise its loops over rows nor hoist their branches.
set_source_files_properties(format/portable.c PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# Only these files use these instructions, and cpu/dispatch.c checks for them first.
set_source_files_properties(cpu/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
set_source_files_properties(cpu/avx512.c PROPERTIES
  COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma;-mf16c")
# Bunching instructions of one kind, as GCC's scheduler does, fills one pipe and starves the others.
set_property(SOURCE cpu/avx2.c cpu/avx512.c APPEND PROPERTY
  COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns2>)
# The same checks in less code, which halves these files' build. UBSan's then stop with SIGILL.
if(EMBQ_SANITIZE)
  set_property(SOURCE cpu/avx2.c cpu/avx512.c APPEND PROPERTY COMPILE_OPTIONS
    -fsanitize-undefined-trap-on-error
    $<$<C_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
endif()
