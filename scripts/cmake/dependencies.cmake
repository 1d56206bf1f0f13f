# Finds libraries by their files, so that CMAKE_PREFIX_PATH alone can point at a bundle of them.

find_package(Threads REQUIRED)

set(embq_unpacked ${PROJECT_BINARY_DIR}/dependencies)

# Gets packages from the system's apt sources into the build folder, which needs no root.
function(embq_unpack_packages)
  find_program(EMBQ_APT_GET apt-get)
  if(NOT EMBQ_APT_GET OR NOT EMBQ_DOWNLOAD)
    return()
  endif()
  message(STATUS "Unpacking ${ARGN} into ${embq_unpacked}")
  file(MAKE_DIRECTORY ${embq_unpacked}/lists/partial)
  set(apt ${EMBQ_APT_GET} -qq -o Dir::State::Lists=${embq_unpacked}/lists
    -o Dir::Cache=${embq_unpacked} -o APT::Sandbox::User=root)
  execute_process(COMMAND ${apt} update)
  execute_process(COMMAND ${apt} download ${ARGN} WORKING_DIRECTORY ${embq_unpacked})
  file(GLOB packages ${embq_unpacked}/*.deb)
  foreach(package ${packages})
    execute_process(COMMAND dpkg-deb --extract ${package} ${embq_unpacked})
  endforeach()
endfunction()

macro(embq_find name header)
  find_path(${name}_INCLUDE_DIR ${header} PATHS ${embq_unpacked}/usr/include)
  set(library "")
  if(NOT name STREQUAL xxhash) # it is used from its header alone
    find_library(${name}_LIBRARY ${name}
      PATHS ${embq_unpacked}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
    set(library ${${name}_LIBRARY})
  endif()
endmacro()

# Makes the target embq_NAME. Any further arguments are the Debian packages to unpack for it.
function(embq_require name header)
  embq_find(${name} ${header})
  if(ARGN AND (NOT ${name}_INCLUDE_DIR OR library MATCHES NOTFOUND))
    embq_unpack_packages(${ARGN})
    embq_find(${name} ${header})
  endif()
  if(NOT ${name}_INCLUDE_DIR OR library MATCHES NOTFOUND)
    message(FATAL_ERROR "${name} is missing. Install lib${name}-dev on Debian or Ubuntu, "
      "or ${name}-devel elsewhere, or add its prefix to CMAKE_PREFIX_PATH.")
  endif()
  add_library(embq_${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(embq_${name} INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(embq_${name} INTERFACE ${library})
endfunction()

embq_require(jansson jansson.h libjansson-dev libjansson4)
embq_require(xxhash xxhash.h libxxhash-dev)
if(EMBQ_TESTS AND NOT EMBQ_SANITIZE_THREADS) # tests/threads has that build's runner
  embq_require(criterion criterion/criterion.h)
endif()
