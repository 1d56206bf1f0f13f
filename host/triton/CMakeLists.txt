# The command writes the configuration that the backend reads, so both have this part.
add_library(embq_triton_features STATIC features.c)
target_link_libraries(embq_triton_features PUBLIC embq_plugin embq_jansson PRIVATE embq_flags)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/features\\.c$")
# Triton's functions stay undefined: its library has another name in the wheel than in the containers.
add_library(triton_embq SHARED ${sources})
target_link_libraries(triton_embq PRIVATE embq_flags embq_triton_features embq_shared Threads::Threads m)
# nodelete: the thread that withdraws a failed model outlives that model.
target_link_options(triton_embq PRIVATE LINKER:-z,nodelete)
# A model repository has its libraries beside it.
set_target_properties(triton_embq PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN;$ORIGIN/embq")
