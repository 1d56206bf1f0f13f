/* Running out of memory while changing keys, and while saving and following deltas. */
#include "tests/stress/starving.h"
#include "tests/support/files.h"
#include "tests/support/keys.h"
#include "tests/support/models.h"
#include "tests/support/sources.h"

enum { ROWS = 100, DIM = 4 };

/* A table keeps some memory from one change to the next, so each attempt has a table of its own. */
typedef embq_status change(embq_table *table);

static embq_status change_a_copy(change *call, const embq_sharding *sharding,
                                 const embq_table *before, const embq_table *after) {
  embq_table *table;
  embq_status status = sharding ? embq_table_shard(&table, before, sharding)
                                : embq_table_to(&table, before, PLACING(.device = target), NULL);
  if (status != EMBQ_OK)
    return status;
  status = call(table);
  is_spared = true;
  expect_same_table(table, status == EMBQ_OK ? after : before);
  is_spared = false;
  embq_table_free(table);
  return status;
}

static embq_status add_keys(embq_table *table) {
  const embq_view keys = host_list(NUMBERS(1, key_of(3)));
  const embq_view values = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 2, DIM, embq_cpu());
  return embq_table_upsert(table, &keys, &values, NULL, NULL);
}

static embq_status erase_enough_for_a_new_index(embq_table *table) {
  const embq_view keys = host_list(NUMBERS(key_of(0), key_of(1), key_of(2), key_of(3), key_of(4)));
  return embq_table_erase(table, &keys, NULL, NULL);
}

static embq_status replace_keys(embq_table *table) {
  const embq_mapping mapping = {sizeof mapping, EMBQ_MAPPING_KEYS, .keys = host_list(NUMBERS(5, 6)),
                                host_list(NUMBERS(1, 1))};
  return embq_table_set_mapping(table, &mapping, NULL);
}

static embq_status prepare_a_lookup(embq_table *table) {
  embq_lookup *lookup;
  const embq_status status =
      embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table}, 1, NULL);
  embq_lookup_free(lookup);
  return status;
}

STRESS(changing_keys) {
  const embq_table *before = keyed_table(1, 90, ROWS, DIM);
  change *const changes[] = {add_keys, erase_enough_for_a_new_index, replace_keys,
                             prepare_a_lookup};
  for (int index = 0; index < EMBQ_COUNT_OF(changes); index++) {
    embq_table *after = moved(before, embq_cpu());
    OK(changes[index](after));
    STARVE(change_a_copy(changes[index], NULL, before, after), {}, {});
    for (embq_shard_kind kind = EMBQ_SHARD_ROW; index == 0 && kind <= EMBQ_SHARD_COLUMN; kind++)
      STARVE(change_a_copy(add_keys, SHARDS(kind, target, embq_cpu()), before, after), {}, {});
  }
}

static embq_status open_a_mapping(const embq_table *bare, const embq_mapping *lent) {
  embq_table *table;
  embq_status status = embq_table_to(&table, bare, PLACING(.device = target), NULL);
  if (status == EMBQ_OK)
    status = embq_table_open_mapping(table, lent->kind, lent->memory, lent->memory_bytes);
  embq_table_free(table);
  return status;
}

STRESS(reading_and_opening_keys) {
  const embq_table *table = keyed_table(1, 90, ROWS, DIM);
  int64_t keys[ROWS];
  int64_t rows[ROWS];
  int64_t count;
  const embq_view key_list = embq_vector(keys, EMBQ_DTYPE_I64, ROWS, embq_cpu());
  const embq_view row_list = embq_vector(rows, EMBQ_DTYPE_I64, ROWS, embq_cpu());
  embq_mapping_info info = {.struct_size = sizeof info};
  STARVE(embq_table_get_mapping(table, &info), {}, cr_assert(info.kind == EMBQ_MAPPING_KEYS));
  STARVE(embq_table_export_mapping(table, &key_list, &row_list, &count), {},
         cr_assert(count == 90));
  const embq_view asked = host_list(NUMBERS(key_of(5)));
  const embq_view found = embq_vector(rows, EMBQ_DTYPE_I64, 1, embq_cpu());
  STARVE(embq_table_find_rows(table, &asked, &found, NULL), {}, cr_assert(*rows == 5));

  const embq_table *bare = owned(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, 3, DIM).handle);
  embq_mapping lent = {sizeof lent, EMBQ_MAPPING_KEYS, .keys = host_list(NUMBERS(7, 8))};
  TAKES_NOTHING(embq_mapping_memory_size(lent.kind, 3, &lent.memory_bytes));
  OK(embq_memory_alloc(&lent.memory, target, lent.memory_bytes));
  OK(embq_table_set_mapping(moved(bare, target), &lent, NULL));
  STARVE(open_a_mapping(bare, &lent), {}, {});
  embq_memory_free(lent.memory, target);
}

static void expect_stored(const char *path, const embq_table *expected) {
  embq_checkpoint *checkpoint;
  embq_table *table;
  OK(embq_checkpoint_open(&checkpoint, path));
  OK(embq_table_load(&table, checkpoint, "w", NULL));
  expect_same_table(table, expected);
  embq_table_free(table);
  embq_checkpoint_free(checkpoint);
}

typedef struct versions {
  const embq_table *old;
  const embq_table *new;
  const embq_model *old_model;
  const embq_model *new_model;
} versions;

static versions two_versions(void) {
  enter_scratch_folder();
  embq_table *old = keyed_table(1, 90, ROWS, DIM);
  embq_table *new = moved(old, target);
  OK(add_keys(new));
  OK(erase(new, NUMBERS(key_of(7))));
  return (versions){old, new, model_of(TABLES({"w", old})), model_of(TABLES({"w", new}))};
}

STRESS(saving_keys_and_deltas) {
  const versions both = two_versions();
  OK(embq_checkpoint_save("c", both.old_model, NULL));
  for (uint64_t flags = 0; flags <= EMBQ_SAVE_DELTA; flags += EMBQ_SAVE_DELTA)
    STARVE(embq_checkpoint_save("c", both.new_model, SAVING(.flags = flags)),
           expect_stored("c", both.old), {
             expect_stored("c", both.new);
             OK(embq_checkpoint_save("c", both.old_model, NULL));
           });
}

STRESS(reading_keys_and_deltas) {
  const versions both = two_versions();
  OK(embq_checkpoint_save("c", both.old_model, NULL));
  OK(embq_checkpoint_save("c", both.new_model, AS_DELTA));
  embq_checkpoint *checkpoint;
  STARVE_MAKING(checkpoint, embq_checkpoint_open(&checkpoint, "c"),
                embq_checkpoint_free(checkpoint));
  STARVE(embq_verify("c", NULL), {}, {});
  checkpoint = opened("c");
  embq_checkpoint_info info = {.struct_size = sizeof info};
  TAKES_NOTHING(embq_checkpoint_get_info(checkpoint, &info));
  OK(embq_checkpoint_verify(checkpoint, NULL)); /* it keeps the lists of changed rows */
  embq_table *table;
  for (int maps = 0; maps <= (target.kind == EMBQ_DEVICE_CPU); maps++)
    STARVE_MAKING(table,
                  embq_table_load(&table, checkpoint, "w",
                                  LOADING(target, .flags = maps ? EMBQ_LOAD_MAP : 0)),
                  {
                    expect_same_table(table, both.new);
                    embq_table_free(table);
                  });
  STARVE(embq_checkpoint_resize("larger", checkpoint, "w", ROWS + 9, NULL), {},
         OK(embq_verify("larger", NULL)));
}

static embq_status follow_one_save(const versions *both, uint64_t flags) {
  is_spared = true;
  OK(embq_checkpoint_save("c", both->old_model, NULL));
  is_spared = false;
  embq_follower *follower;
  embq_status status =
      embq_follower_create(&follower, "c", FOLLOWING(.load = LOADING(.device = target)));
  if (status != EMBQ_OK)
    return status;
  is_spared = true;
  OK(embq_checkpoint_save("c", both->new_model, SAVING(.flags = flags)));
  is_spared = false;
  status = embq_follower_advance(follower, NULL);
  is_spared = true;
  expect_same_table(embq_model_table(embq_follower_model(follower), "w"),
                    status == EMBQ_OK ? both->new : both->old);
  is_spared = false;
  embq_follower_free(follower);
  return status;
}

STRESS(following) {
  const versions both = two_versions();
  STARVE(follow_one_save(&both, EMBQ_SAVE_DELTA), {}, {});
  STARVE(follow_one_save(&both, 0), {}, {});
}

Test(cpu, converting_keys) {
  enter_scratch_folder();
  WRITE_TENSORS(
      "file", TENSOR("embeddings.t.weight", "F32", "3,4", SAMPLE),
      TENSOR("_managed_collision_collection._managed_collision_modules.t._hash_zch_identities",
             "I64", "3,1", (int64_t[]){4, -1, 9}),
      TENSOR("w", "F32", "3,4", SAMPLE), TENSOR("map", "I32", "2", (int32_t[]){-1, 2}));
  embq_source *source;
  OK(embq_source_open(&source, "file"));
  const embq_mapping_rule rule = {"w", "map", EMBQ_MAPPING_ARRAY};
  const embq_convert_options *options = CONVERTING(.flags = EMBQ_SAVE_DELTA, .mappings = &rule, 1);
  STARVE(embq_convert("c", source, options), {}, OK(embq_verify("c", NULL)));
  expect_mapping(loaded("c", "w", NULL), ARRAY(NUMBERS(-1, 2)));
  expect_mapping(loaded("c", "embeddings.t.weight", NULL),
                 KEYS(NUMBERS(4, 9), NUMBERS(0, 2), EMBQ_UNKNOWN_SKIP));
  embq_source_free(source);
}
