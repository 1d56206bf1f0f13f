file(GLOB sources CONFIGURE_DEPENDS *.c commands/*.c serving/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(embq_cli STATIC ${sources})
target_link_libraries(embq_cli PUBLIC embq_flags embq_triton_features embq_static embq_jansson m ${CMAKE_DL_LIBS})
# It copies the backend and the library into model repositories.
set_source_files_properties(serving/repository.c PROPERTIES COMPILE_DEFINITIONS
  "EMBQ_LIBRARY_FOLDER=\"${embq_libraries}\";EMBQ_LIBRARY_FILE=\"$<TARGET_SONAME_FILE_NAME:embq_shared>\"")
# ASan makes the dlopen call itself, and would not see a new-style rpath.
if(EMBQ_SANITIZE)
  target_link_options(embq_cli INTERFACE LINKER:--disable-new-dtags)
endif()

add_executable(embq main.c)
target_link_libraries(embq PRIVATE embq_cli)
# It loads the MPI transport from beside the library.
set_target_properties(embq PROPERTIES LINKER_LANGUAGE C BUILD_RPATH $ORIGIN/../lib)
add_dependencies(embq triton_embq)
