/* The lookups as PyTorch's operators. They are a library of their own, libembq_torch, which
 * registers them as it is loaded into a process that has libtorch 2.10 or later.
 *
 * An operator takes its tables as tensors, and prepares a lookup for each set of addresses and
 * settings that it meets. That holds no rows, so it is right for whatever lies there at a call.
 * The functions below name tables by those addresses. A NULL `tables` means all of them. */
#ifndef EMBQ_TORCH_H
#define EMBQ_TORCH_H

#include "embq/lookup.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Succeeds if the operators are registered. Calling it also keeps a linker from dropping the
 * library.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_torch_is_registered(void);

/* embq_lookup_check for every lookup that reads one of the tables, on PyTorch's current streams.
 * This is how a program learns of a bad id on a GPU. `faults` gets the totals, and `culprit` the
 * table in which an error lies, or NULL. Both may be NULL.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_torch_check(const void *const *tables, int64_t count, embq_faults *faults,
                                      const void **culprit);

/* Drops the lookups that read one of the tables, with their faults. Each takes a few KiB, so call
 * this after unloading a model. No captured graph may still use them. Those on a GPU are freed at
 * the next check, or when another is prepared.
 * Frees; no wait; thread-safe. */
EMBQ_API void embq_torch_forget(const void *const *tables, int64_t count);

/* As embq_last_error, for the functions of this header.
 * Lends; no wait; thread-safe. */
EMBQ_API const char *embq_torch_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
