file(GLOB sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support OBJECT ${sources})
target_link_libraries(test_support PUBLIC embq_flags embq_static embq_criterion embq_jansson m)

# Makes the program test-NAME from the files that match the patterns.
function(embq_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set(kernels ${sources})
  list(FILTER sources INCLUDE REGEX "\\.c$")
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  add_executable(test-${name} ${sources})
  embq_add_kernels(test-${name} ${kernels})
  target_link_libraries(test-${name} PRIVATE test_support embq_cuda_runtime Threads::Threads)
  set_target_properties(test-${name} PROPERTIES LINKER_LANGUAGE C)
endfunction()

function(embq_run_tests name program filter labels if_none_ran)
  add_test(NAME ${name} COMMAND test-${program} --filter ${filter})
  # Criterion exits with 0 when it has run nothing. `if_none_ran` is SKIP or FAIL.
  set_tests_properties(${name} PROPERTIES
    LABELS "${labels}" TIMEOUT 1200 ${if_none_ran}_REGULAR_EXPRESSION "Tested: 0 ")
endfunction()

# Runs a program's `cuda` suite. A real GPU may be absent, but the simulator may not.
function(embq_run_cuda_tests name program labels)
  if(EMBQ_BACKEND STREQUAL SIMULATED)
    embq_run_tests(${name} ${program} "cuda/*" "simulated;${labels}" FAIL)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT EMBQ_REQUIRE_GPU=1)
  elseif(EMBQ_BACKEND STREQUAL REAL)
    embq_run_tests(${name} ${program} "cuda/*" "gpu;${labels}" SKIP)
  endif()
endfunction()

if(NOT EMBQ_BACKEND STREQUAL ABSENT)
  embq_test_program(known-answers cudasim/known_answers/*)
  embq_run_cuda_tests(known-answers known-answers "")
  embq_test_program(cuda cuda/*.c)
  embq_run_cuda_tests(cuda-runtime cuda "")
endif()
if(EMBQ_BACKEND STREQUAL SIMULATED AND NOT EMBQ_COVERAGE)
  embq_test_program(planted-bugs cudasim/planted_bugs/*)
  embq_run_cuda_tests(planted-bugs planted-bugs "")
  embq_test_program(simulated cuda/simulated/*.c)
  embq_run_tests(simulated-machine simulated "*" simulated FAIL)
endif()

embq_test_program(conformance conformance/*.c)
embq_test_program(slow slow/*.c)
foreach(kernels scalar avx2 avx512)
  set(if_absent SKIP)
  if(kernels STREQUAL scalar)
    set(if_absent FAIL)
  endif()
  embq_run_tests(conformance-${kernels} conformance "${kernels}/*" cpu ${if_absent})
  embq_run_tests(slow-${kernels} slow "${kernels}/*" "cpu;slow" ${if_absent})
endforeach()
embq_run_cuda_tests(conformance-cuda conformance "")
embq_run_cuda_tests(slow-cuda slow slow)

embq_test_program(unit unit/*.c)
embq_run_tests(unit unit "*" cpu FAIL)

embq_test_program(cli cli/*.c)
target_compile_definitions(test-cli PRIVATE EMBQ_PROGRAM="$<TARGET_FILE:embq>")
add_dependencies(test-cli embq)
embq_run_tests(cli-cpu cli "!(cuda)/*" cpu FAIL)
embq_run_cuda_tests(cli-cuda cli "")

if(EMBQ_EMULATE_AVX512 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(../host/cpu/avx512.c ../host/cpu/dispatch.c
    TARGET_DIRECTORY embq_host PROPERTIES COMPILE_OPTIONS
    "-mavx2;-mfma;-mf16c;-Wno-psabi;-include;${CMAKE_CURRENT_SOURCE_DIR}/support/avx512_emulation.h")
endif()
