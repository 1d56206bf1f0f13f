#include "host/cli/serving/served.h"

#include "host/base/memory.h"
#include "host/cli/ranks.h"
#include "host/plugin/failure.h"

#include <strings.h>
#include <unistd.h>

enum { LONGEST_NAME = 128, USUAL_MAX_REQUESTS = 64, MOST_REQUESTS = 65536, MOST_INSTANCES = 1024 };

/* It becomes a folder and part of a URL. */
static embq_status read_name(cli_served *served, cli_call *call) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  const char *name = served->name = cli_get(call, "--name") ? cli_get(call, "--name") : "embq";
  if (!*name || *name == '.' || name[strspn(name, allowed)] || strlen(name) > LONGEST_NAME ||
      strcmp(name, "stats") == 0)
    return CLI_FAIL_USAGE(call,
                          "--name is '%s', and must be up to %d letters, digits and any of _-. "
                          "that neither start with a dot nor are 'stats', which Triton reserves",
                          name, LONGEST_NAME);
  return EMBQ_OK;
}

static embq_status read_numbers(cli_served *served, cli_call *call) {
  static const char *const flags[TRITON_NUMBERS] = {
      [TRITON_MAX_SAMPLES] = "--max-samples", [TRITON_MAX_IDS] = "--max-ids",
      [TRITON_POLL_MS] = "--poll-ms",         [TRITON_TIMEOUT_SECONDS] = "--timeout",
      [TRITON_THREADS] = "--threads",         [TRITON_HOT_REFRESH_MS] = "--hot-refresh-ms"};
  for (int index = 0; index < TRITON_NUMBERS; index++) {
    const triton_number *number = &triton_numbers[index];
    served->numbers[index] = number->usual;
    if (flags[index])
      EMBQ_TRY(cli_get_integer(call, flags[index], number->least, number->most,
                               &served->numbers[index]));
  }
  EMBQ_TRY(cli_get_table_memory(call, &served->numbers[TRITON_HOT_BYTES]));
  if (cli_get(call, "--hot-refresh-ms") && !cli_get(call, "--hot") && !cli_get(call, "--plan"))
    return CLI_FAIL_USAGE(call, "--hot-refresh-ms needs --hot, or a --plan that has hot rows");
  served->numbers[TRITON_MAP] = cli_get(call, "--map") != NULL;
  served->numbers[TRITON_PREFETCH] = cli_get(call, "--prefetch") != NULL;
  served->max_requests = USUAL_MAX_REQUESTS;
  served->instances = 1;
  EMBQ_TRY(cli_get_integer(call, "--max-requests", 1, MOST_REQUESTS, &served->max_requests));
  EMBQ_TRY(cli_get_integer(call, "--batch-delay-us", 0, INT32_MAX, &served->batch_delay_us));
  return cli_get_integer(call, "--instances", 1, MOST_INSTANCES, &served->instances);
}

static embq_status read_device(cli_served *served, cli_call *call) {
  const char *name = cli_get(call, "--device");
  served->ranks = 1;
  if (cli_get(call, "--shard") || cli_get(call, "--plan"))
    return CLI_FAIL_USAGE(call, "%s needs --devices",
                          cli_get(call, "--shard") ? "--shard" : "--plan");
  if (!name || strcasecmp(name, "auto") == 0)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(served->devices, embq_alloc_array(1, sizeof *served->devices));
  EMBQ_TRY(cli_misuse(call, embq_device_parse(name, served->devices)));
  if (served->devices->kind == EMBQ_DEVICE_META)
    return CLI_FAIL_USAGE(call, "meta holds no values to look up; choose cpu or a GPU");
  return EMBQ_OK;
}

static embq_status read_ranks(cli_served *served, cli_call *call) {
  if (cli_get(call, "--device"))
    return CLI_FAIL_USAGE(call, "--devices does not go with --device");
  EMBQ_TRY(cli_get_rank_devices(call, &served->devices, &served->ranks));
  if (served->ranks > 1 && served->instances > 1)
    return CLI_FAIL_USAGE(
        call, "--instances does not go with --devices: a sharded model has one instance");
  return cli_get_placement(call, &served->placement);
}

static embq_status read_plan(cli_served *served, const char *path) {
  embq_plan *plan;
  EMBQ_TRY(cli_read_plan(path, NULL, &plan));
  embq_status status = cli_check_plan_ranks(plan, served->ranks);
  if (status == EMBQ_OK)
    status = embq_plan_to_json(plan, &served->plan);
  embq_plan_free(plan);
  return status;
}

static embq_status find_feature_list(const json_t *document, const json_t **list) {
  static const char *const keys[] = {"format", "version", "features", NULL};
  EMBQ_TRY(embq_json_check_document(document, "embq-features", 1, keys));
  return embq_json_get_array(document, "features", list);
}

embq_status cli_read_features(triton_features *features, const char *path,
                              const embq_checkpoint *checkpoint, int64_t max_ids, int32_t ranks) {
  json_t *document = NULL;
  const json_t *list = NULL;
  if (path)
    EMBQ_TRY(embq_json_read_file(path, &document));
  embq_status status = path ? find_feature_list(document, &list) : EMBQ_OK;
  if (status == EMBQ_OK &&
      (status = triton_features_read(features, list, checkpoint, max_ids, ranks)) != EMBQ_OK)
    embq_set_error("%s", plugin_last_error()->text);
  json_decref(document);
  if (path)
    EMBQ_TRY_AS(status, "'%s'", path);
  return status;
}

/* Links stay in the path, so that the server follows one that is pointed elsewhere. */
static embq_status locate_checkpoint(cli_served *served, const char *path) {
  char *folder = *path == '/' ? NULL : getcwd(NULL, 0);
  if (*path != '/' && !folder)
    return EMBQ_FAIL_ERRNO("cannot find the current folder");
  served->path = folder ? embq_path_join(folder, path) : embq_copy_text(path);
  free(folder);
  if (!served->path)
    return EMBQ_ERROR_MEMORY;
  json_t *text = json_string(served->path);
  json_decref(text);
  return text ? EMBQ_OK
              : EMBQ_FAIL_ARGUMENT("the path '%s' is not UTF-8, which Triton's configuration needs",
                                   served->path);
}

embq_status cli_served_read(cli_served *served, cli_call *call) {
  EMBQ_TRY(read_name(served, call));
  EMBQ_TRY(read_numbers(served, call));
  EMBQ_TRY(cli_get(call, "--devices") ? read_ranks(served, call) : read_device(served, call));
  if (cli_get(call, "--plan"))
    EMBQ_TRY(read_plan(served, cli_get(call, "--plan")));
  EMBQ_TRY(embq_checkpoint_open(&served->checkpoint, call->operand));
  EMBQ_TRY(locate_checkpoint(served, call->operand));
  return cli_read_features(&served->features, cli_get(call, "--features"), served->checkpoint,
                           served->numbers[TRITON_MAX_IDS], served->ranks);
}

void cli_served_free(cli_served *served) {
  triton_features_free(&served->features);
  embq_checkpoint_free(served->checkpoint);
  free(served->path);
  free(served->devices);
  free(served->plan);
}
