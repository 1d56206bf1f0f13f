/* A name, once released, must go on meaning the same work: results are compared by it. */
#include "perf/bench/suites.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "host/plugin/names.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

enum { USUAL_DIM = 128, USUAL_IDS = 20, ODD_DIM = 75 };

static const embq_format widths[] = {EMBQ_FORMAT_INT8, EMBQ_FORMAT_INT4, EMBQ_FORMAT_INT2};
static const embq_format trellises[] = {EMBQ_FORMAT_TQ4, EMBQ_FORMAT_TQ2};
static const int32_t dims[] = {32, 64, ODD_DIM, 128, 256};

#define FOR_EACH(item, list)                                                                       \
  for (__typeof__ (&*(list))(item) = (list); (item) < (list) + EMBQ_COUNT_OF(list); (item)++)

typedef struct chooser {
  perf_cases *cases;
  const perf_site *site;
  const cli_call *call;
  embq_status status;
} chooser;

static void name_size(perf_case *next, int64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  int unit = 0;
  for (; unit + 1 < EMBQ_COUNT_OF(units) && bytes % 1024 == 0; unit++)
    bytes /= 1024;
  perf_extend_name(next, "/%" PRId64 "%s", bytes, units[unit]);
}

static bool passes_filters(const cli_call *call, const char *name) {
  for (int index = 0; index < call->setting_count; index++)
    if (strcmp(call->settings[index].option->name, "--filter") == 0 &&
        fnmatch(call->settings[index].value, name, 0) == 0)
      return true;
  return !cli_get(call, "--filter");
}

static embq_status keep_if_chosen(const chooser *choice, const perf_case *next) {
  perf_cases *cases = choice->cases;
  for (int64_t index = 0; index < cases->count; index++)
    if (strcmp(cases->items[index].name, next->name) == 0)
      return EMBQ_OK;
  if (passes_filters(choice->call, next->name)) {
    EMBQ_TRY_ALLOC_MORE(cases->items, cases->count + 1, &cases->capacity);
    cases->items[cases->count++] = *next;
  }
  return EMBQ_OK;
}

static void offer_with(chooser *choice, perf_case next, perf_l2 l2, const char *ending) {
  next.l2 = l2;
  perf_extend_name(&next, "%s", ending);
  if (choice->status == EMBQ_OK)
    choice->status = keep_if_chosen(choice, &next);
}

static void offer(chooser *choice, perf_case next) {
  if (choice->site->is_gpu && next.operation != PERF_LOAD) {
    offer_with(choice, next, PERF_L2_COLD, "/cold");
    offer_with(choice, next, PERF_L2_WARM, "/warm");
  } else {
    offer_with(choice, next, PERF_L2_UNSAID, "");
  }
}

static perf_case usual_lookup(const chooser *choice, embq_format format, bool is_cached) {
  const bool is_gpu = choice->site->is_gpu;
  const int64_t cached_bytes = is_gpu ? 4 * EMBQ_MIB : EMBQ_MIB / 4;
  return (perf_case){.format = format,
                     .dim = USUAL_DIM,
                     .bytes = is_cached ? cached_bytes : (is_gpu ? 2048 : 512) * EMBQ_MIB,
                     .dtype = EMBQ_DTYPE_F32,
                     .samples = is_gpu ? 65536 : 2048,
                     .ids_per_bag = USUAL_IDS,
                     .is_cached = is_cached};
}

static void offer_lookup(chooser *choice, perf_case next) {
  perf_extend_name(
      &next, "lookup/%s/dim%d/%s/%s%d/%s/batch%" PRId64 "%s%s", embq_format_name(next.format),
      next.dim, next.is_cached ? "cached" : "uncached", next.is_ragged ? "ragged" : "ids",
      next.ids_per_bag, next.is_zipf ? "zipf" : "uniform", next.samples,
      next.is_weighted ? "/weighted" : "", next.dtype == EMBQ_DTYPE_F16 ? "/to-f16" : "");
  offer(choice, next);
}

/* Offers `usual` with the fields that follow changed. */
#define OFFER_LOOKUP(choice, usual, ...)                                                           \
  do {                                                                                             \
    perf_case next = usual;                                                                        \
    __VA_ARGS__;                                                                                   \
    offer_lookup(choice, next);                                                                    \
  } while (0)

/* One thing is varied at a time: the whole product would have thousands of cases. */
static void offer_variations(chooser *choice, perf_case usual) {
  static const int64_t batches[] = {1, 16, 256, 2048, 65536};
  FOR_EACH(dim, dims) {
    OFFER_LOOKUP(choice, usual, next.dim = *dim);
    if (usual.is_cached)
      OFFER_LOOKUP(choice, usual, next.dim = *dim, next.samples = 1);
  }
  OFFER_LOOKUP(choice, usual, next.ids_per_bag = 1);
  OFFER_LOOKUP(choice, usual, next.ids_per_bag = 100);
  OFFER_LOOKUP(choice, usual, next.is_ragged = true);
  OFFER_LOOKUP(choice, usual, next.is_weighted = true);
  if (usual.is_cached)
    return;
  OFFER_LOOKUP(choice, usual, next.is_zipf = true);
  OFFER_LOOKUP(choice, usual, next.ids_per_bag = 1, next.dtype = EMBQ_DTYPE_F16);
  FOR_EACH(batch, batches) {
    OFFER_LOOKUP(choice, usual, next.samples = *batch);
  }
}

static void offer_trellis_lookups(chooser *choice, perf_case usual) {
  for (int32_t dim = 64; dim <= 256; dim *= 2)
    OFFER_LOOKUP(choice, usual, next.dim = dim);
  OFFER_LOOKUP(choice, usual, next.ids_per_bag = 1);
  OFFER_LOOKUP(choice, usual, next.is_weighted = true);
}

static void lookup_suite(chooser *choice) {
  static const embq_format others[] = {EMBQ_FORMAT_INT8H, EMBQ_FORMAT_FP16, EMBQ_FORMAT_BF16,
                                       EMBQ_FORMAT_FP32};
  for (int is_cached = 1; is_cached >= 0; is_cached--) {
    FOR_EACH(format, widths) {
      offer_variations(choice, usual_lookup(choice, *format, is_cached));
    }
    FOR_EACH(format, trellises) {
      offer_trellis_lookups(choice, usual_lookup(choice, *format, is_cached));
    }
    FOR_EACH(format, others) {
      offer_lookup(choice, usual_lookup(choice, *format, is_cached));
    }
  }
}

static void hot_suite(chooser *choice) {
  static const embq_format formats[] = {EMBQ_FORMAT_INT8, EMBQ_FORMAT_INT4, EMBQ_FORMAT_TQ4};
  FOR_EACH(format, formats) {
    perf_case next = usual_lookup(choice, *format, false);
    next.operation = PERF_HOT_LOOKUP;
    next.is_zipf = true;
    next.hot_percent = 10;
    perf_extend_name(&next, "hot/%s/dim%d/%dpercent/ids%d/zipf/batch%" PRId64,
                     embq_format_name(*format), next.dim, next.hot_percent, next.ids_per_bag,
                     next.samples);
    if (choice->site->is_gpu)
      offer_with(choice, next, PERF_L2_COLD, "/cold");
  }
}

static void offer_step(chooser *choice, perf_case next, const char *rows) {
  next.operation = PERF_STEP;
  perf_extend_name(&next, "step/%s/dim%d/%s/ids%d/%s/batch%" PRId64, embq_format_name(next.format),
                   next.dim, rows, next.ids_per_bag, next.is_zipf ? "zipf" : "uniform",
                   next.samples);
  offer_with(choice, next, choice->site->is_gpu ? PERF_L2_COLD : PERF_L2_UNSAID,
             choice->site->is_gpu ? "/cold" : "");
}

static void step_suite(chooser *choice) {
  static const embq_format formats[] = {EMBQ_FORMAT_FP32, EMBQ_FORMAT_BF16, EMBQ_FORMAT_INT8,
                                        EMBQ_FORMAT_INT4};
  FOR_EACH(format, formats) {
    offer_step(choice, usual_lookup(choice, *format, false), "uncached");
  }
  perf_case next = usual_lookup(choice, EMBQ_FORMAT_INT8, false);
  next.is_zipf = true;
  offer_step(choice, next, "uncached");
  next.is_zipf = false;
  next.bytes = 1;
  offer_step(choice, next, "one-row");
}

static perf_case rows_case(perf_operation operation, embq_format format, int32_t dim,
                           int64_t bytes) {
  static const char *const names[] = {
      [PERF_QUANTIZE] = "quantize", [PERF_PREPACK] = "prepack", [PERF_LOAD] = "load"};
  perf_case next = {.operation = operation, format, dim, bytes, EMBQ_DTYPE_F32};
  perf_extend_name(&next, "%s/%s/dim%d", names[operation], embq_format_name(format), dim);
  name_size(&next, bytes);
  return next;
}

static int64_t source_bytes(const chooser *choice) {
  return (choice->site->is_gpu ? 1024 : 256) * EMBQ_MIB;
}

static void quantize_suite(chooser *choice) {
  FOR_EACH(format, widths) {
    FOR_EACH(dim, dims) {
      offer(choice, rows_case(PERF_QUANTIZE, *format, *dim, source_bytes(choice)));
    }
    perf_case next = rows_case(PERF_QUANTIZE, *format, USUAL_DIM, source_bytes(choice));
    next.dtype = EMBQ_DTYPE_F16;
    perf_extend_name(&next, "/from-f16");
    offer(choice, next);
    next = rows_case(PERF_QUANTIZE, *format, USUAL_DIM, source_bytes(choice) / 16);
    next.method = EMBQ_METHOD_MSE;
    perf_extend_name(&next, "/mse");
    offer(choice, next);
  }
  FOR_EACH(format, trellises) {
    offer(choice, rows_case(PERF_QUANTIZE, *format, USUAL_DIM, source_bytes(choice) / 64));
  }
}

static void prepack_suite(chooser *choice) {
  FOR_EACH(format, widths) {
    FOR_EACH(dim, dims) {
      offer(choice, rows_case(PERF_PREPACK, *format, *dim, source_bytes(choice)));
    }
  }
  perf_case next = rows_case(PERF_PREPACK, EMBQ_FORMAT_INT4, USUAL_DIM, source_bytes(choice));
  next.layout = EMBQ_LAYOUT_TBE;
  perf_extend_name(&next, "/from-tbe");
  offer(choice, next);
}

static void offer_load(chooser *choice, embq_format format, int32_t dim, int64_t bytes,
                       embq_shard_kind saved_by) {
  perf_case next = rows_case(PERF_LOAD, format, dim, bytes);
  next.saved_by = saved_by;
  perf_extend_name(&next, saved_by == EMBQ_SHARD_ROW ? "/by-row" : "/by-column");
  offer(choice, next);
}

static void load_suite(chooser *choice) {
  const int64_t bytes = 256 * EMBQ_MIB;
  offer_load(choice, EMBQ_FORMAT_INT8, 128, bytes, EMBQ_SHARD_ROW);
  offer_load(choice, EMBQ_FORMAT_INT4, 64, bytes, EMBQ_SHARD_ROW);
  offer_load(choice, EMBQ_FORMAT_INT2, 32, bytes, EMBQ_SHARD_ROW);
  offer_load(choice, EMBQ_FORMAT_FP16, 128, bytes, EMBQ_SHARD_ROW);
  offer_load(choice, EMBQ_FORMAT_INT8, 128, bytes, EMBQ_SHARD_COLUMN);
  offer_load(choice, EMBQ_FORMAT_INT4, 64, bytes, EMBQ_SHARD_COLUMN);
}

static perf_case mlperf_case(const char *title, embq_format format, int64_t bytes,
                             int64_t samples) {
  perf_case next = {.format = format,
                    .bytes = bytes,
                    .dtype = EMBQ_DTYPE_F32,
                    .tables = PERF_MLPERF,
                    .samples = samples};
  perf_extend_name(&next, "%s/%s", title, embq_format_name(format));
  name_size(&next, bytes);
  perf_extend_name(&next, "/batch%" PRId64, samples);
  return next;
}

static int64_t mlperf_samples(const chooser *choice) {
  return choice->site->is_gpu ? 8192 : 1024;
}

static void mlperf_suite(chooser *choice) {
  const int64_t bytes = choice->site->memory_bytes;
  FOR_EACH(format, widths) {
    offer(choice, mlperf_case("mlperf", *format, bytes, mlperf_samples(choice)));
  }
  FOR_EACH(format, trellises) {
    offer(choice, mlperf_case("mlperf", *format, bytes, mlperf_samples(choice)));
  }
  offer(choice, mlperf_case("mlperf", EMBQ_FORMAT_INT8, bytes, 1));
}

static void offer_sharded(chooser *choice, int64_t bytes, int64_t samples, embq_placement placement,
                          int64_t rank_memory_bytes) {
  perf_case next = mlperf_case("sharded", EMBQ_FORMAT_INT8, bytes, samples);
  next.is_sharded = true;
  next.placement = placement;
  next.rank_memory_bytes = rank_memory_bytes;
  perf_extend_name(&next, "/%s", plugin_placement_names[placement]);
  if (choice->site->ranks > 0)
    offer(choice, next);
}

static void sharded_suite(chooser *choice) {
  const int64_t bytes = choice->site->memory_bytes;
  const int64_t samples = mlperf_samples(choice);
  for (embq_placement kind = EMBQ_PLACE_REPLICATE; kind <= EMBQ_PLACE_COLUMN; kind++)
    offer_sharded(choice, bytes, samples, kind, 0);
  /* The ranks are filled by half together, so that the planner has to choose. */
  offer_sharded(choice, bytes / 2 * embq_max(choice->site->ranks, 1), samples, EMBQ_PLACE_AUTO,
                bytes);
  /* Ranks wait for each other in those, so only work that they do apart shows a straggler. */
  for (int is_cached = 1; is_cached >= 0 && choice->site->ranks > 1; is_cached--)
    offer_lookup(choice, usual_lookup(choice, EMBQ_FORMAT_INT4, is_cached));
}

static void user_suite(chooser *choice) {
  for (int64_t index = 0; index < choice->site->users_count; index++)
    offer(choice, choice->site->users_own[index]);
}

static void smoke_suite(chooser *choice) {
  const int64_t bytes = 16 * EMBQ_MIB;
  FOR_EACH(format, widths) {
    offer_lookup(choice, usual_lookup(choice, *format, true));
  }
  offer_lookup(choice, usual_lookup(choice, EMBQ_FORMAT_INT4, false));
  offer(choice, rows_case(PERF_QUANTIZE, EMBQ_FORMAT_INT4, USUAL_DIM, bytes));
  offer(choice, rows_case(PERF_PREPACK, EMBQ_FORMAT_INT4, USUAL_DIM, bytes));
  offer_load(choice, EMBQ_FORMAT_INT4, USUAL_DIM, bytes, EMBQ_SHARD_ROW);
  offer_sharded(choice, bytes, 64, EMBQ_PLACE_TABLE, 0);
}

static void full_suite(chooser *choice) {
  lookup_suite(choice);
  quantize_suite(choice);
  prepack_suite(choice);
  load_suite(choice);
  mlperf_suite(choice);
  sharded_suite(choice);
  hot_suite(choice);
  step_suite(choice);
  user_suite(choice);
}

static embq_status offer_suite(chooser *choice, cli_call *call, const char *name) {
  static const char *const names[] = {"smoke",   "lookup", "quantize", "prepack", "load", "mlperf",
                                      "sharded", "hot",    "step",     "user",    "full", NULL};
  static void (*const suites[])(chooser *) = {
      smoke_suite,   lookup_suite, quantize_suite, prepack_suite, load_suite, mlperf_suite,
      sharded_suite, hot_suite,    step_suite,     user_suite,    full_suite};
  int suite = 0;
  EMBQ_TRY_AS(cli_misuse(call, embq_parse_choice(name, names, &suite)), "--suite");
  if (suites[suite] == user_suite && !choice->site->users_own)
    return CLI_FAIL_USAGE(call, "--suite user needs --checkpoint and --batch");
  if (suites[suite] == sharded_suite && choice->site->ranks == 0)
    return CLI_FAIL_USAGE(call, "--suite sharded needs --devices, or a launcher such as mpirun");
  if (suites[suite] == hot_suite && !choice->site->is_gpu)
    return CLI_FAIL_USAGE(call, "--suite hot needs a GPU");
  suites[suite](choice);
  return choice->status;
}

embq_status perf_choose_cases(perf_cases *cases, const perf_site *site, cli_call *call) {
  chooser choice = {cases, site, call, EMBQ_OK};
  for (int index = 0; index < call->setting_count; index++)
    if (strcmp(call->settings[index].option->name, "--suite") == 0)
      EMBQ_TRY(offer_suite(&choice, call, call->settings[index].value));
  if (site->users_own || !cli_get(call, "--suite"))
    EMBQ_TRY(offer_suite(&choice, call, site->users_own ? "user" : "smoke"));
  if (cases->count == 0)
    return CLI_FAIL_USAGE(call,
                          "no case matches --filter '%s'; --list shows a suite's names, and "
                          "--suite full has them all",
                          cli_get(call, "--filter"));
  return EMBQ_OK;
}
