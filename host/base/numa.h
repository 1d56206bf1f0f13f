/* Which CPUs and memory lie near a PCI device, as Linux reports it under /sys or $EMBQ_SYSFS. */
#ifndef EMBQ_BASE_NUMA_H
#define EMBQ_BASE_NUMA_H

#include "embq/device.h"

/* Fills in numa_node and cpus from bus_id, as far as they are known. */
void embq_numa_describe(embq_device_info *info);

/* Binds the calling thread to info->cpus, and prefers info->numa_node for its new memory. */
embq_status embq_numa_bind(const embq_device_info *info);

#endif
