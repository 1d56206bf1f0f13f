#include "host/base/text.h"
#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/file/json.h"

#include <inttypes.h>
#include <stdio.h>

/* NULL if memory runs out. A GPU that cannot be used has none. */
static json_t *list_peers(embq_device device, int32_t gpus) {
  json_t *peers = json_array();
  for (int32_t index = 0; index < gpus; index++) {
    bool can;
    if (embq_device_can_access_peer(device, embq_cuda(index), &can) == EMBQ_OK && can)
      peers = embq_json_append(peers, json_string(embq_device_to_name(embq_cuda(index)).text));
  }
  return peers;
}

static void print_links(const embq_device_info *info, const json_t *peers) {
  char node[24] = "unknown";
  if (info->numa_node >= 0)
    (void)snprintf(node, sizeof node, "%" PRId64, info->numa_node);
  cli_print("        PCI %s, NUMA node %s, CPUs %s", info->bus_id, node,
            *info->cpus ? info->cpus : "unknown");
  char names[3072] = " none";
  for (int64_t index = 0, used = 0; index < embq_json_length(peers); index++)
    used += snprintf(names + used, sizeof names - (size_t)used, " %s",
                     json_string_value(embq_json_at(peers, index)));
  cli_print("        peer access:%s", names);
}

/* Prints it, or appends to `*list` if that is given. */
static embq_status list_device(embq_device device, embq_device usual, int32_t gpus, json_t **list) {
  embq_device_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_device_get_info(device, &info));
  const embq_device_name name = embq_device_to_name(device);
  const bool is_default = device.kind == usual.kind && device.index == usual.index;
  const bool usable = embq_device_check(device) == EMBQ_OK;
  if (!usable)
    cli_say("warning: %s", embq_last_error());
  json_t *peers = list_peers(device, gpus);
  if (list) {
    *list = embq_json_append(
        *list, json_pack("{s:s, s:s, s:s, s:I, s:I, s:b, s:b, s:s?, s:o?, s:s?, s:o}", "device",
                         name.text, "model", info.model, "kernels", info.kernels, "memory_bytes",
                         (json_int_t)info.memory_bytes, "processors", (json_int_t)info.processors,
                         "usable", usable, "default", is_default, "bus_id",
                         *info.bus_id ? info.bus_id : NULL, "numa_node",
                         info.numa_node < 0 ? NULL : json_integer(info.numa_node), "cpus",
                         *info.cpus ? info.cpus : NULL, "peers", peers));
    return EMBQ_OK;
  }
  cli_print("%-7s %s, %s, %" PRId64 " %s%s, %s%s", name.text, info.model, info.kernels,
            info.processors, device.kind == EMBQ_DEVICE_CPU ? "CPU" : "SM",
            embq_plural(info.processors), embq_size_to_text(info.memory_bytes).text,
            is_default ? " (default)" : "");
  if (device.kind == EMBQ_DEVICE_CUDA)
    print_links(&info, peers);
  json_decref(peers);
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
  EMBQ_TRY(list_device(embq_cpu(), usual, gpus, list));
  for (int32_t index = 0; index < gpus; index++)
    EMBQ_TRY(list_device(embq_cuda(index), usual, gpus, list));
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
    .summary = "List the CPU and the GPUs: memory, peer access, NUMA nodes and CPUs",
    .details = "It opens no CUDA context, so it takes no memory from a running job.\n"
               "EMBQ_CPU=scalar, avx2, avx512 or neon forces the CPU's kernels.\n"
               "CUDA_VISIBLE_DEVICES chooses and orders the GPUs.",
    .options = (const cli_option[]){CLI_JSON_OPTION, {0}},
    .run = run_command,
};
