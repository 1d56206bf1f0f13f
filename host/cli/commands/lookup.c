#include "host/cli/commands/lookup_sharded.h"
#include "host/cli/planning.h"

typedef struct lookup_run {
  cli_requests requests;
  cli_ranks ranks;
  cli_server server;
  embq_buffer output;
} lookup_run;

static embq_status load_table(lookup_run *run, const embq_stored_table *table) {
  EMBQ_TRY(cli_server_load(&run->server, &run->requests, table, NULL, 0));
  embq_feature feature = run->requests.feature;
  feature.table = run->server.table;
  const embq_lookup_options options = {sizeof options,
                                       .flags = table->rows > 0 ? run->requests.lookup_flags : 0};
  return embq_lookup_create(&run->server.lookup, &feature, 1, &options);
}

static embq_status serve(lookup_run *run, int64_t index) {
  const cli_request *request = &run->requests.items[index];
  embq_batch batch = {.struct_size = sizeof batch};
  embq_view *views[CLI_PARTS] = {&batch.indices, &batch.offsets, &batch.weights};
  for (int part = 0; part < CLI_PARTS; part++)
    if (request->parts[part])
      EMBQ_TRY(cli_requests_read_part(&run->requests, index, part, 0, request->parts[part]->rows,
                                      &run->server.inputs[part], views[part]));
  cli_warn_of_unused_ids(request, &batch.offsets);
  const embq_tensor *result = &run->requests.file.tensors[index];
  EMBQ_TRY(cli_server_stage(&run->server, &batch, result->rows, result->columns));
  EMBQ_TRY(embq_lookup_run(run->server.lookup, &batch, NULL));
  embq_faults faults = {.struct_size = sizeof faults};
  EMBQ_TRY(embq_lookup_check(run->server.lookup, &faults, NULL));
  cli_note_unknown_keys(request, faults.unknown_keys);
  EMBQ_TRY(embq_buffer_place(&run->output, embq_cpu(), &batch.output));
  return cli_tensor_file_write(&run->requests.file, index, 0, &batch.output);
}

static embq_status look_up_alone(lookup_run *run, cli_call *call) {
  static const char *const sharded_options[] = {"--shard",   "--plan",    "--wire",
                                                "--timeout", "--id-file", NULL};
  for (const char *const *option = sharded_options; *option; option++)
    if (cli_get(call, *option))
      return CLI_FAIL_USAGE(call, "%s needs --devices, or a launcher such as mpirun", *option);
  EMBQ_TRY(cli_use_device(call, &run->server.device));
  if (run->server.device.kind == EMBQ_DEVICE_META)
    return EMBQ_FAIL_ARGUMENT("meta holds no values to look up; choose cpu or a GPU");
  cli_requests *requests = &run->requests;
  EMBQ_TRY(cli_requests_open(requests, call->operand, call));
  EMBQ_TRY(cli_tensor_file_begin(&requests->file, call, requests->checkpoint, NULL));
  for (int64_t index = 0; index < requests->file.count; index++) {
    const cli_request *asked = &requests->items[index];
    if (index == 0 || asked->table != asked[-1].table)
      EMBQ_TRY(load_table(run, asked->table));
    EMBQ_TRY_AS(serve(run, index), "the batch for '%s'", asked->name);
    EMBQ_TRY(cli_advance(&requests->progress, embq_stored_bytes(asked->table)));
  }
  return cli_tensor_file_finish(&requests->file);
}

static embq_status run_command(cli_call *call) {
  lookup_run run = {0};
  embq_status status = cli_requests_read_options(&run.requests, call);
  if (status == EMBQ_OK)
    status = cli_ranks_find(&run.ranks, call);
  if (status == EMBQ_OK)
    status = run.ranks.count > 0 ? cli_look_up_sharded(&run.requests, &run.ranks, call)
                                 : look_up_alone(&run, call);
  cli_server_close(&run.server);
  embq_buffer_free(&run.output);
  cli_ranks_free(&run.ranks);
  cli_requests_close(&run.requests);
  return status;
}

const cli_command cli_lookup = {
    .name = "lookup",
    .operand = "CKPT",
    .summary = "Look up a batch of bags in a checkpoint's tables",
    .details =
        "For each table or alias NAME to look up, the batch holds these 1-D tensors:\n"
        "  NAME.indices  the ids, of any integer type; for a table with keys, those\n"
        "  NAME.offsets  integers, one more than bags; bag i is "
        "indices[offsets[i]:offsets[i+1]]\n"
        "  NAME.weights  floats, one for each id; optional, and only for sum and mean\n"
        "The output holds NAME, F32 [bags, dim], or [ids, dim] with --pooling none.\n"
        "An id outside its table is an error.\n\n"
        "With --devices, or under torchrun, mpirun or srun, the tables are sharded over the ranks\n"
        "and the bags are dealt to them. The output is still the whole batch's. Ranks on GPUs use\n"
        "NCCL, and processes on CPUs use MPI.\n\n"
        "Example:\n"
        "  embq lookup model.embq --batch batch.safetensors -o pooled.safetensors --pooling mean",
    .options =
        (const cli_option[]){
            {.name = "--batch",
             .value = "FILE",
             .help = "the safetensors file of ids",
             .required = true},
            CLI_OUTPUT_OPTION("FILE", "the safetensors file to write or replace"),
            {.name = "--pooling",
             .value = "POOLING",
             .help = "sum (the default), mean, max or none"},
            {.name = "--padding-id",
             .value = "N",
             .help = "an id that adds nothing and is not counted; it may be -1"},
            CLI_DEVICE_OPTION,
            {.name = "--devices",
             .value = "DEVICE,...",
             .help = "run a rank on each, as threads of this process"},
            CLI_PLACEMENT_OPTION,
            CLI_PLAN_OPTION,
            CLI_WIRE_OPTION,
            {.name = "--timeout",
             .value = "SECONDS",
             .help = "how long to wait for another rank; 300 by default"},
            {.name = "--id-file",
             .value = "PATH",
             .help = "where launched ranks pass NCCL's id; by default beside the output"},
            CLI_BIND_OPTION,
            CLI_HOT_OPTION,
            CLI_MAP_OPTION,
            CLI_PREFETCH_OPTION,
            {0}},
    .run = run_command,
};
