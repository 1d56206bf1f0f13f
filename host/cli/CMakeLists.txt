file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(embq ${sources})
target_link_libraries(embq PRIVATE embq_flags embq_static embq_jansson m ${CMAKE_DL_LIBS})
# It loads the MPI transport from beside the library.
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(embq PROPERTIES
  LINKER_LANGUAGE C BUILD_RPATH $ORIGIN/../lib INSTALL_RPATH $ORIGIN/${libraries})
# ASan makes the dlopen call itself, and would not see a new-style rpath.
if(EMBQ_SANITIZE)
  target_link_options(embq PRIVATE LINKER:--disable-new-dtags)
endif()
