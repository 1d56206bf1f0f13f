file(GLOB sources CONFIGURE_DEPENDS base/*.c threads/*.c format/*.c plan/*.c file/*.c cpu/*.c cpu/step/*.c meta/*.c
  device/*.c quantize/*.c keys/*.c hot/*.c comm/*.c table/*.c model/*.c lookup/*.c optimizer/*.c
  source/*.c checkpoint/*/*.c convert/*.c)
add_library(embq_host OBJECT ${sources})
target_link_libraries(embq_host PRIVATE embq_flags embq_jansson embq_xxhash)

# -O2 would neither vectorise its loops over rows nor hoist their branches.
set_source_files_properties(format/portable.c PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

if(EMBQ_VECTOR_KERNELS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|aarch64|arm64")
  add_subdirectory(cpu/vector)
endif()

add_library(embq_plugin STATIC plugin/failure.c)
target_link_libraries(embq_plugin PRIVATE embq_flags)
