#include "host/cli/serving/config.h"

#include "host/plugin/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PUT(...) ((void)fprintf(out, __VA_ARGS__))

/* A string of protobuf's text format. Single quotes keep JSON readable. Strings that follow one
 * another are joined, so each line of the text gets its own. */
static void put_text(FILE *out, const char *text) {
  PUT("'");
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    if (*at == '\n')
      PUT("\\n%s", at[1] ? "'\n  '" : "");
    else if (*at < ' ' || *at > '~')
      PUT("\\%03o", *at);
    else
      PUT("%s%c", *at == '\'' || *at == '\\' ? "\\" : "", *at);
  }
  PUT("'");
}

static void put_parameter(FILE *out, const char *key, const char *value) {
  PUT("parameters { key: '%s' value { string_value:%s", key, strchr(value, '\n') ? "\n  " : " ");
  put_text(out, value);
  PUT(" } }\n");
}

static void put_inputs(FILE *out, const triton_features *features) {
  for (int input = 0; input < TRITON_INPUTS; input++)
    if (features->pooled_count > 0 || (input != TRITON_WEIGHTS && input != TRITON_INVERSE))
      PUT("input { name: '%s' data_type: %s dims: [-1] allow_ragged_batch: true%s }\n",
          triton_input_names[input], input == TRITON_WEIGHTS ? "TYPE_FP32" : "TYPE_INT64",
          input > TRITON_OFFSETS ? " optional: true" : "");
}

static void put_output(FILE *out, const char *name, int64_t columns) {
  PUT("output { name: ");
  put_text(out, name);
  PUT(" data_type: TYPE_FP32 dims: [-1, %" PRId64 "] }\n", columns);
}

static void put_outputs(FILE *out, const triton_features *features) {
  if (features->pooled_count > 0)
    put_output(out, TRITON_POOLED, triton_output_columns(features, 0));
  for (int64_t index = features->pooled_count; index < features->count; index++)
    put_output(out, features->items[index].output, triton_output_columns(features, index));
  PUT("output { name: '" TRITON_VERSION "' data_type: TYPE_INT64 dims: [1] }\n");
}

static void put_placement(FILE *out, const cli_served *served) {
  PUT("parameters { key: 'devices' value { string_value: '%s", served->devices ? "" : "auto");
  for (int32_t rank = 0; served->devices && rank < served->ranks; rank++)
    PUT("%s%s", rank ? "," : "", embq_device_to_name(served->devices[rank]).text);
  PUT("' } }\n");
  if (served->plan)
    put_parameter(out, "plan", served->plan);
  else if (served->ranks > 1)
    put_parameter(out, "shard", plugin_placement_names[served->placement]);
}

static void put_config(FILE *out, const cli_served *served, const char *features) {
  PUT("# Written by embq %s. Its manual's page on serving explains the parameters.\n",
      embq_version());
  PUT("name: '%s'\nbackend: 'embq'\nmax_batch_size: %" PRId64 "\n", served->name,
      served->max_requests);
  PUT("dynamic_batching { max_queue_delay_microseconds: %" PRId64 " }\n", served->batch_delay_us);
  PUT("instance_group { kind: KIND_MODEL count: %" PRId64 " }\n\n", served->instances);
  put_inputs(out, &served->features);
  put_outputs(out, &served->features);
  PUT("\n");
  put_parameter(out, "checkpoint", served->path);
  for (int index = 0; index < TRITON_NUMBERS; index++)
    PUT("parameters { key: '%s' value { string_value: '%" PRId64 "' } }\n",
        triton_numbers[index].key, served->numbers[index]);
  put_placement(out, served);
  put_parameter(out, "features", features);
}

embq_status cli_triton_config(const cli_served *served, char **text) {
  char *features;
  EMBQ_TRY(embq_json_to_lines(json_pack("{sO}", "features", served->features.list), &features));
  size_t bytes;
  FILE *out = open_memstream(text, &bytes);
  if (out)
    put_config(out, served, features);
  free(features);
  const bool has_failed = !out || ferror(out);
  return (out && fclose(out) != 0) || has_failed
             ? EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu")
             : EMBQ_OK;
}
