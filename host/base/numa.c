#include "host/base/numa.h"

#include "host/base/error.h"
#include "host/base/text.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_NODES = 1024, WORD_BITS = sizeof(unsigned long) * CHAR_BIT };

/* Gives "" unless the whole line fits. */
static void read_line(const char *bus_id, const char *name, char *line, int capacity) {
  const char *root = secure_getenv("EMBQ_SYSFS");
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/bus/pci/devices/%s/%s", root ? root : "/sys", bus_id, name);
  FILE *file = fopen(path, "re");
  char *end = file && fgets(line, capacity, file) ? strchr(line, '\n') : NULL;
  *(end ? end : line) = '\0';
  if (file)
    (void)fclose(file);
}

void embq_numa_describe(embq_device_info *info) {
  char node[24] = "";
  if (*info->bus_id) {
    read_line(info->bus_id, "numa_node", node, sizeof node);
    read_line(info->bus_id, "local_cpulist", info->cpus, sizeof info->cpus);
  }
  if (!embq_parse_int64(node, &info->numa_node))
    info->numa_node = -1;
}

static void parse_cpus(const char *list, cpu_set_t *cpus) {
  CPU_ZERO(cpus);
  for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
    const size_t first = strtoul(list, &end, 10);
    const size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
    for (size_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
      CPU_SET(cpu, cpus);
  }
}

/* Containers often forbid this. Pages then still come from the node that first touches them. */
static void prefer_node(int64_t node) {
  if (node < 0 || node >= MAX_NODES)
    return;
  unsigned long nodes[MAX_NODES / WORD_BITS] = {0};
  nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
  (void)syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes, MAX_NODES + 1UL);
}

embq_status embq_numa_bind(const embq_device_info *info) {
  if (!*info->cpus)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "the system does not say which CPUs are near it");
  cpu_set_t near;
  cpu_set_t allowed;
  parse_cpus(info->cpus, &near);
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    CPU_ZERO(&allowed);
  CPU_AND(&allowed, &allowed, &near);
  /* A launcher's narrower choice is kept. A thread that was bound to another GPU has none left. */
  if (sched_setaffinity(0, sizeof near, CPU_COUNT(&allowed) ? &allowed : &near) != 0)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "this process may use none of its CPUs, which are %s",
                     info->cpus);
  prefer_node(info->numa_node);
  return EMBQ_OK;
}
