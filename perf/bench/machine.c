#include "perf/bench/machine.h"

#include "host/base/error.h"
#include "host/base/sizes.h"
#include "perf/bench/gpu.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

static void keep_ascii(char *text) {
  for (; *text; text++)
    if (*text < ' ' || *text > '~')
      *text = '?';
}

/* Virtual machines give several generations of chips one model name. */
static void read_cpu_signature(char *text, size_t capacity) {
  static const char *const keys[] = {"cpu family", "model", "CPU implementer", "CPU part"};
  *text = '\0';
  FILE *file = fopen("/proc/cpuinfo", "re");
  char line[4096];
  while (file && fgets(line, sizeof line, file) && *line != '\n') {
    char key[32];
    char value[32];
    const bool is_pair = sscanf(line, "%31[^\t:]%*[\t :]%31s", key, value) == 2;
    for (int index = 0; is_pair && index < EMBQ_COUNT_OF(keys); index++)
      if (strcmp(key, keys[index]) == 0)
        (void)snprintf(text + strlen(text), capacity - strlen(text), ", %s %s", key, value);
  }
  if (file)
    (void)fclose(file);
}

embq_status perf_describe_machine(perf_machine *machine, embq_device device) {
  embq_device_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_device_get_info(device, &info));
  *machine = (perf_machine){.device = embq_device_to_name(device),
                            .driver = "none",
                            .memory_bytes = info.memory_bytes,
                            .is_simulated = strstr(info.model, "simulator")};
  char details[160];
  if (device.kind == EMBQ_DEVICE_CUDA) {
    (void)snprintf(details, sizeof details, ", %" PRId64 " multiprocessors", info.processors);
    perf_gpu_describe_driver(machine->driver, sizeof machine->driver);
  } else {
    read_cpu_signature(details, sizeof details);
  }
  (void)snprintf(machine->hardware, sizeof machine->hardware, "%s%s, %s", info.model, details,
                 info.kernels);
  struct utsname names;
  if (uname(&names) != 0)
    return EMBQ_FAIL_ERRNO("cannot read the host's name");
  (void)snprintf(machine->host, sizeof machine->host, "%s", names.nodename);
  (void)snprintf(machine->system, sizeof machine->system, "%s %s", names.sysname, names.release);
  keep_ascii(machine->host);
  keep_ascii(machine->hardware);
  keep_ascii(machine->system);
  return EMBQ_OK;
}

int64_t perf_usable_memory(const perf_machine *machines, int32_t ranks) {
  int64_t least = INT64_MAX;
  for (int32_t rank = 0; rank < ranks; rank++) {
    const perf_machine *own = &machines[rank];
    const bool is_cpu = strcmp(own->device.text, embq_device_to_name(embq_cpu()).text) == 0;
    int64_t sharers = 1;
    for (int32_t other = 0; other < ranks && is_cpu; other++)
      sharers += other != rank && strcmp(own->host, machines[other].host) == 0;
    least = embq_min(least, own->memory_bytes / sharers);
  }
  int64_t usable = EMBQ_MIB;
  while (usable <= least / 4)
    usable *= 2;
  return usable;
}
