#include "host/checkpoint/write/saved_optimizers.h"

#include "host/base/memory.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/manifest/stored_optimizer.h"

embq_status embq_await_optimizers(const embq_save_options *options) {
  EMBQ_TRY(embq_check_optimizer_list(options->optimizers, options->optimizer_count));
  for (int64_t index = 0; index < options->optimizer_count; index++) {
    if (options->optimizers[index]->lacks_state)
      return EMBQ_FAIL_ARGUMENT("a load of the optimizer's state failed halfway");
    EMBQ_TRY(embq_await_steps(options->optimizers[index]));
  }
  return EMBQ_OK;
}

static embq_status set_attributes(embq_stored_table *table, json_t *attributes) {
  table->attributes = attributes;
  return attributes ? EMBQ_OK
                    : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while writing JSON");
}

static embq_status add_remainder(embq_manifest *pending, embq_saved_entry *entries, int64_t index) {
  embq_saved_entry *entry = &entries[pending->total];
  const embq_stored_table *owner = &pending->tables[index];
  *entry = (embq_saved_entry){.optimizer = entries[index].optimizer,
                              .trained = entries[index].trained,
                              .state = EMBQ_STATE_REMAINDER};
  EMBQ_TRY_ALLOC(entry->name, embq_join_text(owner->name, EMBQ_REMAINDER_SUFFIX));
  const embq_stored_table whole = {.name = entry->name,
                                   .rows = owner->rows,
                                   .dim = owner->dim,
                                   .format = EMBQ_FORMAT_INT8H,
                                   .shards = owner->shards,
                                   .shard_count = owner->shard_count,
                                   .is_remainder = true};
  EMBQ_TRY(embq_pending_add(pending, &whole));
  const int64_t added = pending->tables[index].remainder = pending->total - 1;
  EMBQ_TRY(embq_pending_resize(pending, added, entry->trained->remainder_rows));
  return set_attributes(&pending->tables[added],
                        embq_remainder_attributes(&pending->tables[index]));
}

static embq_status add_table(embq_manifest *pending, embq_saved_entry *entries, int64_t index,
                             const embq_optimizer *optimizer, const embq_trained_table *trained,
                             const embq_step_settings *settings) {
  if (index < 0)
    return EMBQ_FAIL_ARGUMENT("the optimizer trains it, but it is not among the tables to save");
  if (entries[index].trained)
    return EMBQ_FAIL_ARGUMENT("two of the optimizers train it");
  if (pending->tables[index].is_meta)
    return EMBQ_FAIL_ARGUMENT("it is saved as a meta table, which has no optimizer's state");
  entries[index].optimizer = optimizer;
  entries[index].trained = trained;
  const embq_stored_optimizer stored = {optimizer->options.kind, settings->eps, trained->seed,
                                        settings->steps};
  EMBQ_TRY(set_attributes(&pending->tables[index], embq_optimizer_to_attributes(&stored)));
  return trained->remainder_rows > 0 ? add_remainder(pending, entries, index) : EMBQ_OK;
}

embq_status embq_pending_add_optimizers(embq_manifest *pending, embq_saved_entry *entries,
                                        const embq_address_index *tables,
                                        const embq_save_options *options) {
  for (int64_t number = 0; number < options->optimizer_count; number++) {
    const embq_optimizer *optimizer = options->optimizers[number];
    embq_step_settings settings;
    EMBQ_TRY(embq_read_settings(optimizer, &settings));
    for (const embq_trained_table *trained = optimizer->tables;
         trained < optimizer->tables + optimizer->table_count; trained++) {
      const embq_status status =
          add_table(pending, entries, embq_address_index_find(tables, trained->table), optimizer,
                    trained, &settings);
      if (status != EMBQ_OK)
        return embq_prefix_feature(optimizer->lookup, trained->feature), status;
    }
  }
  return EMBQ_OK;
}
