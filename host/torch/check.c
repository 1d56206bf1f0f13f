/* Reporting the faults that the operators' lookups have met. */
#include "embq/torch.h"
#include "host/torch/failure.h"
#include "host/torch/prepared.h"
#include "host/torch/shim.h"

#include <stdlib.h>
#include <string.h>

static embq_status check_one(const prepared_lookup *prepared, embq_faults *total,
                             embq_faults *own) {
  void *stream;
  TRY(torch_current_stream(prepared->keys->device, &stream));
  const embq_status status = embq_lookup_check(prepared->lookup, own, stream);
  total->bad_ids += own->bad_ids;
  total->bad_bags += own->bad_bags;
  total->dropped_bags += own->dropped_bags;
  total->wire_overflows += own->wire_overflows;
  total->unknown_keys += own->unknown_keys;
  return plugin_adopt_error(status);
}

/* From the last to the first, so that the first failure's message is the one that stays. */
static embq_status check_all(prepared_lookup *const *listed, int64_t count, embq_faults *total,
                             const void **culprit) {
  embq_status status = EMBQ_OK;
  while (count-- > 0) {
    const prepared_lookup *prepared = listed[count];
    embq_faults own = {sizeof own, .feature = -1, .sample = -1};
    const embq_status failure = check_one(prepared, total, &own);
    if (failure != EMBQ_OK || (status == EMBQ_OK && own.feature >= 0)) {
      status = failure;
      *culprit = prepared->keys[prepared->is_sharded || own.feature < 0 ? 0 : own.feature].memory;
      total->feature = own.feature;
      total->sample = own.sample;
      total->id = own.id;
    }
    torch_release_lookup(listed[count]);
  }
  return status;
}

embq_status embq_torch_check(const void *const *tables, int64_t count, embq_faults *faults,
                             const void **culprit) {
  TRY(embq_torch_is_registered());
  embq_faults total = {sizeof total, .feature = -1, .sample = -1};
  const size_t least = offsetof(embq_faults, unknown_keys); /* as in release 0.1 */
  if (faults && faults->struct_size < least)
    return FAIL_ARGUMENT("faults.struct_size is %zu, and must be at least %zu", faults->struct_size,
                         least);
  prepared_lookup **listed;
  int64_t listed_count;
  TRY(torch_list_lookups(tables, count, &listed, &listed_count));
  const void *table = NULL;
  const embq_status status = check_all(listed, listed_count, &total, &table);
  free(listed);
  if (status != EMBQ_ERROR_PEER) /* freeing would wait for a rank that is dead */
    torch_free_retired();
  if (faults) {
    total.struct_size = faults->struct_size;
    memcpy(faults, &total, total.struct_size < sizeof total ? total.struct_size : sizeof total);
  }
  if (culprit)
    *culprit = table;
  return status;
}
