# Each file is compiled for each instruction set. Only these files use those instructions, and
# cpu/dispatch.c checks for them first.
file(GLOB sources CONFIGURE_DEPENDS *.c)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
if(EMBQ_EMULATE_AVX512)
  set(avx512_flags ${avx2_flags} -Wno-psabi -include ${PROJECT_SOURCE_DIR}/tests/support/avx512_emulation.h)
  set_source_files_properties(../dispatch.c TARGET_DIRECTORY embq_host
    PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
endif()

foreach(set avx2 avx512)
  add_library(embq_${set} OBJECT ${sources})
  target_link_libraries(embq_${set} PRIVATE embq_flags embq_xxhash)
  target_compile_definitions(embq_${set} PRIVATE EMBQ_VECTOR_SET="host/cpu/vector/${set}.h")
  # Bunching instructions of one kind, as GCC's scheduler does, fills one pipe and starves the others.
  target_compile_options(embq_${set} PRIVATE ${${set}_flags} $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns2>)
  # The same checks in less code, which halves these files' build. UBSan's then stop with SIGILL.
  if(EMBQ_SANITIZE)
    target_compile_options(embq_${set} PRIVATE -fsanitize-undefined-trap-on-error
      $<$<C_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  endif()
  set_property(TARGET embq_host APPEND PROPERTY EMBQ_VECTOR_OBJECTS $<TARGET_OBJECTS:embq_${set}>)
endforeach()
