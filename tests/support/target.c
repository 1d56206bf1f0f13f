#include "tests/support/target.h"

#include <stdlib.h>

_Thread_local embq_device target = {EMBQ_DEVICE_CPU, 0};

static embq_device_info describe_target(void) {
  embq_device_info info = {.struct_size = sizeof info};
  OK(embq_device_get_info(target, &info));
  return info;
}

void use_cpu_kernels(const char *name) {
  setenv("EMBQ_CPU", name, 1);
  if (embq_device_check(target) != EMBQ_OK && strstr(embq_last_error(), " lacks"))
    cr_skip_test("%s", embq_last_error());
  cr_assert(strcmp(describe_target().kernels, name) == 0);
}

void use_gpu(void) {
  int32_t count;
  const bool found = embq_cuda_device_count(&count) == EMBQ_OK && count > 0;
  cr_assert(found || !getenv("EMBQ_REQUIRE_GPU"), "there is no GPU, and one is required");
  if (!found)
    cr_skip_test("there is no GPU");
  target = embq_cuda(count - 1);
}

void skip_if_repeated(const char *file) {
  const char *kernel = getenv("EMBQ_POOL_KERNEL");
  const bool never_pools = strstr(file, "conformance/optimizer/") ||
                           (strstr(file, "conformance/quantize/") && !strstr(file, "float_mode"));
  if (never_pools && kernel && strcmp(kernel, "general") != 0)
    cr_skip_test("it launches no pooling kernel");
}

bool target_is_simulated(void) {
  return strstr(describe_target().model, "simulator");
}

embq_format next_affine_format(embq_format format) {
  embq_format_traits traits = {.struct_size = sizeof traits};
  while (embq_format_name(format) && embq_format_get_traits(format, &traits) == EMBQ_OK &&
         traits.family != EMBQ_FAMILY_AFFINE)
    format++;
  return format;
}

int format_count(void) {
  int count = 0;
  EACH_FORMAT(format) count++;
  return count;
}
