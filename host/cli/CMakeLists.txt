file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(embq ${sources})
target_link_libraries(embq PRIVATE embq_flags embq_static embq_jansson m ${CMAKE_DL_LIBS})
# It loads the MPI transport from beside the library.
set_target_properties(embq PROPERTIES LINKER_LANGUAGE C BUILD_RPATH $ORIGIN/../lib)
# ASan makes the dlopen call itself, and would not see a new-style rpath.
if(EMBQ_SANITIZE)
  target_link_options(embq PRIVATE LINKER:--disable-new-dtags)
endif()
