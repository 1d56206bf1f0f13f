#include "host/checkpoint/read/load_optimizer.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/stored_optimizer.h"
#include "host/checkpoint/read/load_side_array.h"
#include "host/table/parts.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct loading {
  embq_optimizer *optimizer;
  const embq_checkpoint *checkpoint;
  uint64_t flags;
  bool stores;
  const embq_stored_table **stored; /* for each trained table */
  embq_stored_optimizer first;      /* the settings of the first */
  uint8_t *piece;
  int64_t piece_capacity;
} loading;

static embq_status find_stored(const loading *load, const embq_model *model) {
  const embq_optimizer *optimizer = load->optimizer;
  const embq_manifest *manifest = &load->checkpoint->manifest;
  for (int64_t index = 0; model && index < model->count; index++) {
    const int64_t trained =
        embq_address_index_find(&optimizer->table_index, model->entries[index].table);
    const int64_t found = embq_name_index_find(&manifest->names, model->entries[index].name);
    if (trained >= 0 && found >= 0 && !load->stored[trained])
      load->stored[trained] = &manifest->tables[found];
  }
  for (int64_t index = 0; index < optimizer->table_count; index++) {
    const embq_trained_table *trained = &optimizer->tables[index];
    if (!load->stored[index] && (model || !*trained->table->name))
      return EMBQ_FAIL_ARGUMENT("no name that '%s' has is given for the table of feature %d",
                                load->checkpoint->path, trained->feature);
    if (!load->stored[index])
      EMBQ_TRY(embq_checkpoint_find(load->checkpoint, trained->table->name, &load->stored[index]));
  }
  return EMBQ_OK;
}

static embq_status check_rows(const loading *load, const char *what, int64_t stored, int64_t own) {
  if (own == stored || load->flags & (own > stored ? EMBQ_LOAD_GROW : EMBQ_LOAD_TRUNCATE))
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT(
      "the checkpoint has %" PRId64 " %s, but the optimizer %" PRId64 "; %s", stored, what, own,
      own > stored
          ? embq_worded("EMBQ_LOAD_GROW would add zeros", "", "grow=True would add zeros")
          : embq_worded("EMBQ_LOAD_TRUNCATE would drop some", "", "truncate=True would drop some"));
}

static embq_status check_table(loading *load, const embq_trained_table *trained,
                               const embq_stored_table *stored, embq_stored_optimizer *settings) {
  const embq_table *table = trained->table;
  const embq_optimizer_kind kind = load->optimizer->options.kind;
  const embq_stored_table *remainder = embq_remainder_in(&load->checkpoint->manifest, stored);
  EMBQ_TRY(embq_read_stored_optimizer(stored, settings));
  if (settings->kind != kind)
    return EMBQ_FAIL_ARGUMENT("it was trained by %s, but the optimizer is %s",
                              embq_optimizer_names[settings->kind], embq_optimizer_names[kind]);
  if (trained == load->optimizer->tables)
    load->first = *settings;
  if (settings->steps != load->first.steps || settings->eps != load->first.eps)
    return EMBQ_FAIL_ARGUMENT(
        "it has another step or eps than '%s', so another optimizer trained it",
        load->stored[0]->name);
  if (!embq_table_has_shape(table, stored->format, table->storage.rows, stored->dim))
    return EMBQ_FAIL_ARGUMENT("the checkpoint has %s, but the table is %s",
                              embq_shape_to_text(stored->format, stored->rows, stored->dim).text,
                              embq_table_to_text(table).text);
  if (remainder)
    EMBQ_TRY(embq_check_remainder(remainder, stored->format));
  EMBQ_TRY(embq_check_stored_rows(stored));
  EMBQ_TRY(check_rows(load, "rows", stored->rows, table->storage.rows));
  return check_rows(load, "remainder_rows", remainder ? remainder->rows : 0,
                    trained->remainder_rows);
}

static embq_status check_params(const uint8_t *rows, const embq_region *region, int64_t stride) {
  for (int64_t row = 0; row < region->rows; row++)
    if (memcmp(rows + row * stride + region->columns, EMBQ_REMAINDER_PARAMS,
               EMBQ_REMAINDER_PARAM_BYTES) != 0)
      return EMBQ_FAIL(EMBQ_ERROR_FILE,
                       "the remainder of row %" PRId64 " has not a scale of 1 and a bias of -128",
                       region->first_row + row);
  return EMBQ_OK;
}

/* `source` may be NULL, and the rows that it lacks are zeros. */
static embq_status load_region(loading *load, const embq_trained_table *trained,
                               embq_state_kind kind, const embq_stored_table *source,
                               const embq_held_shard *held) {
  enum { PIECE_BYTES = 8 << 20 };
  const embq_region all = embq_state_extent(held, kind);
  const bool is_sums = kind == EMBQ_STATE_SUMS;
  const int64_t stride =
      is_sums ? (int64_t)sizeof(float) : all.columns + EMBQ_REMAINDER_PARAM_BYTES;
  const int64_t stored_rows = source ? source->rows : 0;
  for (int64_t first = all.first_row, end; first < embq_end_row(&all); first = end) {
    const bool is_stored = source && first < stored_rows;
    end = is_stored ? embq_min(embq_piece_end(source, first, embq_piece_rows(source)), stored_rows)
                    : first + PIECE_BYTES / stride;
    end = embq_min(end, embq_end_row(&all));
    const embq_region piece = {first, end - first, all.first_column, all.columns};
    EMBQ_TRY_ALLOC_MORE(load->piece, piece.rows * stride, &load->piece_capacity);
    if (is_stored)
      EMBQ_TRY(embq_checkpoint_read_unnamed(load->checkpoint, source, &piece, load->piece));
    else
      memset(load->piece, is_sums ? 0 : EMBQ_REMAINDER_ZERO, (size_t)(piece.rows * stride));
    if (is_stored && !is_sums)
      EMBQ_TRY(check_params(load->piece, &piece, stride));
    EMBQ_TRY(embq_check_state(kind, &piece, load->piece, stride, EMBQ_ERROR_FILE));
    if (load->stores)
      EMBQ_TRY(embq_write_state(load->optimizer, trained, kind, &piece, load->piece, stride));
  }
  return EMBQ_OK;
}

static embq_status load_table(loading *load, embq_trained_table *trained,
                              const embq_stored_table *stored) {
  embq_stored_optimizer settings;
  const embq_stored_table *sums = NULL;
  EMBQ_TRY(check_table(load, trained, stored, &settings));
  if (embq_keeps_sums(load->optimizer))
    EMBQ_TRY(embq_find_row_tensor(load->checkpoint, stored, EMBQ_SUMS_TENSOR, &sums));
  for (const embq_held_shard *held = trained->shards; held < trained->shards + trained->shard_count;
       held++) {
    if (sums)
      EMBQ_TRY(load_region(load, trained, EMBQ_STATE_SUMS, sums, held));
    EMBQ_TRY(load_region(load, trained, EMBQ_STATE_REMAINDER,
                         embq_remainder_in(&load->checkpoint->manifest, stored), held));
  }
  trained->seed = load->stores ? settings.seed : trained->seed;
  return EMBQ_OK;
}

static embq_status load_all(loading *load, const embq_model *model) {
  embq_optimizer *optimizer = load->optimizer;
  EMBQ_TRY_ALLOC(load->stored, embq_alloc_array(optimizer->table_count, sizeof(void *)));
  EMBQ_TRY(find_stored(load, model));
  EMBQ_TRY(embq_await_steps(optimizer));
  for (int64_t index = 0; index < optimizer->table_count; index++)
    EMBQ_TRY_AS(load_table(load, &optimizer->tables[index], load->stored[index]), "table '%s'",
                load->stored[index]->name);
  return load->stores ? embq_write_settings(optimizer, load->first.steps, load->first.eps)
                      : EMBQ_OK;
}

embq_status embq_read_optimizer(embq_optimizer *optimizer, const embq_checkpoint *checkpoint,
                                const embq_model *model, uint64_t flags, bool stores) {
  loading load = {optimizer, checkpoint, flags, .stores = stores};
  if (stores)
    embq_hold_interrupts();
  const embq_status status = load_all(&load, model);
  if (stores) {
    embq_resume_interrupts();
    optimizer->lacks_state = status != EMBQ_OK;
  }
  free((void *)load.stored);
  free(load.piece);
  return embq_in_operation(status, "the optimizer's state", NULL);
}

static embq_status load_alone(embq_optimizer *optimizer, const embq_checkpoint *checkpoint,
                              const embq_model *model, const embq_load_options *options) {
  EMBQ_REQUIRE(optimizer);
  EMBQ_REQUIRE(checkpoint);
  embq_load_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  if (ours.region || ours.sharding || ours.plan || ours.optimizer_count ||
      ours.flags & ~(uint64_t)(EMBQ_LOAD_GROW | EMBQ_LOAD_TRUNCATE))
    return EMBQ_FAIL_ARGUMENT("only EMBQ_LOAD_GROW and EMBQ_LOAD_TRUNCATE apply to an optimizer");
  EMBQ_TRY(embq_read_optimizer(optimizer, checkpoint, model, ours.flags, false));
  return embq_read_optimizer(optimizer, checkpoint, model, ours.flags, true);
}

embq_status embq_optimizer_load(embq_optimizer *optimizer, const embq_checkpoint *checkpoint,
                                const embq_model *model, const embq_load_options *options) {
  return embq_in_operation(load_alone(optimizer, checkpoint, model, options), "load", NULL);
}
