include(CheckLanguage)
if(NOT EMBQ_TORCH)
  return()
elseif(EMBQ_TORCH STREQUAL AUTO)
  check_language(CXX)
  if(NOT CMAKE_CXX_COMPILER)
    message(STATUS "Building without PyTorch's operators: there is no C++ compiler")
    return()
  endif()
endif()
enable_language(CXX)

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
add_library(embq_torch SHARED ${sources})
add_library(embq::torch ALIAS embq_torch)
target_link_libraries(embq_torch PUBLIC embq_shared PRIVATE embq_flags embq_plugin Threads::Threads ${CMAKE_DL_LIBS})
# An error is thrown through the C functions above it.
target_compile_options(embq_torch PRIVATE -fexceptions)
# nodelete: PyTorch keeps pointers to its kernels.
target_link_options(embq_torch PRIVATE LINKER:--version-script=${export_map},-z,nodelete)
set_target_properties(embq_torch PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${export_map} BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
add_dependencies(embq embq_torch)
