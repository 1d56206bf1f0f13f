#include "host/torch/prepared.h"

#include "embq/hot.h"
#include "host/torch/failure.h"
#include "host/torch/for_python.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct link {
  void *item;
  struct link *next;
} link;

/* What is known of one address. Its lookups and tables may have several shapes, since another
 * tensor may have come to lie there. */
typedef struct known_memory {
  const void *address;
  link *tables;
  link *lookups; /* each has one hold for all its links */
  struct known_memory *next;
  struct known_memory **link_to_it;
} known_memory;

/* Nothing that may wait for a GPU is done under this lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static known_memory *all_known;
static prepared_lookup *retired;

static void take_lock(void) {
  pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
  pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void survive_forks(void) {
  (void)pthread_atfork(take_lock, drop_lock, drop_lock);
}

static int by_address(const void *left, const void *right) {
  const uintptr_t a = (uintptr_t)((const known_memory *)left)->address;
  const uintptr_t b = (uintptr_t)((const known_memory *)right)->address;
  return (a > b) - (a < b);
}

static known_memory *find_memory(const void *address) {
  known_memory **found = tfind(&(known_memory){.address = address}, &tree, by_address);
  return found ? *found : NULL;
}

/* NULL if memory ran out. */
static known_memory *note_memory(const void *address) {
  known_memory *known = find_memory(address);
  if (known || !(known = malloc(sizeof *known)))
    return known;
  *known = (known_memory){address, .next = all_known, .link_to_it = &all_known};
  if (!tsearch(known, &tree, by_address)) {
    free(known);
    return NULL;
  }
  if (all_known)
    all_known->link_to_it = &known->next;
  return all_known = known;
}

static bool push(link **list, void *item) {
  link *added = malloc(sizeof *added);
  if (added) {
    *added = (link){item, *list};
    *list = added;
  }
  return added;
}

static void take_out(link **list, const void *item) {
  while (*list && (*list)->item != item)
    list = &(*list)->next;
  link *found = *list;
  if (found)
    *list = found->next;
  free(found);
}

static void destroy(prepared_lookup *prepared) {
  if (!prepared->is_sharded)
    embq_lookup_free(prepared->lookup);
  free(prepared);
}

/* Freeing waits for a GPU, which would break a graph that is being captured. A tensor's finalizer
 * may run at any time, so that is put off. */
static void release_locked(prepared_lookup *prepared) {
  if (--prepared->holders > 0)
    return;
  if (prepared->keys->device.kind != EMBQ_DEVICE_CUDA) {
    destroy(prepared);
    return;
  }
  prepared->next_retired = retired;
  retired = prepared;
}

void torch_release_lookup(prepared_lookup *prepared) {
  take_lock();
  release_locked(prepared);
  drop_lock();
}

void torch_free_retired(void) {
  take_lock();
  prepared_lookup *next = retired;
  retired = NULL;
  drop_lock();
  for (prepared_lookup *prepared; (prepared = next);) {
    next = prepared->next_retired;
    destroy(prepared);
  }
}

static void unlist(const prepared_lookup *prepared) {
  for (int64_t index = 0; index < prepared->count; index++) {
    known_memory *known = find_memory(prepared->keys[index].memory);
    if (known)
      take_out(&known->lookups, prepared);
  }
}

static embq_status enlist(prepared_lookup *prepared) {
  for (int64_t index = 0; index < prepared->count; index++) {
    known_memory *known = note_memory(prepared->keys[index].memory);
    const bool is_listed = known && known->lookups && known->lookups->item == prepared;
    if (!known || !(is_listed || push(&known->lookups, prepared))) {
      unlist(prepared);
      return FAIL_MEMORY();
    }
  }
  prepared->holders++;
  return EMBQ_OK;
}

static void forget(known_memory *known) {
  tdelete(known, &tree, by_address);
  *known->link_to_it = known->next;
  if (known->next)
    known->next->link_to_it = known->link_to_it;
  while (known->lookups) {
    prepared_lookup *prepared = known->lookups->item;
    take_out(&known->lookups, prepared);
    unlist(prepared);
    release_locked(prepared);
  }
  while (known->tables) {
    embq_table *table = known->tables->item;
    take_out(&known->tables, table);
    embq_table_free(table);
  }
  free(known);
}

void embq_torch_forget(const void *const *tables, int64_t count) {
  take_lock();
  for (known_memory *next = tables ? NULL : all_known, *known; (known = next);) {
    next = known->next;
    forget(known);
  }
  for (int64_t index = 0; tables && index < count; index++) {
    known_memory *known = find_memory(tables[index]);
    if (known)
      forget(known);
  }
  drop_lock();
}

static bool are_alike(const embq_table *table, const embq_table *other) {
  embq_table_info a = {.struct_size = sizeof a};
  embq_table_info b = a;
  return embq_table_get_info(table, &a) == EMBQ_OK && embq_table_get_info(other, &b) == EMBQ_OK &&
         a.format == b.format && a.rows == b.rows && a.dim == b.dim && a.mapping == b.mapping &&
         a.device.kind == b.device.kind && a.device.index == b.device.index;
}

embq_status embq_torch_share_table(embq_table **shared, embq_table *table, const void *memory) {
  take_lock();
  known_memory *known = note_memory(memory);
  const link *found = known ? known->tables : NULL;
  while (found && !are_alike(found->item, table))
    found = found->next;
  const bool is_added = !found && known && push(&known->tables, table);
  *shared = embq_table_retain(found ? found->item : is_added ? embq_table_retain(table) : NULL);
  drop_lock();
  return *shared ? EMBQ_OK : FAIL_MEMORY();
}

static embq_status open_mapping(embq_table *table, const feature_key *key,
                                const embq_table_options *options) {
  size_t start;
  TRY_EMBQ(embq_table_memory_size(key->rows, key->dim, options, &start, NULL));
  start += -start % TORCH_MAPPING_ALIGNMENT;
  const size_t bytes = options->memory_bytes > start ? options->memory_bytes - start : 0;
  TRY_EMBQ(embq_table_open_mapping(table, (embq_mapping_kind)(key->layout / TORCH_LAYOUTS),
                                   (char *)options->memory + start, bytes));
  return EMBQ_OK;
}

static bool is_hot_table_of(const embq_table *table, const feature_key *key) {
  embq_table_info info = {.struct_size = sizeof info};
  embq_hot_info hot = {.struct_size = sizeof hot};
  return embq_table_get_info(table, &info) == EMBQ_OK &&
         embq_table_get_hot_info(table, &hot) == EMBQ_OK && hot.slots > 0 &&
         info.format == key->format && info.rows == key->rows && info.dim == key->dim &&
         info.mapping == key->layout / TORCH_LAYOUTS;
}

static embq_status find_hot_table(const feature_key *key, embq_table **table) {
  take_lock();
  const known_memory *known = find_memory(key->memory);
  const link *found = known ? known->tables : NULL;
  while (found && !is_hot_table_of(found->item, key))
    found = found->next;
  *table = embq_table_retain(found ? found->item : NULL);
  drop_lock();
  return *table ? EMBQ_OK
                : FAIL_ARGUMENT("the table's memory holds only its hot rows, so it runs only while "
                                "the module that made it lives");
}

static embq_status open_feature(const feature_key *key, embq_feature *feature) {
  if (key->device.kind == EMBQ_DEVICE_META)
    return FAIL_ARGUMENT("a table is on meta, which holds no values");
  if (key->layout != (int32_t)key->layout ||
      key->layout % TORCH_HOT_ROWS != embq_table_layout_id(key->device))
    return FAIL_ARGUMENT(
        "the table's memory is on %s, but was laid out for another kind of device or by "
        "another version of embq; move a module with .to(), and export it again after that",
        embq_device_to_name(key->device).text);
  if (key->format != (int32_t)key->format || key->pooling != (int32_t)key->pooling)
    return FAIL_ARGUMENT("there is no format %" PRId64 " with pooling %" PRId64, key->format,
                         key->pooling);
  *feature = (embq_feature){sizeof *feature, .pooling = (embq_pooling)key->pooling,
                            .has_padding_id = key->has_padding_id,
                            .padding_id = key->has_padding_id ? key->padding_id : 0};
  if (key->layout & TORCH_HOT_ROWS)
    return find_hot_table(key, &feature->table);
  const embq_table_options options = {sizeof options, (embq_format)key->format,
                                      .device = key->device, .memory = (void *)key->memory,
                                      .memory_bytes = (size_t)key->bytes};
  embq_table *opened;
  TRY_EMBQ(embq_table_open(&opened, key->rows, key->dim, &options));
  embq_status status = key->layout >= TORCH_LAYOUTS ? open_mapping(opened, key, &options) : EMBQ_OK;
  if (status == EMBQ_OK)
    status = embq_torch_share_table(&feature->table, opened, key->memory);
  embq_table_free(opened);
  return status;
}

static embq_status create_lookup(const feature_key *keys, int64_t count, embq_lookup **lookup) {
  embq_feature *features = calloc((size_t)count, sizeof *features);
  if (!features)
    return FAIL_MEMORY();
  embq_status status = EMBQ_OK;
  for (int64_t index = 0; index < count && status == EMBQ_OK; index++)
    status = open_feature(&keys[index], &features[index]);
  const embq_lookup_options options = {
      sizeof options, .flags = keys->tolerates_bad_ids ? EMBQ_LOOKUP_TOLERATE_BAD_IDS : 0};
  if (status == EMBQ_OK)
    status = plugin_adopt_error(embq_lookup_create(lookup, features, count, &options));
  for (int64_t index = 0; index < count; index++)
    embq_table_free(features[index].table);
  free(features);
  return status;
}

static prepared_lookup *hold_if_listed(const feature_key *keys, int64_t count) {
  const known_memory *known = find_memory(keys->memory);
  for (const link *next = known ? known->lookups : NULL; next; next = next->next) {
    prepared_lookup *prepared = next->item;
    if (prepared->count == count &&
        memcmp(prepared->keys, keys, (size_t)count * sizeof *keys) == 0) {
      prepared->holders++;
      return prepared;
    }
  }
  return NULL;
}

/* It gives a hold. Another thread may have listed the same first, and then that one is given. */
static embq_status list_new(const feature_key *keys, int64_t count, embq_lookup *lookup,
                            bool is_sharded, prepared_lookup **found) {
  prepared_lookup *made = malloc(sizeof *made + (size_t)count * sizeof *keys);
  if (!made) {
    embq_lookup_free(is_sharded ? NULL : lookup);
    return FAIL_MEMORY();
  }
  *made = (prepared_lookup){1, lookup, is_sharded, .count = count};
  memcpy(made->keys, keys, (size_t)count * sizeof *keys);
  for (int64_t index = 0; index < count; index++) {
    made->has_mapping |= keys[index].layout >= TORCH_LAYOUTS;
    made->has_hot_rows |= keys[index].layout & TORCH_HOT_ROWS;
  }
  take_lock();
  *found = hold_if_listed(keys, count);
  const embq_status status = *found ? EMBQ_OK : enlist(made);
  drop_lock();
  if (*found || status != EMBQ_OK)
    destroy(made);
  else
    *found = made;
  return status;
}

embq_status torch_find_or_prepare(const feature_key *keys, int64_t count, prepared_lookup **found) {
  take_lock();
  *found = hold_if_listed(keys, count);
  drop_lock();
  if (*found)
    return EMBQ_OK;
  torch_free_retired();
  embq_lookup *lookup;
  TRY(create_lookup(keys, count, &lookup));
  return list_new(keys, count, lookup, false, found);
}

embq_status embq_torch_share_lookup(embq_lookup *lookup, embq_device device, const void *token,
                                    bool has_mapping) {
  embq_torch_forget(&token, 1);
  prepared_lookup *listed;
  TRY(list_new(&(feature_key){token, .device = device, .layout = has_mapping ? TORCH_LAYOUTS : 0},
               1, lookup, true, &listed));
  torch_release_lookup(listed);
  return EMBQ_OK;
}

embq_status torch_find_sharded(const void *token, prepared_lookup **found) {
  take_lock();
  const known_memory *known = find_memory(token);
  prepared_lookup *prepared = known && known->lookups ? known->lookups->item : NULL;
  *found = prepared && prepared->is_sharded ? hold_if_listed(prepared->keys, 1) : NULL;
  drop_lock();
  return *found ? EMBQ_OK
                : FAIL_ARGUMENT("a sharded lookup runs only while the module that made it lives");
}

/* Counts the lookups of one address, and lists them too unless `listed` is NULL. */
static int64_t gather_from(const known_memory *known, prepared_lookup **listed, int64_t count) {
  for (const link *next = known ? known->lookups : NULL; next; next = next->next, count++)
    if (listed)
      listed[count] = next->item;
  return count;
}

static int64_t gather(const void *const *tables, int64_t table_count, prepared_lookup **listed) {
  int64_t count = 0;
  for (const known_memory *known = tables ? NULL : all_known; known; known = known->next)
    count = gather_from(known, listed, count);
  for (int64_t index = 0; tables && index < table_count; index++)
    count = gather_from(find_memory(tables[index]), listed, count);
  return count;
}

embq_status torch_list_lookups(const void *const *tables, int64_t count, prepared_lookup ***listed,
                               int64_t *listed_count) {
  take_lock();
  *listed = calloc((size_t)gather(tables, count, NULL) + 1, sizeof(prepared_lookup *));
  const int64_t found = *listed ? gather(tables, count, *listed) : 0;
  *listed_count = 0;
  for (int64_t index = 0; index < found; index++) {
    prepared_lookup *prepared = (*listed)[index];
    if (!prepared->is_gathered)
      (*listed)[(*listed_count)++] = prepared;
    prepared->is_gathered = true;
  }
  for (int64_t index = 0; index < *listed_count; index++) {
    (*listed)[index]->is_gathered = false;
    (*listed)[index]->holders++;
  }
  drop_lock();
  return *listed ? EMBQ_OK : FAIL_MEMORY();
}
