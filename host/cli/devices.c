#include "host/base/text.h"
#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/io/json.h"

#include <inttypes.h>

/* Prints a line, or appends to `*list` if that is given. */
static embq_status list_device(embq_device device, embq_device usual, json_t **list) {
  embq_device_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_device_get_info(device, &info));
  const embq_device_name name = embq_device_to_name(device);
  const bool is_default = device.kind == usual.kind && device.index == usual.index;
  const bool usable = embq_device_check(device) == EMBQ_OK;
  if (!usable)
    cli_say("warning: %s", embq_last_error());
  if (list)
    *list = embq_json_append(
        *list, json_pack("{s:s, s:s, s:s, s:I, s:I, s:b, s:b}", "device", name.text, "model",
                         info.model, "kernels", info.kernels, "memory_bytes",
                         (json_int_t)info.memory_bytes, "processors", (json_int_t)info.processors,
                         "usable", usable, "default", is_default));
  else
    cli_print("%-7s %s, %s, %" PRId64 " %s%s, %s%s", name.text, info.model, info.kernels,
              info.processors, device.kind == EMBQ_DEVICE_CPU ? "CPU" : "SM",
              cli_plural(info.processors), embq_size_to_text(info.memory_bytes).text,
              is_default ? " (default)" : "");
  return EMBQ_OK;
}

static embq_status list_devices(json_t **list) {
  int32_t gpus;
  if (embq_cuda_device_count(&gpus) != EMBQ_OK)
    cli_say("warning: %s", embq_last_error());
  else if (gpus == 0 && !list && embq_device_check(embq_cuda(0)) != EMBQ_OK)
    cli_say("%s", embq_last_error());
  embq_device usual;
  EMBQ_TRY(embq_device_parse("auto", &usual));
  EMBQ_TRY(list_device(embq_cpu(), usual, list));
  for (int32_t index = 0; index < gpus; index++)
    EMBQ_TRY(list_device(embq_cuda(index), usual, list));
  return EMBQ_OK;
}

static embq_status run_command(cli_call *call) {
  if (!cli_get(call, "--json"))
    return list_devices(NULL);
  json_t *list = json_array();
  const embq_status status = list_devices(&list);
  if (status == EMBQ_OK)
    return cli_print_json(json_pack("{s:o}", "devices", list));
  json_decref(list);
  return status;
}

const cli_command cli_devices = {
    .name = "devices",
    .summary = "List the CPU and the GPUs, and show which is the default",
    .details = "EMBQ_CPU=scalar, avx2 or avx512 forces the CPU's kernels.\n"
               "CUDA_VISIBLE_DEVICES chooses and orders the GPUs.",
    .options = (const cli_option[]){CLI_JSON_OPTION, {0}},
    .run = run_command,
};
