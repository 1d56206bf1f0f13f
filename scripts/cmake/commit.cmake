# Writes the commit that SOURCE is at to HEADER, and leaves the file alone if it is the same.
cmake_minimum_required(VERSION 3.22)

if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git -C ${SOURCE} describe --always --dirty --abbrev=40 --exclude=*
    OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${HEADER} CONTENT "#define PERF_COMMIT \"@commit@\"\n" @ONLY)
