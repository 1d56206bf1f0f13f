# Finds libraries by their files, so that CMAKE_PREFIX_PATH alone can point at a bundle of them.

find_package(Threads REQUIRED)

# Makes the target embq_NAME. A header-only library has no LIBRARY argument.
function(embq_require name header package)
  find_path(${name}_INCLUDE_DIR ${header})
  set(library "")
  if(ARGC GREATER 3)
    find_library(${name}_LIBRARY ${ARGV3})
    set(library ${${name}_LIBRARY})
  endif()
  if(NOT ${name}_INCLUDE_DIR OR library MATCHES NOTFOUND)
    message(FATAL_ERROR "${name} is missing. On Debian or Ubuntu, install ${package}.")
  endif()
  add_library(embq_${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(embq_${name} INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(embq_${name} INTERFACE ${library})
endfunction()

embq_require(jansson jansson.h libjansson-dev jansson)
embq_require(xxhash xxhash.h libxxhash-dev)
if(EMBQ_TESTS)
  embq_require(criterion criterion/criterion.h libcriterion-dev criterion)
endif()
