/* Turning a source into a checkpoint, and measuring what each format would do to it. Both stream,
 * so a source may be larger than memory. */
#ifndef EMBQ_CONVERT_H
#define EMBQ_CONVERT_H

#include "embq/checkpoint.h"
#include "embq/progress.h"
#include "embq/source.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Chooses the tables that have a name which matches a shell pattern. Where several rules match, one
 * that spells the name exactly wins, or else the last. One that matches nothing is an error. */
typedef struct embq_table_rule {
  const char *pattern;
  const char *format; /* a name such as "int4", or NULL to leave the choice to the options */
} embq_table_rule;

/* Gives the tables that match, chosen as above, a mapping from one of the source's tensors. */
typedef struct embq_mapping_rule {
  const char *pattern;
  const char *tensor;     /* a vector of integers */
  embq_mapping_kind kind; /* KEYS: it has each row's key. ARRAY: it has each id's row, or -1 */
} embq_mapping_rule;

typedef struct embq_convert_options {
  size_t struct_size;
  embq_format format;
  embq_method method;
  const embq_table_rule *tables; /* with none, every matrix of floats is taken */
  int64_t table_count;
  const char *const *meta_patterns; /* of tables that keep only their shape */
  int64_t meta_count;
  /* In place of `format`: chooses the formats with the least error that fit in this size. */
  int64_t budget_bytes;
  embq_device device; /* that quantizes: by default the CPU. With meta only shapes are written */
  uint64_t flags;     /* embq_save_flag values, ORed together */
  const embq_progress *progress;
  /* A table that no rule matches keeps the mapping that the source gives it: see docs/keys.md. */
  const embq_mapping_rule *mappings;
  int64_t mapping_count;
  embq_mapping_kind mapping; /* MODULO or FLOOR_MODULO, for the tables that have no other */
  bool drops_mappings;       /* those that the source gives are left out */
  embq_unknown unknown;      /* these two for every table that has keys or an array */
  int64_t unknown_row;
  /* The formats that a budget chooses from. With none, all but the trellis ones, which PyTorch
   * cannot read. */
  const embq_format *formats;
  int64_t format_count;
  bool counts_gpu_bytes; /* the budget is for the tables in a GPU's layout, with its padding */
} embq_convert_options;

/* Reads a size such as "80GB", "1.5 GiB" or "4096", as the command does.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_size_parse(const char *text, int64_t *bytes);

/* Quantizes a source's tables into the checkpoint `path`, which is replaced whole or not at all.
 * Tables that are quantized already keep their bytes, and all of a checkpoint's tables are kept.
 * Borrows; blocks; thread-safe if the source's reader is. */
EMBQ_API embq_status embq_convert(const char *path, const embq_source *source,
                                  const embq_convert_options *options);

/* What one format and method do to a table. A row's error is the L2 norm of its change over its own
 * norm. */
typedef struct embq_score {
  size_t struct_size;
  embq_format format;
  embq_method method;
  int64_t bytes;
  /* Why the format cannot hold the table. Only if it is NULL are the next four set. */
  const char *refusal;
  double mean_error;
  double worst_error;
  int64_t worst_row;
  double cosine;            /* the mean of those between each row and its quantized form */
  bool is_larger_than_fp16; /* in a narrow table, the scale and bias outweigh what the codes save */
  bool loses_values;        /* most values are too small for the format, and become zero */
} embq_score;

typedef struct embq_table_report {
  size_t struct_size;
  const char *name;
  int64_t rows;
  int64_t dim;
  int64_t sampled_rows; /* that the errors come from */
  int64_t checked_rows; /* for whether the formats hold them: all, in a table of up to 1 GiB */
  const embq_score *const *scores; /* from the largest format to the smallest */
  int64_t score_count;
} embq_table_report;

typedef struct embq_evaluate_options {
  size_t struct_size;
  const char *const *patterns; /* of the tables to measure; with none, all */
  int64_t pattern_count;
  int64_t sample_rows; /* the most to measure in each table: by default 8,192 */
  bool has_seed;
  uint64_t seed; /* of the sample: by default 1 */
  const embq_progress *progress;
  const embq_format *formats; /* to measure; with none, all */
  int64_t format_count;
  bool counts_gpu_bytes; /* sizes are those in a GPU's layout, with its padding */
} embq_evaluate_options;

/* Gets one table's report, which lives until it returns. Return false to cancel. */
typedef bool embq_report_handler(void *context, const embq_table_report *report);

/* Measures each float table of a source in every format and method, on the CPU.
 * Borrows; blocks; thread-safe if the source's reader is. */
EMBQ_API embq_status embq_evaluate(const embq_source *source, embq_report_handler *handle,
                                   void *context, const embq_evaluate_options *options);

#ifdef __cplusplus
}
#endif
#endif
