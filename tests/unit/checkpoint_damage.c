/* Checkpoints that were damaged, or edited wrongly. */
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/checksums.h"
#include "tests/support/files.h"
#include "tests/support/models.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#define MANIFEST "model/manifest.json"

/* Five rows, as three and two. */
static void save_two_shards(void) {
  enter_scratch_folder();
  const test_table table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, 5, 4));
  OK(save_tables("model", TABLES({"users", table.handle}),
                 SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 2))));
}

TestSuite(damage, .init = save_two_shards);

static const char *data_file(int index) {
  return strtok(listing(text_of("model/*-%05d.safetensors", index)), " ");
}

/* Loading and verifying must agree. */
static embq_status load(void) {
  embq_checkpoint *checkpoint;
  embq_model *model = NULL;
  embq_status status = embq_checkpoint_open(&checkpoint, "model");
  if (status == EMBQ_OK) {
    status = embq_model_load(&model, checkpoint, NULL);
    cr_assert(embq_checkpoint_verify(checkpoint, NULL) == status);
  }
  embq_model_free(model);
  embq_checkpoint_free(checkpoint);
  return status;
}

Test(damage, a_damaged_file_is_named_with_its_rows) {
  int64_t bytes;
  const char *path = data_file(1);
  const char *data = read_file(path, &bytes);
  flip_bit(path, -80);
  FAILS(load(), EMBQ_ERROR_FILE, "'users'", path, "rows 3 to 4", "checksum");
  write_file(path, data, bytes + 1);
  FAILS(load(), EMBQ_ERROR_FILE, path, "follow its last tensor");
  for (int64_t kept = 0; kept < bytes; kept++) {
    write_file(path, data, kept);
    FAILS(load(), EMBQ_ERROR_FILE, "rows 3 to 4", path);
  }
  MENTIONS(embq_last_error(), "cut short");
  cr_assert(unlink(path) == 0);
  FAILS(load(), EMBQ_ERROR_IO, "'users'", "rows 3 to 4", path);
  cr_assert(unlink(MANIFEST) == 0);
  FAILS(load(), EMBQ_ERROR_FILE, "no manifest.json");
}

Test(damage, a_nan_under_a_right_checksum_is_named_by_its_row_in_the_table) {
  enum { SHARD_BYTES = 2 * 12 };
  int64_t bytes;
  char *data = read_file(data_file(1), &bytes);
  const uint64_t sound = embq_hash_block(data + bytes - SHARD_BYTES, SHARD_BYTES);
  memcpy(data + bytes - sizeof(float), &(float){NAN}, sizeof(float));
  write_file(data_file(1), data, bytes);
  edit_file(MANIFEST, text_of("%016" PRIx64, sound),
            text_of("%016" PRIx64, embq_hash_block(data + bytes - SHARD_BYTES, SHARD_BYTES)));
  drop_manifest_checksum("model");
  FAILS(load(), EMBQ_ERROR_FILE, data_file(1), "row 4 holds a NaN");
}

Test(damage, column_shards_in_a_format_that_has_none_are_refused) {
  embq_table *table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT4, 5, 16)).handle;
  const embq_table *halves = sharded(table, SHARDS(EMBQ_SHARD_COLUMN, embq_cpu(), embq_cpu()));
  OK(save_tables("model", TABLES({"users", (embq_table *)halves}), NULL));
  drop_manifest_checksum("model");
  edit_file(MANIFEST, "int4", "tq4");
  FAILS(load(), EMBQ_ERROR_FILE, MANIFEST, "shard 0", "tq4 cannot be cut by column");
}

Test(damage, every_flipped_bit_is_an_error_that_names_its_file) {
  for (const char *const *path = WORDS(MANIFEST, data_file(0)); *path; path++) {
    int64_t bytes;
    read_file(*path, &bytes);
    for (int64_t bit = 0; bit < 8 * bytes; bit++) {
      trying("bit %d of byte %lld of %s", (int)(bit % 8), (long long)bit / 8, *path);
      flip_bit(*path, bit);
      FAILS(load(), EMBQ_ERROR_FILE, *path);
      flip_bit(*path, bit);
    }
  }
  OK(load());
}

Test(damage, a_manifest_that_is_edited_wrongly_is_explained) {
  const char *const edits[][3] = {
      {"embq-checkpoint", "other", "not the manifest"},
      {"\"aliases\"", "\"extra\": 1, \"aliases\"", "\"extra\" is not a known key"},
      {"\"aliases\": [", "\"aliases\": [\"users\"", "used twice"},
      {"\"rows\": 5", "\"rows\": 7", "no shard holds rows 5 to 6"},
      {"\"first_row\": 3", "\"first_row\": 2", "overlap at row 2"},
      {"\"int8\"", "\"int9\"", "int9"},
      {"\"int8\"", "\"int4\"", "holds U8 [3, 12], but the manifest calls for U8 [3, 6]"},
      {"\"dim\": 4", "\"dim\": 0", "\"dim\" is 0"},
      {"\"file\": \"", "\"file\": \"../model/", "not the name of a file"},
      {"\"file\": \"", "\"file\": \"/", "not the name of a file"},
      {"\"tensor\": \"", "\"tensor\": \"x", "no tensor 'xusers'"},
      {"\"xxh3\": [", "\"xxh3\": [\"0\",", "2 checksums for 1 blocks"},
      {"\"meta\": false", "\"meta\": true", "meta, but has shards"},
      {"\"columns\": 4", "\"columns\": 3", "no shard holds rows 0 to 2, columns 3 to 3"},
      {"}", "", "bad JSON at line"}};
  edit_file(MANIFEST, "\"name\": \"users", "\"name\": \"usert");
  FAILS(load(), EMBQ_ERROR_FILE, MANIFEST, "fails its own checksum");
  edit_file(MANIFEST, "usert", "users");
  edit_file(MANIFEST, "\"version\": 1", "\"version\": 3");
  FAILS(load(), EMBQ_ERROR_FILE, MANIFEST, "version 3");
  edit_file(MANIFEST, "\"version\": 3", "\"version\": 1");
  drop_manifest_checksum("model");
  OK(load());
  int64_t bytes;
  const char *sound = read_file(MANIFEST, &bytes);
  for (int index = 0; index < EMBQ_COUNT_OF(edits); index++) {
    write_file(MANIFEST, sound, bytes);
    edit_file(MANIFEST, edits[index][0], edits[index][1]);
    FAILS(load(), EMBQ_ERROR_FILE, edits[index][2]);
  }
}
