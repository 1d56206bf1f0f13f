file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(embq ${sources})
target_link_libraries(embq PRIVATE embq_flags embq_static embq_jansson m)
set_target_properties(embq PROPERTIES LINKER_LANGUAGE C)
