add_executable(embq-gpu-timings gpu_timings.c)
embq_add_kernels(embq-gpu-timings pure_gather.cu)
target_link_libraries(embq-gpu-timings PRIVATE embq_flags embq_static embq_cuda_runtime)
set_target_properties(embq-gpu-timings PROPERTIES LINKER_LANGUAGE C)
