/* Rank 0 deals each shard to a rank that holds it, and keeps the folder as a lone writer would.
 * Every rank writes its files, and rank 0 gathers their hashes and publishes the manifest. The
 * ranks agree after each step, so a failure anywhere stops them all. */
#include "host/checkpoint/write/save_together.h"
#include "host/base/interrupt.h"
#include "host/base/wording.h"
#include "host/checkpoint/write/mapping_file.h"
#include "host/checkpoint/write/save_delta.h"

#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/base/progress.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/write/checkpoint_folder.h"
#include "host/checkpoint/write/data_files.h"
#include "host/comm/communicator.h"
#include "host/table/parts.h"

#include <stdlib.h>

enum { NOBODY = -1 };

typedef struct saving {
  embq_communicator *communicator;
  int32_t rank;
  int32_t ranks;
  bool drops_partial_tables;
  bool wants_delta;
  const embq_saved_entry *entries;
  embq_tracker *tracker;
  embq_write_job job;
  int64_t *first_shards; /* of each table, in the arrays that have an entry for every shard */
  int64_t shard_count;
  uint8_t *holds;   /* this rank's for every shard; on rank 0, then every rank's */
  int32_t *writers; /* for every shard */
  uint64_t *marks;  /* for every shard: a hash of its scales and biases */
  int64_t *tallies; /* for each rank */
  int64_t word_count;
  uint64_t *words; /* this rank's marks and hashes; on rank 0, then every rank's */
  embq_data_files *files;
  embq_checkpoint_folder folder;
  bool may_publish;
} saving;

static embq_status agree(const saving *save, embq_status status) {
  return embq_communicator_agree(save->communicator, status);
}

static embq_status survey(saving *save, uint64_t *fingerprint) {
  const embq_manifest *pending = save->job.pending;
  EMBQ_TRY_ALLOC(save->first_shards, embq_alloc_array(pending->total, sizeof *save->first_shards));
  for (int64_t index = 0; index < pending->total; index++) {
    save->first_shards[index] = save->shard_count;
    save->shard_count += pending->tables[index].shard_count;
  }
  EMBQ_TRY_ALLOC(save->holds, embq_alloc_array(save->shard_count, save->rank ? 1 : save->ranks));
  EMBQ_TRY_ALLOC(save->writers, embq_alloc_array(save->shard_count, sizeof *save->writers));
  EMBQ_TRY_ALLOC(save->marks, embq_alloc_array(save->shard_count, sizeof *save->marks));
  EMBQ_TRY_ALLOC(save->tallies, embq_alloc_array(save->ranks, sizeof *save->tallies));
  embq_mix(fingerprint, save->drops_partial_tables + 2 * save->wants_delta);
  for (int64_t index = 0, at = 0; index < pending->total; index++) {
    const embq_stored_table *table = &pending->tables[index];
    embq_mix_text(fingerprint, table->name);
    embq_mix(fingerprint, table->format);
    embq_mix(fingerprint,
             table->attributes ? (int64_t)embq_manifest_checksum(table->attributes) : 0);
    const embq_id_map *map = table->mapping.map;
    if (map)
      embq_mix(fingerprint, map->image ? (int64_t)embq_map_fingerprint(map) : map->kind);
    for (int64_t alias = 0; alias < table->alias_count; alias++)
      embq_mix_text(fingerprint, table->aliases[alias]);
    for (int64_t shard = 0; shard < table->shard_count; shard++, at++) {
      const embq_region *region = &table->shards[shard].region;
      embq_mix(fingerprint, region->rows);
      embq_mix(fingerprint, region->columns);
      const embq_saved_entry *entry = &save->entries[index];
      save->holds[at] = embq_saved_entry_holds(entry, region);
      if (save->holds[at] && entry->table)
        EMBQ_TRY(embq_in_stored_table(embq_check_readable(entry->table, region), table));
    }
  }
  return EMBQ_OK;
}

/* A shard that several ranks hold goes to the one that has the least to write so far. */
static void deal_shards(const saving *save) {
  const embq_manifest *pending = save->job.pending;
  for (int64_t index = 0, at = 0; index < pending->total; index++) {
    const embq_stored_table *table = &pending->tables[index];
    for (int64_t shard = 0; shard < table->shard_count; shard++, at++) {
      int32_t writer = NOBODY;
      for (int32_t rank = 0; rank < save->ranks; rank++)
        if (save->holds[rank * save->shard_count + at] &&
            (writer == NOBODY || save->tallies[rank] < save->tallies[writer]))
          writer = rank;
      const embq_region *region = &table->shards[shard].region;
      if (writer != NOBODY)
        save->tallies[writer] += region->rows * embq_row_bytes(table->format, region->columns);
      save->writers[at] = writer;
    }
  }
}

/* A rank's second shard of a table goes in a second file, since a tensor is named after its table.
 */
static embq_status assign_files(const saving *save, int64_t index) {
  embq_stored_table *table = &save->job.pending->tables[index];
  int32_t *writers = save->writers + save->first_shards[index];
  const embq_region *gap = NULL;
  bool any_held = false;
  memset(save->tallies, 0, (size_t)save->ranks * sizeof *save->tallies);
  for (int64_t shard = 0; shard < table->shard_count; shard++) {
    const embq_region *region = &table->shards[shard].region;
    any_held |= writers[shard] != NOBODY && (region->rows > 0 || table->rows == 0);
    gap = !gap && writers[shard] == NOBODY && region->rows > 0 ? region : gap;
    writers[shard] = writers[shard] == NOBODY ? 0 : writers[shard];
    table->shards[shard].file_index =
        writers[shard] + save->ranks * save->tallies[writers[shard]]++;
  }
  if (table->owner)
    return gap ? EMBQ_FAIL_ARGUMENT("table '%s': no rank's %s has %s", table->owner,
                                    save->entries[index].trained
                                        ? "optimizer"
                                        : save->entries[index].side_array->kind->name,
                                    embq_region_to_text(gap, table->dim).text)
               : EMBQ_OK;
  if (gap && any_held && !save->drops_partial_tables)
    return EMBQ_FAIL_ARGUMENT(
        "table '%s': no rank holds %s%s", table->name, embq_region_to_text(gap, table->dim).text,
        embq_worded("; EMBQ_SAVE_PARTLY_META_AS_META saves its shape alone", "", ""));
  if (gap || !any_held)
    embq_pending_drop_rows(save->job.pending, index);
  return EMBQ_OK;
}

static embq_status read_shard(void *context, int64_t index, int64_t shard, int64_t first_row,
                              const embq_view *rows) {
  const saving *save = context;
  const embq_stored_table *table = &save->job.pending->tables[index];
  const embq_region region = embq_some_rows(table->shards[shard].region, first_row, rows->rows);
  const embq_saved_entry *entry = &save->entries[index];
  EMBQ_TRY(embq_saved_entry_read(entry, table, &region, rows->data));
  embq_mark_params(&save->marks[save->first_shards[index] + shard], entry, &region, rows->data);
  return embq_tracker_advance(save->tracker, rows->rows * rows->columns);
}

/* Calls `visit` on each stored shard, with the place of its mark and hashes among the words. */
typedef void word_visitor(const saving *save, int64_t at, embq_stored_shard *shard, int64_t word);

static void visit_words(const saving *save, word_visitor *visit) {
  const embq_manifest *pending = save->job.pending;
  memset(save->tallies, 0, (size_t)save->ranks * sizeof *save->tallies);
  for (int64_t index = 0; index < pending->total; index++) {
    for (int64_t shard = 0; shard < pending->tables[index].shard_count; shard++) {
      const int64_t at = save->first_shards[index] + shard;
      embq_stored_shard *stored = &pending->tables[index].shards[shard];
      if (visit)
        visit(save, at, stored, save->tallies[save->writers[at]]);
      save->tallies[save->writers[at]] += 1 + embq_shard_blocks(stored);
    }
  }
}

static void put_words(const saving *save, int64_t at, embq_stored_shard *shard, int64_t word) {
  if (save->writers[at] != save->rank)
    return;
  save->words[word] = save->marks[at];
  memcpy(&save->words[word + 1], shard->hashes,
         (size_t)embq_shard_blocks(shard) * sizeof(uint64_t));
}

static void take_words(const saving *save, int64_t at, embq_stored_shard *shard, int64_t word) {
  const uint64_t *words = save->words + save->writers[at] * save->word_count + word;
  save->marks[at] = *words;
  memcpy(shard->hashes, words + 1, (size_t)embq_shard_blocks(shard) * sizeof(uint64_t));
}

static int64_t own_bytes(const saving *save) {
  int64_t bytes = 0;
  for (int64_t index = 0; index < save->job.pending->total; index++) {
    const embq_stored_table *table = &save->job.pending->tables[index];
    for (int64_t shard = 0; shard < table->shard_count; shard++)
      if (save->writers[save->first_shards[index] + shard] == save->rank)
        bytes += table->shards[shard].region.rows *
                 embq_row_bytes(table->format, table->shards[shard].region.columns);
  }
  return bytes;
}

static embq_status assign_all_files(saving *save) {
  for (int64_t index = 0; index < save->job.pending->total; index++)
    EMBQ_TRY(assign_files(save, index));
  save->tracker->total = own_bytes(save);
  return embq_check_mapping_entries(save->job.pending);
}

static embq_status begin(saving *save) {
  EMBQ_TRY(embq_data_files_plan(&save->files, &save->job));
  visit_words(save, NULL);
  for (int32_t rank = 0; rank < save->ranks; rank++)
    save->word_count = embq_max(save->word_count, save->tallies[rank]);
  EMBQ_TRY_ALLOC(save->words, embq_alloc_array(save->word_count * (save->rank ? 1 : save->ranks),
                                               sizeof *save->words));
  if (save->rank != 0)
    return EMBQ_OK;
  EMBQ_TRY(embq_folder_claim(&save->folder, &save->job));
  return embq_folder_begin_save(&save->folder, &save->job, embq_data_files_count(save->files));
}

/* No reader could join column shards whose scales differ. */
static embq_status publish(saving *save) {
  const embq_manifest *pending = save->job.pending;
  visit_words(save, take_words);
  for (int64_t index = 0; index < pending->total; index++) {
    const embq_stored_table *table = &pending->tables[index];
    const uint64_t *marks = save->marks + save->first_shards[index];
    for (int64_t shard = 1; shard < table->shard_count; shard++)
      if (table->shards[shard].region.first_column > 0 && marks[shard] != marks[shard - 1])
        return EMBQ_FAIL(EMBQ_ERROR_VALUE,
                         "table '%s': %s have other scales or biases than the columns before them; "
                         "columns must be cut after quantizing",
                         table->name,
                         embq_region_to_text(&table->shards[shard].region, table->dim).text);
  }
  json_t *document;
  EMBQ_TRY(embq_manifest_to_json(pending, &document));
  return embq_folder_publish(&save->folder, &save->job, document);
}

static embq_status run(saving *save, embq_status status) {
  embq_communicator *communicator = save->communicator;
  const bool leads = save->rank == 0;
  uint64_t fingerprint = 0;
  if (status == EMBQ_OK)
    status = survey(save, &fingerprint);
  EMBQ_TRY(embq_agree_on(
      communicator, status, fingerprint,
      "tables or shards, or observers, optimizers or keys, or only one saves a delta"));
  EMBQ_TRY(status);
  EMBQ_TRY(
      embq_communicator_gather(communicator, save->holds, (size_t)save->shard_count, save->holds));
  if (leads)
    deal_shards(save);
  EMBQ_TRY(embq_communicator_broadcast(communicator, save->writers,
                                       (size_t)save->shard_count * sizeof *save->writers));
  status = assign_all_files(save);
  if (save->wants_delta) {
    bool is_done;
    EMBQ_TRY(agree(save, status));
    EMBQ_TRY(embq_save_delta(&save->job, save->entries, communicator, &is_done));
    if (is_done)
      return EMBQ_OK;
  }
  EMBQ_TRY(agree(save, status == EMBQ_OK ? begin(save) : status));
  EMBQ_TRY(embq_communicator_broadcast(communicator, &save->folder.data_stem,
                                       sizeof save->folder.data_stem));
  EMBQ_TRY(agree(save, embq_data_files_write(save->files, &save->folder.data_stem)));
  EMBQ_TRY(agree(save, leads ? embq_data_files_find(save->files) : embq_check_interrupt_now()));
  save->may_publish = true;
  visit_words(save, put_words);
  EMBQ_TRY(embq_communicator_gather(communicator, save->words,
                                    (size_t)save->word_count * sizeof *save->words, save->words));
  return embq_tell_version(
      &save->job, &save->folder,
      embq_agree_on_publishing(communicator, save->job.path, leads ? publish(save) : EMBQ_OK));
}

embq_status embq_save_together(const char *path, embq_manifest *pending,
                               const embq_saved_entry *entries, const embq_save_options *options,
                               embq_tracker *tracker, embq_status status) {
  const embq_transport *transport = &options->communicator->transport;
  saving save = {options->communicator,
                 transport->rank,
                 transport->ranks,
                 options->flags & EMBQ_SAVE_PARTLY_META_AS_META,
                 options->flags & EMBQ_SAVE_DELTA,
                 .entries = entries,
                 .tracker = tracker};
  save.job = (embq_write_job){path,
                              pending,
                              .context = &save,
                              .discard_stored_rows = options->flags & EMBQ_SAVE_DISCARD_STORED_ROWS,
                              .produce_shard = read_shard,
                              .rank = save.rank,
                              .ranks = save.ranks,
                              .tracker = tracker,
                              .version = options->version};
  status = run(&save, status);
  const embq_saved_error error = embq_save_error();
  if (save.files && !save.may_publish)
    embq_data_files_delete(save.files);
  embq_data_files_free(save.files);
  embq_folder_release(&save.folder);
  free(save.first_shards);
  free(save.holds);
  free(save.writers);
  free(save.marks);
  free(save.tallies);
  free(save.words);
  embq_restore_error(&error);
  return status;
}
