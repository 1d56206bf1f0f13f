/* The prepared lookups behind the operators, by the addresses of their tables. */
#ifndef EMBQ_TORCH_PREPARED_H
#define EMBQ_TORCH_PREPARED_H

#include "embq/lookup.h"

enum { TORCH_FEATURE_NUMBERS = 7 };

/* A feature's `layout` is a layout id plus this many times its embq_mapping_kind. The mapping
 * follows the rows in the table's memory, at the next multiple of the alignment.
 *
 * With the bit for hot rows, the memory holds only those, and Python has shared their table. */
enum { TORCH_HOT_ROWS = 128, TORCH_LAYOUTS = 256, TORCH_MAPPING_ALIGNMENT = 64 };

/* All that a lookup's feature depends on. It has no padding, so memcmp compares two. */
typedef struct feature_key {
  const void *memory;
  int64_t bytes;
  embq_device device;
  int64_t tolerates_bad_ids;
  /* The operators' integers, in their order. Exported programs store them. */
  int64_t layout;
  int64_t format;
  int64_t rows;
  int64_t dim;
  int64_t pooling;
  int64_t has_padding_id;
  int64_t padding_id;
} feature_key;

typedef struct prepared_lookup {
  int64_t holders;
  embq_lookup *lookup;
  bool is_sharded; /* then it is borrowed, and its one key has only a token and a device */
  bool has_mapping;
  bool has_hot_rows;
  bool is_gathered; /* only while a list of them is made */
  struct prepared_lookup *next_retired;
  int64_t count;
  feature_key keys[];
} prepared_lookup;

/* These two give a hold, which torch_release_lookup gives up. */
embq_status torch_find_or_prepare(const feature_key *keys, int64_t count, prepared_lookup **found);
embq_status torch_find_sharded(const void *token, prepared_lookup **found);

void torch_release_lookup(prepared_lookup *prepared);

/* Frees the lookups on GPUs that have been forgotten, which waits for their work. */
void torch_free_retired(void);

/* Holds on the distinct lookups that read any of the tables, in a list that the caller frees. */
embq_status torch_list_lookups(const void *const *tables, int64_t count, prepared_lookup ***listed,
                               int64_t *listed_count);

#endif
