/* embq: rowwise quantized embedding tables and pooled lookups, on CUDA GPUs and on CPUs.
 *
 * Each function's comment ends with its terms, in these words.
 *
 * Ownership. Arguments are borrowed for the call, unless the comment says that one is kept.
 *   Borrows      Nothing changes hands.
 *   Lends        The result points into memory that is not the caller's to free.
 *   Gives        The caller owns the result, and frees it with its type's _free, or a text
 *                with free(). On failure it is NULL.
 *   Frees        It ends the caller's hold, which no other call may then be using. NULL is
 *                accepted.
 *
 * Waiting.
 *   no wait      It waits for no device, file or rank.
 *   queues       On a GPU it only queues work in `stream`, so its buffers must live until that
 *                ends. A CUDA graph can capture it. On the CPU it blocks.
 *   blocks       It is done when it returns. It refuses a stream that is being captured.
 *                Replacing memory on a GPU waits for that whole device. Freeing it waits for all
 *                that embq has queued there, and CUDA may wait for the rest; wait for your own
 *                kernels and graph replays first.
 *   collective   It blocks, and every rank calls it: see communicator.h.
 *
 * Threads.
 *   thread-safe  Any number of threads may call it at once, also with the same objects, each with
 *                its own outputs.
 *   one thread   Meanwhile, no other thread may use that object.
 *
 * These rules hold for every function:
 *
 * - It returns EMBQ_OK or an error whose text is in embq_last_error(). The library never prints,
 *   exits or aborts, also when memory runs out.
 * - What it makes or acts on comes first, then its other arguments, its options, and the stream.
 *   Between two buffers, the source comes first, and ids come before their values.
 * - A struct that begins with `struct_size` must have it set to the struct's size. Any other field
 *   left zero takes its default, and options may be NULL. Such structs only ever grow at the end.
 * - `stream` is a cudaStream_t of the device that does the work; NULL is its default stream.
 *   The CPU ignores it.
 * - It leaves the thread's current CUDA device and floating-point mode as it found them.
 * - A buffer or a table on the meta device has a shape and no storage. Writing to one is skipped
 *   without reading the source, and reading one into anything real is an error.
 * - embq keeps hold of each GPU's primary context from its first use, so a program must not call
 *   cudaDeviceReset and then use embq on that GPU again.
 * - After a kernel of any library has faulted on a GPU, every call there gives EMBQ_ERROR_DEVICE
 *   until the process restarts.
 * - A call that takes long, or waits for a lock or a rank, can be stopped: see caller.h.
 * - A forked child may use the CPU and every CPU object, whatever thread-safe calls other threads
 *   were making at the fork. It sees each of their changes whole or not at all. If its parent had
 *   used CUDA, a GPU gives it EMBQ_ERROR_DEVICE.
 */
#ifndef EMBQ_EMBQ_H
#define EMBQ_EMBQ_H

#include "embq/caller.h"
#include "embq/checkpoint.h"
#include "embq/communicator.h"
#include "embq/convert.h"
#include "embq/counters.h"
#include "embq/descriptor.h"
#include "embq/device.h"
#include "embq/follow.h"
#include "embq/format.h"
#include "embq/hot.h"
#include "embq/interaction.h"
#include "embq/lookup.h"
#include "embq/mapping.h"
#include "embq/model.h"
#include "embq/observer.h"
#include "embq/optimizer.h"
#include "embq/plan.h"
#include "embq/progress.h"
#include "embq/publish.h"
#include "embq/rows.h"
#include "embq/shard.h"
#include "embq/source.h"
#include "embq/status.h"
#include "embq/table.h"
#include "embq/view.h"

#endif
