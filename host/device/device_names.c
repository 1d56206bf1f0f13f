/* Between devices and their names. */
#include "host/base/error.h"
#include "host/base/text.h"
#include "host/device/scope.h"

#include <stdio.h>
#include <strings.h>

static embq_device best_device(void) {
  int32_t count = 0;
  (void)embq_cuda_backend.device->count(&count); /* a broken driver leaves the CPU */
  for (int32_t index = 0; index < count; index++)
    if (embq_cuda_backend.device->check(index) == EMBQ_OK)
      return embq_cuda(index);
  return embq_cpu();
}

embq_status embq_device_parse(const char *text, embq_device *device) {
  EMBQ_REQUIRE(text);
  EMBQ_REQUIRE(device);
  int64_t index;
  if (strcasecmp(text, "auto") == 0)
    *device = best_device();
  else if (strcasecmp(text, "cpu") == 0)
    *device = embq_cpu();
  else if (strcasecmp(text, "meta") == 0)
    *device = embq_meta();
  else if (strcasecmp(text, "cuda") == 0)
    *device = embq_cuda(0);
  else if (strncasecmp(text, "cuda:", 5) == 0 && embq_parse_int64(text + 5, &index) && index >= 0 &&
           index <= INT32_MAX)
    *device = embq_cuda((int32_t)index);
  else
    return EMBQ_FAIL_ARGUMENT("unknown device '%s'; choose auto, cpu, cuda:N or meta", text);
  return EMBQ_OK;
}

embq_device_name embq_device_to_name(embq_device device) {
  embq_device_name name;
  if (device.kind == EMBQ_DEVICE_CUDA)
    (void)snprintf(name.text, sizeof name.text, "cuda:%d", device.index);
  else
    (void)snprintf(name.text, sizeof name.text, "%s",
                   device.kind == EMBQ_DEVICE_CPU ? "cpu"
                   : embq_is_meta(device)         ? "meta"
                                                  : "unset");
  return name;
}
