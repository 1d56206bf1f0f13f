file(GLOB sources CONFIGURE_DEPENDS *.c commands/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(embq_cli STATIC ${sources})
target_link_libraries(embq_cli PUBLIC embq_flags embq_static embq_jansson m ${CMAKE_DL_LIBS})
# ASan makes the dlopen call itself, and would not see a new-style rpath.
if(EMBQ_SANITIZE)
  target_link_options(embq_cli INTERFACE LINKER:--disable-new-dtags)
endif()

add_executable(embq main.c)
target_link_libraries(embq PRIVATE embq_cli)
# It loads the MPI transport from beside the library.
set_target_properties(embq PROPERTIES LINKER_LANGUAGE C BUILD_RPATH $ORIGIN/../lib)
