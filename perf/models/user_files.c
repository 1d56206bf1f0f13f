#include "perf/models/user_files.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cli/serving/served.h"
#include "host/plugin/names.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LONGEST_NAME = 100 };

/* The tensors of a batch as `embq lookup` takes it. */
static embq_status read_named_bags(perf_user *user, int64_t index) {
  const cli_requests *requests = &user->requests;
  const cli_request *request = &requests->items[index];
  perf_user_feature *feature = &user->features[index];
  *feature = (perf_user_feature){request->table, .lookup = requests->feature};
  EMBQ_TRY(cli_requests_read_offsets(requests, index, &feature->buffers[CLI_OFFSETS],
                                     &feature->parts[CLI_OFFSETS]));
  cli_warn_of_unused_ids(request, &feature->parts[CLI_OFFSETS]);
  for (int part = 0; part < CLI_PARTS; part++)
    if (part != CLI_OFFSETS && request->parts[part])
      EMBQ_TRY(cli_requests_read_part(requests, index, part, 0, request->parts[part]->rows,
                                      &feature->buffers[part], &feature->parts[part]));
  user->samples = embq_max(user->samples, feature->parts[CLI_OFFSETS].rows - 1);
  return EMBQ_OK;
}

static embq_status make_room(perf_user *user, int64_t features) {
  EMBQ_TRY_ALLOC(user->cases, embq_alloc_array(features, sizeof *user->cases));
  EMBQ_TRY_ALLOC(user->features, embq_alloc_array(features, sizeof *user->features));
  user->feature_count = features;
  return EMBQ_OK;
}

static embq_status read_named_batch(perf_user *user, cli_call *call) {
  EMBQ_TRY(cli_requests_read_options(&user->requests, call));
  EMBQ_TRY(cli_requests_open(&user->requests, cli_get(call, "--checkpoint"), call));
  EMBQ_TRY(make_room(user, user->requests.file.count));
  for (int64_t index = 0; index < user->feature_count; index++)
    EMBQ_TRY(read_named_bags(user, index));
  user->cases[user->case_count++].end_feature = user->feature_count;
  return EMBQ_OK;
}

/* A server's inputs are [1, n], and it takes unsigned keys by their bits. */
static embq_status read_input(const embq_safetensors *batch, embq_tensor tensor,
                              perf_user_feature *owner) {
  static const char *const names[CLI_PARTS] = {"ids", "offsets", "weights"};
  int part = 0;
  while (part < CLI_PARTS && strcmp(tensor.name, names[part]) != 0)
    part++;
  if (part == CLI_PARTS)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "it has '%s', but with --features a batch is a request of ids, offsets and "
                     "perhaps weights",
                     tensor.name);
  if (tensor.rank == 2 && tensor.rows == 1) {
    tensor.rows = tensor.columns;
    tensor.rank = tensor.columns = 1;
  }
  if (part == CLI_INDICES && strcmp(tensor.dtype_name, "U64") == 0)
    embq_tensor_set_dtype(&tensor, "I64");
  EMBQ_TRY(cli_check_part(&tensor, part));
  return embq_buffer_read(&owner->buffers[part], batch, &tensor, 0, tensor.rows,
                          &owner->parts[part]);
}

static embq_status check_request(const embq_view parts[CLI_PARTS], int64_t features) {
  const embq_view *offsets = &parts[CLI_OFFSETS];
  const int64_t ids = parts[CLI_INDICES].rows;
  if (!parts[CLI_INDICES].dtype || !offsets->dtype)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is missing", offsets->dtype ? "ids" : "offsets");
  if ((offsets->rows - 1) % features != 0)
    return EMBQ_FAIL_ARGUMENT("its %" PRId64 " bags cannot be as many for each of %" PRId64
                              " features",
                              offsets->rows - 1, features);
  EMBQ_TRY(cli_check_bags(offsets, ids));
  if (cli_offset_at(offsets, 0) != 0 || cli_offset_at(offsets, offsets->rows - 1) != ids)
    return EMBQ_FAIL_ARGUMENT("its offsets must run from 0 to its %" PRId64 " ids", ids);
  return EMBQ_OK;
}

/* The first feature's buffers hold the whole request. */
static embq_status read_request(perf_user *user, const triton_features *served) {
  const embq_safetensors *batch = &user->requests.batch;
  for (int64_t index = 0; index < batch->count; index++)
    EMBQ_TRY(read_input(batch, batch->tensors[index], user->features));
  embq_view whole[CLI_PARTS];
  memcpy(whole, user->features->parts, sizeof whole);
  EMBQ_TRY(check_request(whole, served->count));
  const embq_view *offsets = &whole[CLI_OFFSETS];
  user->samples = (offsets->rows - 1) / served->count;
  const int64_t pooled_ids = cli_offset_at(offsets, served->pooled_count * user->samples);
  if (whole[CLI_WEIGHTS].dtype && whole[CLI_WEIGHTS].rows != pooled_ids)
    return EMBQ_FAIL_ARGUMENT("it has %" PRId64 " weights for the %" PRId64
                              " ids of the pooled features",
                              whole[CLI_WEIGHTS].rows, pooled_ids);
  for (int64_t index = 0; index < served->count; index++) {
    perf_user_feature *feature = &user->features[index];
    const int64_t skipped_bytes = index * user->samples * embq_dtype_bytes(offsets->dtype);
    feature->parts[CLI_INDICES] = whole[CLI_INDICES];
    feature->parts[CLI_OFFSETS] = embq_vector((char *)offsets->data + skipped_bytes, offsets->dtype,
                                              user->samples + 1, embq_cpu());
    feature->parts[CLI_WEIGHTS] =
        index < served->pooled_count ? whole[CLI_WEIGHTS] : (embq_view){0};
    if (perf_count_ids(feature) > served->items[index].max_ids)
      return EMBQ_FAIL_ARGUMENT("feature %" PRId64 " has %" PRId64
                                " ids, more than its max_ids of %" PRId64,
                                index, perf_count_ids(feature), served->items[index].max_ids);
  }
  return EMBQ_OK;
}

static embq_status take_features(perf_user *user, const triton_features *served, const char *path) {
  EMBQ_TRY(make_room(user, served->count));
  for (int64_t index = 0; index < served->count; index++) {
    const triton_feature *given = &served->items[index];
    perf_user_feature *feature = &user->features[index];
    *feature = (perf_user_feature){&user->requests.checkpoint->manifest.tables[given->entry],
                                   .lookup = given->lookup};
    if (json_object_get(json_array_get(served->list, (size_t)index), "max_ids"))
      feature->lookup.id_capacity = given->max_ids;
  }
  for (; user->case_count < served->group_count; user->case_count++) {
    const triton_group *group = &served->groups[user->case_count];
    user->cases[user->case_count] =
        (perf_case){.first_feature = group->first, .end_feature = group->end};
  }
  EMBQ_TRY(embq_safetensors_open(&user->requests.batch, path));
  EMBQ_TRY_AS(read_request(user, served), "batch '%s'", path);
  return EMBQ_OK;
}

static embq_status read_served_model(perf_user *user, cli_call *call) {
  if (cli_get(call, "--pooling") || cli_get(call, "--padding-id"))
    return CLI_FAIL_USAGE(call, "--pooling and --padding-id do not go with --features, which "
                                "gives each feature its own");
  EMBQ_TRY(embq_checkpoint_open(&user->requests.checkpoint, cli_get(call, "--checkpoint")));
  triton_features served = {0};
  embq_status status = cli_read_features(&served, cli_get(call, "--features"),
                                         user->requests.checkpoint, INT32_MAX, 1);
  if (status == EMBQ_OK)
    status = take_features(user, &served, cli_get(call, "--batch"));
  triton_features_free(&served);
  return status;
}

/* From the shapes, so that it does not matter where the files lie. */
static void name_by_shape(const perf_user *user, perf_case *next, int64_t ids) {
  const perf_user_feature *first = &user->features[next->first_feature];
  const char *pooling = plugin_pooling_names[first->lookup.pooling];
  int64_t bytes = 0;
  for (const perf_user_feature *own = first; own < user->features + next->end_feature; own++) {
    bytes += embq_stored_bytes(own->table);
    pooling = own->lookup.pooling == first->lookup.pooling ? pooling : "mixed";
  }
  perf_extend_name(next,
                   "user/features%" PRId64 "/bytes%" PRId64 "/ids%" PRId64 "/batch%" PRId64 "/%s",
                   next->end_feature - next->first_feature, bytes, ids, user->samples, pooling);
  if (user->plan || next->placement != EMBQ_PLACE_AUTO)
    perf_extend_name(next, "/%s", user->plan ? "plan" : plugin_placement_names[next->placement]);
}

static embq_status describe_case(perf_user *user, cli_call *call, int64_t index, int32_t ranks) {
  perf_case *next = &user->cases[index];
  int64_t ids = 0;
  for (int64_t at = next->first_feature; at < next->end_feature; at++) {
    const embq_stored_table *table = user->features[at].table;
    EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(table), table));
    ids += perf_count_ids(&user->features[at]);
  }
  if (ids == 0)
    return EMBQ_FAIL_ARGUMENT("the batch '%s' has no ids to look up in '%s'",
                              user->requests.batch.file.path,
                              user->features[next->first_feature].table->name);
  next->dtype = EMBQ_DTYPE_F32;
  next->tables = PERF_USERS_OWN;
  EMBQ_TRY(cli_get_placement(call, &next->placement));
  next->is_sharded = ranks > 1 || user->plan || cli_get(call, "--shard");
  if (cli_get(call, "--name"))
    perf_extend_name(next, "user/%s", cli_get(call, "--name"));
  else
    name_by_shape(user, next, ids);
  if (index > 0)
    perf_extend_name(next, "/from-feature%" PRId64, next->first_feature);
  return EMBQ_OK;
}

static embq_status check_options(cli_call *call, int32_t ranks) {
  const char *name = cli_get(call, "--name");
  json_t *text = json_string(name ? name : "");
  json_decref(text);
  if (name && (!text || !*name || strlen(name) > LONGEST_NAME))
    return CLI_FAIL_USAGE(call, "--name takes 1 to %d bytes of UTF-8", LONGEST_NAME);
  if (ranks == 0 && (cli_get(call, "--shard") || cli_get(call, "--plan")))
    return CLI_FAIL_USAGE(call, "--shard and --plan need --devices, or a launcher such as mpirun");
  return cli_get_placement(call, &(embq_placement){EMBQ_PLACE_AUTO});
}

embq_status perf_user_open(perf_user *user, cli_call *call, int32_t ranks) {
  EMBQ_TRY(check_options(call, ranks));
  if (cli_get(call, "--plan")) {
    EMBQ_TRY(cli_read_plan(cli_get(call, "--plan"), NULL, &user->plan));
    EMBQ_TRY(cli_check_plan_ranks(user->plan, ranks));
  }
  EMBQ_TRY(cli_get(call, "--features") ? read_served_model(user, call)
                                       : read_named_batch(user, call));
  for (int64_t index = 0; index < user->case_count; index++)
    EMBQ_TRY(describe_case(user, call, index, ranks));
  return EMBQ_OK;
}

void perf_user_close(perf_user *user) {
  for (int64_t index = 0; index < user->feature_count; index++)
    for (int part = 0; part < CLI_PARTS; part++)
      embq_buffer_free(&user->features[index].buffers[part]);
  free(user->features);
  free(user->cases);
  embq_plan_free(user->plan);
  cli_requests_close(&user->requests);
}
