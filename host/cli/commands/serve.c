#include "host/cli/console.h"
#include "host/cli/scratch.h"
#include "host/cli/serving/repository.h"
#include "host/cli/serving/triton_process.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_FEATURES_LISTED = 40 };

typedef struct serve_run {
  cli_served served;
  cli_address address;
  char *repository;
  cli_triton server;
} serve_run;

/* Whether the id 0 is sure to be no error. */
static bool takes_any_id(const cli_served *served, const triton_feature *feature) {
  embq_checkpoint_entry entry = {.struct_size = sizeof entry};
  (void)embq_checkpoint_get_entry(served->checkpoint, feature->entry, &entry);
  if (entry.mapping == EMBQ_MAPPING_KEYS)
    return entry.unknown != EMBQ_UNKNOWN_ERROR;
  return entry.rows > 0 && entry.mapping != EMBQ_MAPPING_ARRAY;
}

/* One sample, with the id 0 in each bag that can have it. */
static void print_example(const serve_run *run) {
  const cli_served *served = &run->served;
  const triton_features *features = &served->features;
  (void)printf("curl --noproxy '*' 'http://%s:%d/v2/models/%s/infer' -d '{\"inputs\": [{\"name\": "
               "\"offsets\", \"datatype\": \"INT64\", \"shape\": [1, %" PRId64 "], \"data\": [0",
               run->address.in_url, run->address.first_port, served->name, features->count + 1);
  int64_t ids = 0;
  for (int64_t index = 0; index < features->count; index++) {
    ids += ids < served->numbers[TRITON_MAX_IDS] && takes_any_id(served, &features->items[index]);
    (void)printf(",%" PRId64, ids);
  }
  (void)printf("]}, {\"name\": \"ids\", \"datatype\": \"INT64\", \"shape\": [1, %" PRId64
               "], \"data\": [",
               ids);
  for (int64_t index = 0; index < ids; index++)
    (void)printf("%s0", index ? "," : "");
  (void)puts("]}]}'");
}

static void list_features(const triton_features *features) {
  int64_t column = 0;
  for (int64_t index = 0; index < features->count && index < MOST_FEATURES_LISTED; index++) {
    const triton_feature *feature = &features->items[index];
    if (feature->output)
      cli_say("  feature %" PRId64 ": '%s', a row for each id in the output '%s'", index,
              feature->table, feature->output);
    else
      cli_say("  feature %" PRId64 ": '%s', in columns %" PRId64 " to %" PRId64
              " of " TRITON_POOLED,
              index, feature->table, column, column + feature->dim - 1);
    column += feature->dim;
  }
  if (features->count > MOST_FEATURES_LISTED)
    cli_say("  and %" PRId64 " more", features->count - MOST_FEATURES_LISTED);
}

static bool is_in_stored_order(const triton_features *features) {
  for (int64_t index = 0; index < features->count; index++)
    if (features->items[index].entry != index)
      return false;
  return true;
}

static embq_status announce(const serve_run *run, const cli_call *call) {
  const cli_address *address = &run->address;
  const int port = address->first_port;
  cli_say("Serving '%s' as the model %s, at %s: HTTP on port %d, gRPC on %d and metrics on %d.",
          call->operand, run->served.name, address->number, port + CLI_HTTP, port + CLI_GRPC,
          port + CLI_METRICS);
  list_features(&run->served.features);
  if (!cli_get(call, "--features") && !is_in_stored_order(&run->served.features))
    cli_say("warning: those are in order of name, and the checkpoint lists its tables in another; "
            "if your model takes them in that one, give it in --features");
  cli_say("A request may have up to %" PRId64 " samples and %" PRId64
          " ids. Ctrl-C stops the server. Try:",
          run->served.numbers[TRITON_MAX_SAMPLES], run->served.numbers[TRITON_MAX_IDS]);
  print_example(run);
  return fflush(stdout) == 0 ? EMBQ_OK : EMBQ_FAIL_ERRNO("cannot write to standard output");
}

static embq_status check_devices(serve_run *run, cli_call *call) {
  const cli_served *served = &run->served;
  embq_device device = {0};
  if (!served->devices)
    EMBQ_TRY(cli_get_device(call, &device));
  for (int32_t rank = 0; served->devices && rank < served->ranks; rank++)
    EMBQ_TRY(embq_device_check(device = served->devices[rank]));
  run->server.uses_gpus = device.kind == EMBQ_DEVICE_CUDA;
  if (cli_get(call, "--hot") && !run->server.uses_gpus)
    return CLI_FAIL_USAGE(call,
                          "--hot is for a GPU; on cpu, --map serves tables that exceed memory");
  return EMBQ_OK;
}

static embq_status serve(serve_run *run, cli_call *call) {
  EMBQ_TRY(cli_served_read(&run->served, call));
  EMBQ_TRY(check_devices(run, call));
  EMBQ_TRY(cli_get_address(call, &run->address));
  if (!run->address.is_loopback)
    cli_say(
        "warning: the server has no authentication, so anyone who can reach %s can read every row",
        run->address.number);
  EMBQ_TRY(cli_scratch_create(&run->repository, NULL));
  EMBQ_TRY(cli_write_repository(&run->served, run->repository));
  run->server.repository = run->repository;
  run->server.address = &run->address;
  run->server.is_verbose = cli_get(call, "--verbose");
  EMBQ_TRY(cli_triton_start(&run->server));
  EMBQ_TRY(announce(run, call));
  /* Open files would keep a replaced save on the disk. */
  embq_checkpoint_free(run->served.checkpoint);
  run->served.checkpoint = NULL;
  return cli_triton_watch(&run->server);
}

static embq_status run_command(cli_call *call) {
  serve_run run = {0};
  const embq_status status = serve(&run, call);
  cli_triton_stop(&run.server);
  cli_scratch_free(run.repository);
  cli_served_free(&run.served);
  if (status != EMBQ_ERROR_CANCELLED)
    return status;
  cli_forget_interrupt();
  return EMBQ_OK;
}

const cli_command cli_serve = {
    .name = "serve",
    .operand = "CKPT",
    .summary = "Serve lookups over HTTP and gRPC with Triton, and follow the checkpoint",
    .details =
        "It starts Triton Inference Server, and prints a request to try. That has these inputs:\n"
        "  ids      INT64 [1, n]: row numbers or keys, feature by feature\n"
        "  offsets  INT64 [1, features * samples + 1]: where each bag starts, and then n\n"
        "  weights  FP32 [1, n], optional\n"
        "The response has pooled, FP32 [1, samples, sum of dims], and checkpoint_version.\n"
        "Later saves of the checkpoint, full or delta, are served with no restart.\n\n"
        "The server has no authentication. Triton is found by EMBQ_TRITON, then as tritonserver on "
        "the\n"
        "PATH, and then in the Python package nvidia-pytriton.\n\n"
        "A features file looks like this:\n"
        "  {\"features\": [{\"table\": \"users\"}, {\"table\": \"items\", \"pooling\": "
        "\"mean\"}]}\n\n"
        "Example:\n"
        "  embq serve model.embq --devices cuda:0,cuda:1 --shard row",
    .options =
        (const cli_option[]){
            {.name = "--host", .value = "ADDRESS", .help = "where to listen; 127.0.0.1 by default"},
            {.name = "--port",
             .value = "N",
             .help = "for HTTP, with gRPC and metrics on the next two; 8000 by default"},
            CLI_SERVED_OPTIONS,
            {.name = "--verbose", .help = "show Triton's whole log, and each new version"},
            {0}},
    .run = run_command,
};
