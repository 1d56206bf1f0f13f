/* What `lookup` is asked: a checkpoint, and a batch's tensors for some of its tables. */
#ifndef EMBQ_CLI_COMMANDS_REQUESTS_H
#define EMBQ_CLI_COMMANDS_REQUESTS_H

#include "host/cli/console.h"
#include "host/cli/tensor_file.h"
#include "host/source/buffer.h"

enum { CLI_INDICES, CLI_OFFSETS, CLI_WEIGHTS, CLI_PARTS };

/* The batch's tensors for one name of a table. */
typedef struct cli_request {
  const char *name;
  const embq_stored_table *table;
  const embq_tensor *parts[CLI_PARTS];
} cli_request;

/* A zeroed one is closed. */
typedef struct cli_requests {
  embq_feature feature; /* with no table */
  uint64_t load_flags;
  uint64_t lookup_flags;
  int64_t hot_bytes;
  embq_checkpoint *checkpoint;
  embq_safetensors batch;
  bool *tensor_used;
  cli_request *items;   /* those of one table are neighbours, so it is loaded once */
  cli_tensor_file file; /* it has a tensor for each */
  cli_progress progress;
} cli_requests;

embq_status cli_requests_read_options(cli_requests *requests, cli_call *call);
embq_status cli_requests_open(cli_requests *requests, const char *checkpoint, const cli_call *call);
void cli_requests_close(cli_requests *requests);

/* Reads a request's offsets for a caller that walks its bags, and so needs them to be in order. */
embq_status cli_requests_read_offsets(const cli_requests *requests, int64_t index,
                                      embq_buffer *buffer, embq_view *offsets);

/* Reads some of a batch's ids. A table with a mapping takes uint64 ones by their bits. */
embq_status cli_read_ids(const embq_safetensors *batch, const embq_tensor *ids,
                         const embq_stored_table *table, int64_t first, int64_t count,
                         embq_buffer *buffer, embq_view *view);

/* Reads some of one of a request's tensors. */
embq_status cli_requests_read_part(const cli_requests *requests, int64_t index, int part,
                                   int64_t first, int64_t count, embq_buffer *buffer,
                                   embq_view *view);

/* Says how many there were, unless that is none. */
void cli_note_unknown_keys(const cli_request *request, int64_t count);

/* That it has the type and the shape of that part of a batch. */
embq_status cli_check_part(const embq_tensor *tensor, int part);
embq_status cli_check_bags(const embq_view *offsets, int64_t ids);

int64_t cli_offset_at(const embq_view *offsets, int64_t index);
void cli_warn_of_unused_ids(const cli_request *request, const embq_view *offsets);

/* A table, its lookup and its buffers on one device. A zeroed one is empty. */
typedef struct cli_server {
  embq_device device;
  embq_table *table;
  embq_lookup *lookup;
  embq_buffer inputs[CLI_PARTS]; /* on the CPU, for the caller to fill */
  embq_buffer device_inputs[CLI_PARTS];
  embq_buffer workspace;
  embq_buffer device_output;
} cli_server;

/* Frees the lookup and the table that it has, and loads another. */
embq_status cli_server_load(cli_server *server, const cli_requests *requests,
                            const embq_stored_table *table, const embq_plan *plan, int32_t rank);

/* Moves a batch's inputs to the device, and gives it its workspace and an F32 output there. */
embq_status cli_server_stage(cli_server *server, embq_batch *batch, int64_t rows, int64_t dim);

void cli_server_close(cli_server *server);

#endif
