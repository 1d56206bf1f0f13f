/* Where a rank runs, as a result records it. */
#ifndef EMBQ_PERF_MACHINE_H
#define EMBQ_PERF_MACHINE_H

#include "embq/device.h"

/* Plain bytes, so that ranks can send it. Its texts are ASCII. */
typedef struct perf_machine {
  char host[256];
  embq_device_name device;
  char hardware[512]; /* results are comparable only if this is the same */
  char driver[64];
  char system[160];
  int64_t memory_bytes;
  bool is_simulated;
} perf_machine;

embq_status perf_describe_machine(perf_machine *machine, embq_device device);

/* What the MLPerf shape may fill on each rank: half of the least share of memory, rounded down to a
 * power of two so that like machines run the same case. */
int64_t perf_usable_memory(const perf_machine *machines, int32_t ranks);

#endif
