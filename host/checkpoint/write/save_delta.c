/* Rank 0 holds the folder throughout. Each rank compares its shards with the checkpoint, rank 0
 * decides between a delta and a new base, each rank writes its changed rows, and rank 0 publishes
 * the manifest. A lone writer is rank 0 of one. */
#include "host/checkpoint/write/save_delta.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/write/checkpoint_folder.h"
#include "host/checkpoint/write/delta_file.h"
#include "host/comm/communicator.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Past any of these, or half the base's bytes, the chain is compacted. A reader keeps every file
 * open and parses every slice, but a large job should still get several deltas to a base. */
enum {
  MOST_FILES = 256,
  MOST_SLICES = 4096,
  MOST_SLICES_EVER = 100000,
  LEAST_DELTAS = 16,
  BASE_SHARE = 2
};

/* A reader may by default open 1,024 files. Deltas keep within that, unless it would leave a job
 * too few of them to be of use. */
enum { USUAL_OPEN_FILES = 900, FEWEST_DELTAS = 4 };

enum { MERGED_WORDS = 1 << 15 };

typedef enum verdict { WRITE_DELTA, WRITE_BASE, WRITE_NOTHING } verdict;

typedef struct saving {
  embq_write_job job;
  embq_communicator *communicator;
  int32_t ranks;
  embq_checkpoint_folder folder;
  embq_checkpoint *old;
  int64_t *matches;
  embq_delta_contents contents;
  bool needs_base;
  int64_t most_owned;  /* shards, of any rank */
  int64_t *tallies;    /* for each rank */
  uint64_t *exchanged; /* this rank's words; on rank 0, then every rank's */
  embq_file file;
  bool may_publish;
} saving;

static bool leads(const saving *save) {
  return save->contents.rank == 0;
}

static embq_status agree(const saving *save, embq_status status) {
  return save->communicator ? embq_communicator_agree(save->communicator, status) : status;
}

static embq_status broadcast(const saving *save, void *data, size_t bytes) {
  return save->communicator ? embq_communicator_broadcast(save->communicator, data, bytes)
                            : EMBQ_OK;
}

static embq_status gather(const saving *save, int64_t words) {
  return save->communicator
             ? embq_communicator_gather(save->communicator, save->exchanged,
                                        (size_t)words * sizeof *save->exchanged, save->exchanged)
             : EMBQ_OK;
}

/* Leaves every rank with the OR of all ranks' first `words` words. */
static embq_status merge(const saving *save, int64_t words) {
  EMBQ_TRY(gather(save, words));
  for (int64_t at = words; leads(save) && at < words * save->ranks; at++)
    save->exchanged[at % words] |= save->exchanged[at];
  return broadcast(save, save->exchanged, (size_t)words * sizeof *save->exchanged);
}

static embq_status agree_on_need(saving *save, embq_status status) {
  EMBQ_TRY(agree(save, status));
  *save->exchanged = save->needs_base;
  EMBQ_TRY(merge(save, 1));
  save->needs_base = *save->exchanged;
  return EMBQ_OK;
}

enum { REPORT_WORDS = sizeof(embq_shard_report) / sizeof(uint64_t) };

/* A lone writer takes each table whole, however it lies. */
static embq_status list_shards(saving *save) {
  embq_delta_contents *contents = &save->contents;
  const embq_manifest *pending = contents->pending;
  int64_t capacity = 0;
  EMBQ_TRY_ALLOC(save->tallies, embq_alloc_array(save->ranks, sizeof *save->tallies));
  for (int64_t index = 0; index < pending->total; index++) {
    const embq_stored_table *table = &pending->tables[index];
    for (int64_t at = 0; at < (save->communicator ? table->shard_count : !table->is_meta); at++) {
      embq_compared_shard shard = {index, .region = embq_whole(table->rows, table->dim)};
      if (save->communicator)
        shard =
            (embq_compared_shard){index, table->shards[at].region,
                                  .writer = (int32_t)(table->shards[at].file_index % save->ranks)};
      if (shard.region.rows == 0)
        continue;
      EMBQ_TRY_ALLOC_MORE(contents->shards, contents->shard_count + 1, &capacity);
      contents->shards[contents->shard_count++] = shard;
      save->most_owned = embq_max(save->most_owned, ++save->tallies[shard.writer]);
    }
  }
  const int64_t words =
      embq_max(save->most_owned * REPORT_WORDS, save->communicator ? MERGED_WORDS : 1);
  EMBQ_TRY_ALLOC(save->exchanged,
                 embq_alloc_array(words * (leads(save) ? save->ranks : 1), sizeof(uint64_t)));
  EMBQ_TRY_ALLOC(contents->reports,
                 embq_alloc_array(contents->shard_count, sizeof *contents->reports));
  EMBQ_TRY_ALLOC(save->matches, embq_alloc_array(pending->total, sizeof *save->matches));
  return EMBQ_OK;
}

/* What cannot be opened is left to the full save, which mends it or says why it must not. */
static embq_status open_old(saving *save) {
  const embq_status status = embq_checkpoint_open(&save->old, save->job.path);
  save->needs_base =
      status != EMBQ_OK ||
      !embq_has_same_structure(save->contents.pending, &save->old->manifest, save->matches);
  return status == EMBQ_ERROR_FILE || status == EMBQ_ERROR_IO ? EMBQ_OK : status;
}

static embq_status open_together(saving *save) {
  embq_status status = list_shards(save);
  if (status == EMBQ_OK && leads(save))
    status = embq_folder_claim(&save->folder, &save->job);
  EMBQ_TRY(agree(save, status));
  EMBQ_TRY(status);
  EMBQ_TRY(agree(save, open_old(save)));
  const uint64_t own = save->old ? embq_manifest_checksum(save->old->manifest.document) : 0;
  uint64_t first = own;
  EMBQ_TRY(broadcast(save, &first, sizeof first));
  save->needs_base |= first != own; /* a network file system may show a rank an older save */
  return agree_on_need(save, EMBQ_OK);
}

static embq_status compare_keys(saving *save) {
  embq_delta_contents *contents = &save->contents;
  const int64_t count = contents->pending->count;
  EMBQ_TRY_ALLOC(contents->key_changes, embq_alloc_array(count, sizeof *contents->key_changes));
  EMBQ_TRY_ALLOC(contents->changed, embq_alloc_array(count, sizeof *contents->changed));
  for (int64_t index = 0; index < count && !save->needs_base; index++) {
    const embq_stored_table *stored = &save->old->manifest.tables[save->matches[index]];
    const embq_stored_mapping *mapping = &contents->pending->tables[index].mapping;
    embq_pairs *changes = &contents->key_changes[index];
    if (stored->mapping.tensors.file)
      EMBQ_TRY(embq_compare_mapping(changes, mapping->map, save->old, stored, &save->needs_base));
    int64_t erased = 0;
    while (erased < changes->count && changes->items[erased].value == EMBQ_NO_ROW)
      erased++;
    contents->changed[index] = (embq_changed_keys){.table = index,
                                                   .erased = erased,
                                                   .placed = changes->count - erased,
                                                   .count = mapping->outline.count};
  }
  return EMBQ_OK;
}

static embq_status compare(saving *save) {
  const embq_delta_contents *contents = &save->contents;
  embq_tracker_begin(save->job.tracker, "comparing", save->job.tracker->total);
  for (int64_t at = 0; at < contents->shard_count && !save->needs_base; at++) {
    embq_compared_shard *shard = &contents->shards[at];
    if (shard->writer != contents->rank)
      continue;
    const embq_status status = embq_compare_shard(
        shard, &contents->entries[shard->index], &contents->pending->tables[shard->index],
        save->old, &save->old->manifest.tables[save->matches[shard->index]], save->job.tracker,
        &save->needs_base);
    EMBQ_TRY(save->needs_base ? EMBQ_OK : status);
  }
  return leads(save) ? compare_keys(save) : EMBQ_OK;
}

/* The shards from `first` on that share its rows. */
static int64_t band_length(const embq_delta_contents *contents, int64_t first) {
  int64_t end = first + 1;
  while (end < contents->shard_count && contents->shards[end].region.first_column > 0)
    end++;
  return end - first;
}

/* A row that has changed in any column shard is written by all, so readers get whole rows. */
static embq_status merge_band(const saving *save, embq_compared_shard *band, int64_t length) {
  for (int64_t first = 0; first < embq_changed_words(band); first += MERGED_WORDS) {
    const int64_t words = embq_min(MERGED_WORDS, embq_changed_words(band) - first);
    memset(save->exchanged, 0, (size_t)words * sizeof *save->exchanged);
    for (const embq_compared_shard *shard = band; shard < band + length; shard++)
      for (int64_t word = 0; shard->changed && word < words; word++)
        save->exchanged[word] |= shard->changed[first + word];
    EMBQ_TRY(merge(save, words));
    for (const embq_compared_shard *shard = band; shard < band + length; shard++)
      if (shard->changed)
        memcpy(shard->changed + first, save->exchanged, (size_t)words * sizeof *save->exchanged);
  }
  return EMBQ_OK;
}

static embq_status share_reports(const saving *save) {
  const embq_delta_contents *contents = &save->contents;
  embq_shard_report *exchanged = (embq_shard_report *)save->exchanged;
  for (int64_t at = 0, own = 0; at < contents->shard_count; at++)
    if (contents->shards[at].writer == contents->rank)
      exchanged[own++] = contents->reports[at];
  EMBQ_TRY(gather(save, save->most_owned * REPORT_WORDS));
  memset(save->tallies, 0, (size_t)save->ranks * sizeof *save->tallies);
  for (int64_t at = 0; leads(save) && at < contents->shard_count; at++) {
    const int32_t writer = contents->shards[at].writer;
    contents->reports[at] = exchanged[writer * save->most_owned + save->tallies[writer]++];
  }
  return EMBQ_OK;
}

static embq_status count_changes(const saving *save) {
  const embq_delta_contents *contents = &save->contents;
  for (int64_t at = 0, length; at < contents->shard_count; at += length)
    if ((length = band_length(contents, at)) > 1)
      EMBQ_TRY(merge_band(save, &contents->shards[at], length));
  for (int64_t at = 0; at < contents->shard_count; at++) {
    const embq_compared_shard *shard = &contents->shards[at];
    contents->reports[at].mark = shard->mark;
    for (int64_t word = 0; shard->changed && word < embq_changed_words(shard); word++)
      contents->reports[at].count += __builtin_popcountll(shard->changed[word]);
  }
  return share_reports(save);
}

typedef struct chain_size {
  int64_t bytes;
  int64_t files;
  int64_t slices;
} chain_size;

/* Roughly what the new delta would add. */
static chain_size measure_delta(const saving *save) {
  const embq_delta_contents *contents = &save->contents;
  chain_size size = {.files = save->ranks};
  for (int64_t at = 0; at < contents->shard_count; at++) {
    const embq_compared_shard *shard = &contents->shards[at];
    const embq_format format = contents->pending->tables[shard->index].format;
    size.bytes += contents->reports[at].count *
                  (embq_row_bytes(format, shard->region.columns) + (int64_t)sizeof(int32_t));
    size.slices += contents->reports[at].count > 0;
  }
  for (int64_t index = 0; index < contents->pending->count; index++) {
    size.bytes += contents->key_changes[index].count * (int64_t)sizeof(int64_t);
    size.slices += contents->key_changes[index].count > 0;
  }
  return size;
}

static verdict judge(const saving *save) {
  const embq_delta_contents *contents = &save->contents;
  for (int64_t at = 1; at < contents->shard_count; at++) /* the full save says what is wrong */
    if (contents->shards[at].region.first_column > 0 &&
        contents->reports[at].mark != contents->reports[at - 1].mark)
      return WRITE_BASE;
  const chain_size added = measure_delta(save);
  if (added.slices == 0)
    return WRITE_NOTHING;
  const embq_checkpoint *old = save->old;
  int64_t base_bytes = embq_manifest_bytes(&old->manifest);
  for (int64_t index = 0; index < old->manifest.count; index++)
    base_bytes += old->manifest.tables[index].mapping.outline.count * (int64_t)sizeof(int64_t);
  chain_size chain = {added.bytes, added.files + old->file_count - old->base_file_count,
                      added.slices + old->manifest.key_change_count};
  for (int64_t index = old->base_file_count; index < old->file_count; index++)
    for (int64_t tensor = 0; tensor < old->files[index].count; tensor++)
      chain.bytes += old->files[index].tensors[tensor].bytes;
  for (int64_t index = 0; index < old->manifest.band_count; index++)
    chain.slices += old->manifest.bands[index].slice_count;
  const bool is_long = chain.bytes > base_bytes / BASE_SHARE || chain.slices > MOST_SLICES_EVER ||
                       (old->manifest.delta_count >= LEAST_DELTAS &&
                        (chain.files > MOST_FILES || chain.slices > MOST_SLICES));
  const bool has_too_many_files =
      old->base_file_count + chain.files > USUAL_OPEN_FILES &&
      old->base_file_count + FEWEST_DELTAS * added.files <= USUAL_OPEN_FILES;
  return is_long || has_too_many_files ? WRITE_BASE : WRITE_DELTA;
}

static embq_status write_own_file(saving *save) {
  if (!embq_delta_has_file(&save->contents))
    return EMBQ_OK;
  const char *path = save->job.path;
  EMBQ_TRY(embq_create_data_file(
      &save->file, path, embq_data_file_name(&save->folder.data_stem, save->contents.rank).text));
  EMBQ_TRY(embq_write_delta_file(&save->contents, &save->file));
  return embq_folder_sync(path);
}

static embq_status find_files(const saving *save) {
  const embq_delta_contents *contents = &save->contents;
  memset(save->tallies, 0, (size_t)save->ranks * sizeof *save->tallies);
  for (int64_t at = 0; at < contents->shard_count; at++) {
    const int32_t writer = contents->shards[at].writer;
    if (contents->reports[at].count > 0 && save->tallies[writer]++ == 0)
      EMBQ_TRY(embq_find_data_file(
          save->job.path, embq_data_file_name(&save->folder.data_stem, writer).text, writer));
  }
  return EMBQ_OK;
}

typedef struct slice_names {
  embq_fresh_name file;
  embq_tensor_prefix prefix;
} slice_names;

static json_t *describe_band(const saving *save, int64_t first, int64_t length) {
  const embq_delta_contents *contents = &save->contents;
  const embq_compared_shard *shards = &contents->shards[first];
  embq_changed_slice *slices = embq_alloc_array(length, sizeof *slices);
  slice_names *names = embq_alloc_array(length, sizeof *names);
  for (int64_t at = 0; slices && names && at < length; at++) {
    names[at] = (slice_names){embq_data_file_name(&save->folder.data_stem, shards[at].writer),
                              embq_delta_prefix("rows", first + at)};
    slices[at] = (embq_changed_slice){.columns = shards[at].region.columns,
                                      .tensors = {names[at].file.text, names[at].prefix.text,
                                                  .hash = contents->reports[first + at].hash}};
  }
  const embq_changed_band band = {.table = shards->index,
                                  .first_row = shards->region.first_row,
                                  .rows = shards->region.rows,
                                  .count = contents->reports[first].count,
                                  .slices = slices,
                                  .slice_count = length};
  json_t *entry = slices && names ? embq_changed_band_to_json(contents->pending, &band) : NULL;
  free(slices);
  free(names);
  return entry;
}

static embq_status publish(saving *save) {
  const embq_delta_contents *contents = &save->contents;
  json_t *bands = json_array();
  json_t *keys = json_array();
  for (int64_t at = 0; at < contents->shard_count; at += band_length(contents, at))
    if (contents->reports[at].count > 0)
      bands = embq_json_append(bands, describe_band(save, at, band_length(contents, at)));
  const embq_fresh_name own_file = embq_data_file_name(&save->folder.data_stem, 0);
  for (int64_t index = 0; index < contents->pending->count; index++) {
    const embq_tensor_prefix prefix = embq_delta_prefix("keys", index);
    embq_changed_keys changed = contents->changed[index];
    changed.tensors.file = own_file.text;
    changed.tensors.prefix = prefix.text;
    if (contents->key_changes[index].count > 0)
      keys = embq_json_append(keys, embq_changed_keys_to_json(contents->pending, &changed));
  }
  return embq_folder_publish(&save->folder, &save->job,
                             embq_document_with_delta(&save->old->manifest, bands, keys));
}

static embq_status write_delta(saving *save) {
  save->job.source = save->old;
  EMBQ_TRY(agree(save, leads(save) ? embq_folder_begin_save(&save->folder, &save->job, save->ranks)
                                   : EMBQ_OK));
  EMBQ_TRY(broadcast(save, &save->folder.data_stem, sizeof save->folder.data_stem));
  EMBQ_TRY(agree(save, write_own_file(save)));
  EMBQ_TRY(agree(save, leads(save) ? find_files(save) : embq_check_interrupt_now()));
  save->may_publish = true;
  EMBQ_TRY(share_reports(save));
  const embq_status published = leads(save) ? publish(save) : EMBQ_OK;
  return save->communicator
             ? embq_agree_on_publishing(save->communicator, save->job.path, published)
             : published;
}

static void report(const saving *save, verdict chosen) {
  const int64_t version = embq_checkpoint_version_in(&save->old->manifest);
  if (chosen == WRITE_BASE)
    embq_tracker_note(save->job.tracker, "saving %s in full, since %s", save->job.path,
                      save->needs_base ? "it is damaged, or differs in more than its rows and keys"
                                       : "its deltas would be too large or too many");
  else if (chosen == WRITE_NOTHING)
    embq_tracker_note(save->job.tracker, "nothing has changed, so %s stays at version %" PRId64,
                      save->job.path, version);
  else
    embq_tracker_note(save->job.tracker, "wrote version %" PRId64 " of %s, as a delta of about %s",
                      version + 1, save->job.path,
                      embq_size_to_text(measure_delta(save).bytes).text);
}

static embq_status run(saving *save, bool *is_done) {
  EMBQ_TRY(open_together(save));
  if (!save->needs_base)
    EMBQ_TRY(agree_on_need(save, compare(save)));
  verdict chosen = WRITE_BASE;
  if (!save->needs_base) {
    EMBQ_TRY(count_changes(save));
    chosen = leads(save) ? judge(save) : WRITE_BASE;
    EMBQ_TRY(broadcast(save, &chosen, sizeof chosen));
  }
  *is_done = chosen != WRITE_BASE;
  if (chosen == WRITE_DELTA)
    EMBQ_TRY(write_delta(save));
  if (*is_done && save->job.version)
    *save->job.version = embq_checkpoint_version_in(&save->old->manifest) + (chosen == WRITE_DELTA);
  if (save->old && leads(save))
    report(save, chosen);
  return EMBQ_OK;
}

embq_status embq_save_delta(const embq_write_job *job, const embq_saved_entry *entries,
                            embq_communicator *communicator, bool *is_done) {
  *is_done = false;
  saving save = {*job, communicator, communicator ? job->ranks : 1,
                 .contents = {job->pending, entries, .rank = job->rank}};
  save.job.adds_delta = true;
  const embq_status status = run(&save, is_done);
  const embq_saved_error error = embq_save_error();
  if (save.file.path && !save.may_publish)
    (void)unlink(save.file.path);
  embq_file_close(&save.file);
  embq_folder_release(&save.folder);
  embq_delta_contents *contents = &save.contents;
  for (int64_t at = 0; at < contents->shard_count; at++)
    free(contents->shards[at].changed);
  for (int64_t index = 0; contents->key_changes && index < job->pending->count; index++)
    embq_pairs_free(&contents->key_changes[index]);
  free(contents->shards);
  free(contents->reports);
  free(contents->key_changes);
  free(contents->changed);
  free(save.matches);
  free(save.tallies);
  free(save.exchanged);
  embq_checkpoint_free(save.old);
  embq_tracker_begin(job->tracker, "saving", job->tracker->total);
  embq_restore_error(&error);
  return status;
}

embq_status embq_write_delta(const embq_write_job *job, bool *is_done) {
  embq_saved_entry *entries;
  EMBQ_TRY_ALLOC(entries, embq_alloc_array(job->pending->total, sizeof *entries));
  for (int64_t index = 0; index < job->pending->total; index++)
    entries[index].job = job;
  job->tracker->total = embq_manifest_bytes(job->pending);
  const embq_status status = embq_save_delta(job, entries, NULL, is_done);
  free(entries);
  return status;
}
