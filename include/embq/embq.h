/* embq: rowwise quantized embedding tables and pooled lookups, on CUDA GPUs and on CPUs.
 *
 * These rules hold for every function:
 *
 * - It returns EMBQ_OK or an error whose text is in embq_last_error(). The library never prints,
 *   exits or aborts.
 * - Arguments are borrowed for the call. Where work outlives the call, the function says so.
 * - A struct that begins with `struct_size` must have it set to the struct's size. Any other field
 *   left zero takes its default, and options may be NULL. Such structs only ever grow at the end.
 * - `stream` is a cudaStream_t of the device that does the work; NULL is its default stream. Work
 *   on the CPU ignores it and is finished when the call returns.
 * - It may be called from any thread, and leaves that thread's current CUDA device and
 *   floating-point mode as it found them.
 * - A buffer or a table on the meta device has a shape and no storage. Writing to one is skipped
 *   without reading the source, and reading one into anything real is an error.
 * - embq keeps hold of each GPU's primary context from its first use, so a program must not call
 *   cudaDeviceReset and then use embq on that GPU again.
 */
#ifndef EMBQ_EMBQ_H
#define EMBQ_EMBQ_H

#include "embq/checkpoint.h"
#include "embq/communicator.h"
#include "embq/counters.h"
#include "embq/descriptor.h"
#include "embq/device.h"
#include "embq/format.h"
#include "embq/interaction.h"
#include "embq/lookup.h"
#include "embq/model.h"
#include "embq/observer.h"
#include "embq/plan.h"
#include "embq/publish.h"
#include "embq/rows.h"
#include "embq/shard.h"
#include "embq/status.h"
#include "embq/table.h"
#include "embq/view.h"

#endif
