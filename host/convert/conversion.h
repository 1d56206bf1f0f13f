/* Choosing a source's tables, and streaming them into a checkpoint. */
#ifndef EMBQ_CONVERT_CONVERSION_H
#define EMBQ_CONVERT_CONVERSION_H

#include "embq/convert.h"
#include "host/base/progress.h"
#include "host/checkpoint/write/checkpoint_write.h"
#include "host/convert/mappings.h"
#include "host/source/source.h"

/* The value of a rule that names no format. */
enum { EMBQ_NO_FORMAT = -1 };

/* Bit `1 << format` is set for each member. */
typedef uint32_t embq_format_set;

typedef struct embq_input {
  const embq_tensor *tensor; /* the main one; NULL in a checkpoint */
  int64_t row_bytes;
  bool is_settled;    /* its format is not for a budget to choose */
  bool has_no_values; /* in the source */
} embq_input;

/* A zeroed one is closed. */
typedef struct embq_conversion {
  const embq_source *source;
  const embq_checkpoint *checkpoint; /* the source's, if it is one */
  embq_convert_options options;      /* with the device set */
  embq_rules selection;
  embq_rules meta;
  bool *used;            /* for each tensor */
  embq_manifest pending; /* it starts as a copy of a checkpoint's, and otherwise empty */
  embq_input *inputs;    /* for each of its entries */
  embq_mapping_choices mappings;
  embq_tracker tracker;
  embq_row_producer *produce;
  void *context;
  bool is_comparing;       /* with the output, for a delta, which counts its own progress */
  bool keeps_tables;       /* it takes the source's quantized tables as such, and not as bytes */
  embq_format_set formats; /* those that the options list */
} embq_conversion;

/* Adds a caller's list to the set. */
embq_status embq_read_format_set(const embq_format *formats, int64_t count, embq_format_set *set);

/* The bytes of a table's portable rows in a format, or those that it would take on a GPU. */
int64_t embq_size_as(const embq_stored_table *table, embq_format format, bool on_gpu);

/* The source outlives it. The caller closes it also after a failure. */
embq_status embq_conversion_open(embq_conversion *conversion, const embq_source *source,
                                 const embq_convert_options *options);

/* Adds rules that name no format. `what` names the list in messages. */
embq_status embq_add_patterns(embq_rules *rules, const char *const *patterns, int64_t count,
                              const char *what);

/* Fails if a checkpoint at `path` would hide the source. */
embq_status embq_check_output_apart(const char *path, const embq_source *source);

/* What the options say of a table, under any of its names. */
typedef struct embq_choice {
  bool is_selected;
  bool is_meta;
  embq_format format;
  bool has_own_format;
} embq_choice;

embq_status embq_conversion_choose(embq_conversion *conversion, const embq_stored_table *table,
                                   embq_choice *choice);
embq_status embq_conversion_choose_tensor(embq_conversion *conversion, const embq_tensor *tensor,
                                          embq_choice *choice);

/* Plans a table with the tensor's names and rows. */
embq_status embq_conversion_add(embq_conversion *conversion, const embq_tensor *tensor, int64_t dim,
                                embq_choice choice);

/* Keeps a tensor off the list of those left out, and checks that its shards agree. */
embq_status embq_conversion_use(embq_conversion *conversion, const embq_tensor *tensor,
                                embq_choice choice);

/* Chooses the tables' mappings, lists the tensors that are not used, and fails if there is no
 * table. `wanted` describes one. */
embq_status embq_conversion_check(embq_conversion *conversion, const char *wanted);

/* Writes the checkpoint, and says what it holds. `produce` is asked for at most
 * embq_piece_rows at a time. */
embq_status embq_conversion_write(embq_conversion *conversion, const char *path,
                                  const char *activity, embq_row_producer *produce, void *context);

void embq_conversion_close(embq_conversion *conversion);

#endif
